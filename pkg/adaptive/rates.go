package adaptive

import (
	"math"
	"time"
)

// throughput estimates successes a second, over the last latency or the last
// throughputSamples successes, whichever takes longer.
type throughput struct {
	successes, seconds float64
	// gap is the time since the last success, in seconds.
	gap float64
}

func (t *throughput) add(successes float64, elapsed time.Duration, b baseline) {
	// A long gap is a stall or a lack of demand, and says nothing of the capacity.
	maxGap := max(maxGapIntervals/t.rate(), b.mean)
	t.seconds += clamp(maxGap-t.gap, 0, elapsed.Seconds())
	t.gap += elapsed.Seconds()
	if successes > 0 {
		// However many successes a tick has, the time that they took stays in the history. A service that finishes
		// all its requests at once would otherwise seem to have stopped as soon as it had.
		interval := max(min(t.gap, maxGap), minTickInterval.Seconds())
		weight := max(math.Exp(-successes/max(throughputSamples, t.rate()*b.mean)), min(interval/t.seconds, 1))
		t.successes, t.seconds, t.gap = (t.successes+successes)*weight, t.seconds*weight, 0
	}
}

func (t *throughput) rate() float64 { return t.successes / max(t.seconds, minTickInterval.Seconds()) }

// averageRate is events a second, averaged over time.
type averageRate struct{ count, seconds float64 }

func (r *averageRate) add(count float64, elapsed, memory time.Duration) {
	weight := decay(elapsed, memory)
	r.count, r.seconds = r.count*weight+count, r.seconds*weight+elapsed.Seconds()
}

func (r *averageRate) rate() float64 { return r.count / max(r.seconds, minTickInterval.Seconds()) }
