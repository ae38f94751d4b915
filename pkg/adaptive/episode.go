package adaptive

import "time"

// episode is what a route has learned since it was last unlimited.
type episode struct {
	// calmRate is the requests a second before the episode, and 0 if that is unknown.
	calmRate float64
	surgeDetector
	// excess is the recent arrivals minus the recent admissions, and queueLength the requests that wait.
	excess      float64
	queueLength int
	population  populationTracker
	// dropCount is the number of requests that were shed, or cancelled in the queue.
	dropCount int
	// isReduced reports that a probe reduced latency, which proves a queue. isRaised reports that the baseline was raised.
	isReduced, isRaised bool
	// isJoined reports that the episode began with a dip, which the probes of an overloaded fleet cause.
	isJoined bool
	// fallback is the baseline before a raise that no probe has tested. Its weight is 0 if there is none.
	fallback baseline
	// backlogRate is the throughput at the peak of the backlog, and 0 if it is unknown.
	backlogRate float64
	// protectedLimit is the least limit beside a slower route that surges, and otherwise 0.
	protectedLimit float64
}

// startEpisode is called when an unlimited route gets a limit.
func (c *controller) startEpisode() {
	c.episode = episode{}
	if c.baseline.verified {
		c.episode.calmRate = c.calmRate.rate()
	}
}

// update remembers arrivals for about memory.
func (e *episode) update(t tick, memory time.Duration) {
	e.add(t, e.calmRate, memory)
	e.excess = e.excess*decay(t.elapsed, memory) + float64(t.demand.arrivals) - float64(t.admitted)
	e.population.update(t.now, t.totals.inFlight()+t.demand.length)
	e.queueLength = t.demand.length
	e.dropCount += t.demand.dropCount
}

// isSustained reports an overload, as opposed to a burst that waiting absorbs.
func (e *episode) isSustained() bool { return e.dropCount >= sustainedDropCount }

// isFleetOverloaded reports that this replica or the rest of its fleet sheds.
func (e *episode) isFleetOverloaded() bool { return e.isSustained() || e.isJoined }

func (e *episode) isGrowing() bool {
	return e.excess > growingExcess && e.queueLength >= growingQueueLength
}

func (e *episode) isDraining() bool { return e.excess < -growingExcess }

// isThrashing reports an overloaded service that does more under a limit, at rate requests a second, than it did in the backlog.
func (e *episode) isThrashing(rate float64) bool {
	return e.backlogRate > 0 && rate > e.backlogRate && (e.isSustained() || e.isSurge() && e.isGrowing())
}

// isSlower reports that the baseline was raised, and that nothing shows a queue.
func (e *episode) isSlower() bool { return e.isRaised && !e.hasQueue() }

// hasQueue reports that a probe reduced latency, or that the route sheds.
func (e *episode) hasQueue() bool { return e.isReduced || e.isSustained() }

// mayHaveQueue reports any reason to think that high latency is a queue, and not a service that has become slower.
func (e *episode) mayHaveQueue() bool {
	return e.hasQueue() || e.isRaised
}

// queueEvidence weighs those reasons.
func (e *episode) queueEvidence() int {
	return countTrue(e.mayHaveQueue(), e.isReduced, e.isSurge())
}
