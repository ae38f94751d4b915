//go:build !race

package adaptive

import (
	"testing"
	"time"
)

// healthyDraw is a random fleet whose service has no bottleneck, so that nothing should be shed.
type healthyDraw struct {
	*simulator
	latency time.Duration
	// concurrency is the average number of requests in flight in the fleet, and cv is that of their latency.
	concurrency, cv float64
	onset           time.Duration
}

func drawHealthyFleet(seed uint64) *healthyDraw {
	d := &healthyDraw{simulator: newSimulator(seed, Config{})}
	r := d.random
	d.latency, d.concurrency, d.cv = toDuration(logUniform(r, 0.005, 1)), logUniform(r, 0.5, 30), logUniform(r, 0.1, 1.2)
	for range []int{0, 0, 3}[r.IntN(3)] {
		d.addReplica(1, 0)
	}
	d.onset, d.timeout, d.timerInterval = max(2500*ms, 60*d.latency), max(time.Second, 60*d.latency), max(timerInterval, d.latency/4)
	return d
}

// newSlowingService multiplies the latency by getFactor, whose argument is the number of latencies since the onset.
func (d *healthyDraw) newSlowingService(getFactor func(elapsed float64) float64) service {
	return unbounded(func(s *simulator) time.Duration {
		factor := 1.0
		if s.now >= d.onset {
			factor = getFactor(float64(s.now-d.onset) / float64(d.latency))
		}
		return toDuration(factor * logNormal(d.latency, d.cv)(s).Seconds())
	})
}

// newCachedService has a mean of d.latency, and hits that are ten times as fast as misses.
func (d *healthyDraw) newCachedService(missShare float64) service {
	hit := toDuration(d.latency.Seconds() / (1 + 9*missShare))
	return mixture(missShare, unbounded(logNormal(10*hit, 0.3)), unbounded(logNormal(hit, 0.3)))
}

// TestHealthyFleetsAreRarelyShed guards the number of runs that shed over 0.1 %, of those that docs/adaptive.md gives.
func TestHealthyFleetsAreRarelyShed(t *testing.T) {
	for _, c := range []struct {
		name                   string
		runCount, maxShedCount int
		// latencyCount is the length of a run after the onset.
		latencyCount time.Duration
		newService   func(*healthyDraw) service
	}{
		{"a start with cache hits", 1000, 6, 0, func(d *healthyDraw) service { return d.newCachedService(logUniform(d.random, 0.1, 0.7)) }},
		{"a start with a heavy tail", 1000, 6, 0, func(d *healthyDraw) service { return unbounded(logNormal(d.latency, 1+d.random.Float64())) }},
		{"twice as slow", 200, 6, 400, func(d *healthyDraw) service { return d.newSlowingService(func(float64) float64 { return 2 }) }},
		{"five times as slow", 200, 35, 400, func(d *healthyDraw) service { return d.newSlowingService(func(float64) float64 { return 5 }) }},
		{"five times as slow over 100 latencies", 200, 30, 400, func(d *healthyDraw) service {
			return d.newSlowingService(func(elapsed float64) float64 { return 1 + 4*min(elapsed/100, 1) })
		}},
		{"four times as slow over 400 latencies", 200, 14, 600, func(d *healthyDraw) service {
			return d.newSlowingService(func(elapsed float64) float64 { return 1 + 3*min(elapsed/400, 1) })
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			shedCount, shedPercent := 0, 0.0
			for seed := range uint64(c.runCount) {
				d := drawHealthyFleet(seed)
				end := d.onset + c.latencyCount*d.latency
				d.offer(0, end, d.concurrency/d.latency.Seconds(), Request{}, c.newService(d))
				d.runEvents(end + d.timeout)
				result := d.score(0, end, 0, nil)
				shedCount += countTrue(result.shed > 0.001*result.sent)
				shedPercent += 100 * result.shed / result.sent / float64(c.runCount)
			}
			t.Logf("%d of %d runs shed; %.2f %% of the requests on average", shedCount, c.runCount, shedPercent)
			if shedCount > c.maxShedCount {
				t.Errorf("expected %d at most", c.maxShedCount)
			}
		})
	}
}
