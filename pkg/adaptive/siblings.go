package adaptive

import (
	"slices"
	"time"
)

// siblings is what the routes of one Limiter know of each other.
type siblings struct {
	// overdue is the sum over the routes that have few requests in flight.
	overdue overdueLoad
	// surge pools the arrivals of the limited routes, since a quiet one has too few to show a surge.
	surge surgeDetector
	// A route counts as shedding until sheddingUntil, and as shedding or having a surge until overloadUntil.
	sheddingUntil, overloadUntil time.Duration
	// slowestSurge is the slowest route that has both a surge of arrivals and a queue.
	slowestSurge surgingRoute
	// waitingUntil has, for each priority, the time until which a route of that priority counts as having a queue.
	waitingUntil [priorityCount]time.Duration
}

// surgingRoute has a route's baseline and queueing delay, in seconds. They are valid until a time.
type surgingRoute struct {
	baseline, delay float64
	until           time.Duration
}

// recordSurge takes a tick of a route that has a surge and a queue.
func (s *siblings) recordSurge(now time.Duration, r surgingRoute) {
	if now >= s.slowestSurge.until || levelRatio*r.baseline >= s.slowestSurge.baseline {
		s.slowestSurge = r
	}
}

// getProtectedLimit returns the limit that keeps a route at its calm rate while a slower one surges, or 0. Its latency is in seconds.
// If they share a bottleneck, the slower route's setpoint is a delay far above this one's, which would otherwise yield everything.
func (s *siblings) getProtectedLimit(now time.Duration, priority Priority, b baseline, latency, calmRate float64) float64 {
	r := s.slowestSurge
	if now >= r.until || r.baseline < slowerRouteRatio*b.mean || s.isOutranked(now, priority) {
		return 0
	}
	return protectedRateRatio * calmRate * min(latency, b.mean+r.delay)
}

// recordEpisode takes a tick of a limited route.
func (s *siblings) recordEpisode(t tick, e *episode, isShedding bool, memory time.Duration) {
	s.surge.add(t, e.calmRate, memory)
	if isShedding {
		s.sheddingUntil, s.overloadUntil = t.now+memory, t.now+memory
	} else if e.isSurge() || e.calmRate > 0 && s.surge.isSurge() {
		s.overloadUntil = t.now + memory
	}
}

// isOutranked reports that a route of a higher priority has a queue, and may be the cause of high latency.
func (s *siblings) isOutranked(now time.Duration, priority Priority) bool {
	return slices.ContainsFunc(s.waitingUntil[priority.index()+1:], func(until time.Duration) bool { return until > now })
}

// precedenceMargin widens a route's margin for each lower priority that has a queue.
// Of two routes on one bottleneck, the one with the smaller margin yields.
func (s *siblings) precedenceMargin(now time.Duration, priority Priority) (margin float64) {
	for _, until := range s.waitingUntil[:priority.index()] {
		if until > now {
			margin += precedenceStep
		}
	}
	return margin
}

// getPrecedenceRate returns the rate at which a route begins to limit while lower priorities drain the queue. The estimate of
// the arrivals lags a surge, so a critical route gets room beyond its requests in flight. Other routes would take that room from it.
func getPrecedenceRate(priority Priority, arrivalRate float64, inFlight int, b baseline) float64 {
	if priority < Critical {
		return arrivalRate
	}
	return max(arrivalRate, criticalHeadroom*float64(inFlight)/b.mean)
}
