package adaptive

import (
	"cmp"
	"math"
	"time"
)

// controller finds one route's concurrency limit. It holds what outlives a
// phase, and passes events to the current phase:
//
//	starting  → unlimited    the first requests have finished
//	unlimited → probing      there is a backlog
//	unlimited → limiting     the rest of the fleet is overloaded
//	probing   → limiting     the baseline is confirmed, or replaced
//	limiting  → unlimited    the limit is not needed
//
// stalled interrupts probing and limiting, and observing replaces them while most requests are in shadow.
type controller struct {
	phase phase
	// signal names the cause of the last change, for Status.
	signal string

	baseline             baseline
	throughput, arrivals throughput
	// longThroughput is the throughput over the time that the requests in flight have taken.
	longThroughput averageRate
	// calmRate is the rate at which requests finish while the route is unlimited.
	calmRate averageRate
	overdue  overdueDetector
	slots    slots
	// latency is that of the recent successes, in seconds. It rises faster than it falls.
	latency float64
	// firstLatency is that of the earliest request that succeeded in the starting phase, in seconds.
	firstLatency float64
	// lastSuccess is when latency was last updated.
	lastSuccess time.Duration
	// pendingSince is when the first request after the last success was admitted, and 0 if none was.
	pendingSince time.Duration
	// shadowShare is the recent share of Shadow requests.
	shadowShare float64
	// priority is the lowest of the recent requests.
	priority    Priority
	cohortCount uint32
	episode     episode

	// These are independent of the phase.
	downstream   downstreamLimit
	latencyFloor latencyFloor
	stragglers   stragglerFilter
	fluctuation  fluctuation

	settings *settings
	siblings *siblings
}

// settings are shared by the controllers of a Limiter.
type settings struct {
	strategy Strategy
	// minLimit is Config.Min, or the constant minLimit if that is zero.
	minLimit float64
	// wallClock returns the time since the Unix epoch.
	wallClock func() time.Duration
	// process is nil if there is no CPU gate.
	process *Process
}

// phase is one state of a controller.
type phase interface {
	// limit returns the concurrency limit, or +Inf.
	limit(c *controller) float64
	// idleTime returns the time from the end of a request to the start of the next, if the limit is 1 or less.
	idleTime(c *controller) time.Duration
	// queuePolicy returns policy, which sheds whatever waits too long, adjusted for the phase.
	queuePolicy(c *controller, policy queuePolicy) queuePolicy
	// admit returns the ticket of a request that starts, which it may mark.
	admit(c *controller, t ticket) ticket
	// finish is told of each request that ends. The unlimited phase is sure to be told only of timeouts.
	finish(c *controller, s sample)
	// advance returns the phase that follows t, which may be the same one.
	advance(c *controller, t tick) phase
}

// passive has the methods of a phase that sets no limit and marks no requests.
type passive struct{}

func (passive) limit(*controller) float64            { return math.Inf(1) }
func (passive) idleTime(*controller) time.Duration   { return 0 }
func (passive) admit(_ *controller, t ticket) ticket { return t }

func (passive) queuePolicy(_ *controller, policy queuePolicy) queuePolicy {
	return policy
}

// tick is what happened on a route since the previous tick.
type tick struct {
	now, elapsed time.Duration
	totals       totals
	// admitted and shadow count the new requests, and finished those that ended.
	admitted, shadow, finished int64
	successes                  moments
	// overdue reports that overdueDetector found a backlog.
	overdue bool
	// hasStragglers reports that a minority of the requests takes far longer than the rest.
	hasStragglers bool
	demand        demand
	// fleetBaseline is the route's baseline on other replicas, and 0 unless they are known to shed.
	fleetBaseline time.Duration
}

// demand describes a route's queue.
type demand struct {
	// waiting reports that requests are in the queue, or were shed since the previous tick.
	waiting bool
	// arrivals counts the requests since the previous tick, whether or not they were admitted.
	length, arrivals int
	// dropCount is the number of requests that were shed or cancelled since the previous tick.
	dropCount int
	// idleTime is the time since requests last waited or were shed, other than in a periodic probe.
	idleTime time.Duration
}

// sample is a finished request.
type sample struct {
	ticket
	now time.Duration
	// latency is in seconds.
	latency float64
	outcome Outcome
}

// isEvidence reports whether s shows a latency: that of a success, or a lower bound
// above threshold from a request that failed or was abandoned.
func (s sample) isEvidence(threshold float64) bool {
	return s.outcome == Success || s.outcome != Ignored && s.latency > threshold
}

func (c *controller) limit() float64 { return max(c.phase.limit(c), c.settings.minLimit) }

func (c *controller) isLimited() bool {
	_, ok := c.phase.(*unlimited)
	return !ok
}

// effectiveConcurrency is, by Little's law, the number of requests that are being served and not waiting.
func (c *controller) effectiveConcurrency() float64 { return c.throughput.rate() * c.baseline.mean }

// sustainableRate is the throughput that the bottleneck can keep up, in requests a second. One that
// shares its time among a backlog finishes few requests at first, and then more than its capacity.
func (c *controller) sustainableRate() float64 {
	return min(c.throughput.rate(), maxThroughputRatio*c.longThroughput.rate())
}

// hasFractionalDemand reports that under one request was in flight before the backlog. A limit of 1 then
// cuts nothing, and the replicas of a fleet notice the backlog late, and not together.
func (c *controller) hasFractionalDemand() bool {
	return cmp.Or(c.episode.calmRate, c.arrivals.rate())*c.baseline.mean < 1
}

// maxCPUTime bounds a request's CPU time, in seconds, by its latency and by the rate that the cores have kept up with.
func (c *controller) maxCPUTime() float64 {
	if !c.baseline.verified {
		return c.baseline.mean
	}
	return min(c.baseline.mean, c.settings.process.coreCount()/c.calmRate.rate())
}

// probeLimit returns the limit of a probe on a route with an effective concurrency.
func (c *controller) probeLimit(effective, gain float64) float64 {
	// One request for each core does not queue for the CPU, and fewer would leave a core idle.
	return max(gain*effective, min(c.settings.process.busyCoreCount(), effective))
}

// floor is the least limit apart from periodic probes. It is one request until
// the queue is known to grow, and then enough to keep samples coming.
func (c *controller) floor() float64 {
	limit := 1.0
	switch rate := minAdmittedShare * c.arrivals.rate(); {
	case c.episode.isSustained(): // A floor that rose with latency would keep a dependency thrashing.
		limit = min(rate*c.baseline.mean, 1)
	case c.episode.isGrowing():
		limit = min(rate*max(c.baseline.mean, c.latency), 1)
	}
	return max(limit, c.episode.protectedLimit)
}

// resumeRate is the rate, in requests a second, at which a route resumes after it has only become slower.
func (c *controller) resumeRate() float64 {
	return resumeRateShare * cmp.Or(c.episode.calmRate, c.arrivals.rate())
}

// followsShedding reports that some route sheds, and that this one is overloaded or slow but too quiet for its own queue to show that soon.
func (c *controller) followsShedding(now time.Duration) bool {
	return now < c.siblings.sheddingUntil && (c.episode.isSustained() || c.latency > slowThreshold(c.baseline)) &&
		c.arrivals.rate()*c.baseline.mean < quietConcurrency
}

// isTransient reports that the cause of a wait may pass: arrivals are no more than the
// service has kept up with or, on a new route, no queue is proven.
func (c *controller) isTransient(now time.Duration) bool {
	return c.isLimited() && now >= c.siblings.overloadUntil && (c.episode.calmRate > 0 || !c.episode.isReduced)
}

// slotLifetime outlasts any request that is only waiting its turn.
func (c *controller) slotLifetime() time.Duration {
	if c.baseline.weight == 0 {
		return math.MaxInt64
	}
	if c.stragglers.isActive {
		return time.Duration(c.stragglers.threshold.Load())
	}
	if c.state() == stateStalled {
		return max(c.baseline.times(1), toDuration(stalledSlotIntervals/c.throughput.rate()))
	}
	return max(c.baseline.times(slotBaselines*(1+c.baseline.cv)), toDuration(2*c.latency), toDuration(slotIntervals/c.throughput.rate()))
}

func (c *controller) burstTimeout() time.Duration {
	return max(minBurstTimeout, toDuration(burstLatencies*max(c.baseline.mean, recentLatencyShare*c.latency)))
}

// isStalled reports that requests have been in flight for long with no success.
func (c *controller) isStalled(now time.Duration) bool {
	return c.pendingSince != 0 && now-c.pendingSince > max(minStallTime, c.baseline.times(stallBaselines*(1+c.baseline.cv)), toDuration(2*c.latency))
}

// advanceSlots must be called before the limit or the slot count changes.
func (c *controller) advanceSlots(now time.Duration) {
	c.slots.advance(now, c.limit(), c.maxDebt(), c.baseline.mean, c.slotLifetime())
}

// maxDebt bounds, in request-seconds, how long a fractional limit holds back the request after a slow one.
func (c *controller) maxDebt() float64 {
	switch _, isProbing := c.phase.(*probing); {
	case !isProbing:
		return maxDebtSpans * c.baseline.span()
	case c.episode.isSustained(): // Replicas that outnumber the slots drain their queue only by staying idle.
		return c.latency * min(probeDebtLatencies*c.limit(), 1)
	}
	return c.baseline.mean // A probe needs samples, however slow they are.
}

// hasRoom reports whether a request may start on a limited route.
func (c *controller) hasRoom(now time.Duration) bool {
	c.advanceSlots(now)
	var idleTime time.Duration
	if c.settings.minLimit < 1 {
		idleTime = c.phase.idleTime(c)
	}
	return c.slots.hasRoom(c.limit(), idleTime)
}

// admit takes a slot, and returns t as the phase has marked it.
func (c *controller) admit(t ticket) ticket {
	c.slots.current++
	return c.phase.admit(c, t)
}

// paceProbe spaces a probe's requests as if each took one baseline. If the baseline is too
// high, the limit alone would keep a queue, and this drains it.
func (c *controller) paceProbe(now time.Duration) { c.pace(now, c.baseline.times(1/c.limit())) }

// pace holds the next request back for interval.
func (c *controller) pace(now, interval time.Duration) {
	c.slots.nextStart = max(c.slots.nextStart, now-c.baseline.times(paceSlack)) + interval
}

func (c *controller) finish(s sample) {
	if c.isLimited() {
		c.advanceSlots(s.now)
		c.slots.release(s.start)
	}
	if s.outcome == Abandoned && s.latency > max(slowThreshold(c.baseline), minStallTime.Seconds()) {
		s.latency *= abandonedLatencyFactor
	}
	if s.outcome != Abandoned && !s.isEvidence(slowThreshold(c.baseline)) {
		c.pendingSince = 0 // A prompt error shows that the route does not hang.
	}
	c.phase.finish(c, s)
}

func (c *controller) advance(t tick) {
	wasLimited := c.isLimited()
	if wasLimited {
		c.advanceSlots(t.now)
	}
	if t.successes.count > 0 {
		gain := 1 - math.Exp(-t.successes.count/throughputSamples)
		if t.successes.mean() > c.latency {
			gain = max(gain, latencyRiseGain)
		} else {
			gain = min(gain, (t.now-c.lastSuccess).Seconds()/c.latency) // Fast requests do not hide a slow minority.
		}
		c.lastSuccess = t.now
		c.latency, c.pendingSince = c.latency+gain*(t.successes.mean()-c.latency), 0
	}
	if t.totals.inFlight() > 0 && c.pendingSince == 0 {
		c.pendingSince = t.now
	}
	if t.admitted > 0 {
		c.shadowShare = updateShare(c.shadowShare, t.shadow, t.admitted, shadowMemory)
	}
	if c.baseline.weight > 0 {
		c.baseline.noise = schedulingNoise(c.maxCPUTime(), c.settings.process.schedulingDelay(), c.settings.process.isCPUFull(), wasLimited)
		if !c.episode.isJoined { // The fleet's probes would pass for fluctuation.
			c.baseline.noise += c.fluctuation.allowance(c.baseline)
		}
		c.arrivals.add(float64(t.demand.arrivals), t.elapsed, c.baseline)
		c.throughput.add(t.successes.count, t.elapsed, c.baseline)
		c.longThroughput.add(t.successes.count, t.elapsed, toDuration(max(longThroughputLatencies*max(c.latency, c.baseline.mean), throughputSamples/c.throughput.rate())))
		c.stragglers.update(t, c.baseline, c.latency, wasLimited)
		t.hasStragglers = c.stragglers.isActive
		standardErrors := getOverdueSignificance(c.baseline, t.totals.inFlight(), c.calmRate.rate())
		t.overdue = c.overdue.update(t, c.baseline, c.effectiveConcurrency(), standardErrors, &c.siblings.overdue) ||
			isCPUBound(c.baseline, t.totals.inFlight(), c.settings.process.cpuBoundLimit())
		isFree := !t.demand.waiting && !t.hasStragglers && !c.episode.isJoined && c.state() != stateProbing
		c.fluctuation.update(t, c.baseline, c.overdue.countAdmittedSince(t.now-c.baseline.times(1), t), isFree)
	}

	if wasLimited {
		memory := c.burstTimeout() / episodeMemoryDivisor
		c.episode.update(t, memory)
		// What clients abandon during a probe says nothing of the capacity.
		c.siblings.recordEpisode(t, &c.episode, c.state() == stateLimiting && t.demand.waiting, memory)
		if b := c.baseline; t.demand.waiting && c.episode.isSurge() {
			c.siblings.recordSurge(t.now, surgingRoute{b.mean, max(c.latency-b.mean, margin(c.limit(), b)*b.mean), t.now + c.burstTimeout()})
		}
		c.episode.protectedLimit = c.siblings.getProtectedLimit(t.now, c.priority, c.baseline, c.latency, c.episode.calmRate)
	}
	if next := c.phase.advance(c, t); next != c.phase {
		c.phase, c.slots.nextStart = next, 0
	}
	if t.demand.waiting {
		c.siblings.waitingUntil[c.priority.index()] = t.now + c.burstTimeout()
	}
	if !wasLimited && c.isLimited() {
		c.slots = slots{previous: t.totals.inFlight(), previousStart: math.MinInt64, currentStart: t.now, updatedAt: t.now}
	}
	switch c.phase.(type) {
	case *probing, *limiting, *stalled:
		if c.shadowShare > shadowShare {
			c.phase = startObserving(c, t.now)
		}
	}
}
