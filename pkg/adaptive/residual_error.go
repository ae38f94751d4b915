package adaptive

import (
	"math"
	"time"
)

// residualError has the latencies since they were last on target. An integral
// controller leaves no lasting error, unless the limit has no effect on latency.
type residualError struct {
	latencies  moments
	since      time.Duration
	roundCount int
}

// add takes a round's latencies, and a target in seconds.
func (r *residualError) add(now time.Duration, latencies moments, target float64) {
	if r.roundCount == 0 {
		r.since = now
	}
	r.latencies = r.latencies.slide(residualRounds, residualSamples, latencies)
	r.roundCount++
	if r.latencies.mean() < levelRatio*target {
		*r = residualError{}
	}
}

// showsSlowerService reports an error that is significant, is not falling, and
// has lasted. The more evidence of a queue there is, the longer it must last.
func (r *residualError) showsSlowerService(now time.Duration, recent moments, target float64, b baseline, queueEvidence int) bool {
	mean := r.latencies.mean()
	return r.roundCount >= minResidualRounds && now-r.since >= toDuration(float64(queueEvidence)*evidenceLatencies*mean) &&
		recent.mean()*levelRatio > mean && mean > target*math.Exp(residualSignificance*logError(max(r.latencies.cv(), min(b.cv, initialCV)), r.latencies.count))
}
