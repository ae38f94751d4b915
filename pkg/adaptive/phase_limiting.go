package adaptive

import (
	"cmp"
	"math"
	"time"
)

// limiting holds a route's latency at a setpoint, while periodic probes keep its baseline true.
type limiting struct {
	loop     feedbackLoop
	probe    periodicProbe
	residual residualError
	plateau  plateau
	// suspectedLatency is that of a plateau that no periodic probe has tested yet, in seconds, or 0.
	suspectedLatency float64
	// dips is used until something shows a queue.
	dips dipDetector
	// saturatedSince is when there was last spare capacity. Only waiting after that shows an overload.
	saturatedSince time.Duration
	// hasSpareCapacity is that of the last round.
	hasSpareCapacity bool
	roundCount       int
	// firstRatio is the latency ratio of the first round, and 0 on a new route.
	firstRatio float64
	// pauseAt is when arrivals count as having paused, if no more come.
	pauseAt time.Duration
	// previousNoise is the baseline's noise at the end of the last round.
	previousNoise float64
}

// startLimiting begins with a limit for rate requests a second.
func startLimiting(c *controller, now time.Duration, signal string, rate float64) phase {
	c.signal = signal
	// What a probe sheds says little of the capacity, but a route with so few requests would take long to shed again.
	if c.episode.isRaised || !c.hasFractionalDemand() {
		c.episode.dropCount = 0
	}
	return &limiting{
		loop: newFeedbackLoop(now, rate, c.baseline), probe: periodicProbe{cohort: c.newCohort()},
		dips: newDipDetector(&c.episode), saturatedSince: now, pauseAt: math.MaxInt64, hasSpareCapacity: c.episode.isRaised,
	}
}

func (p *limiting) limit(c *controller) float64 {
	limit := max(p.loop.current, c.floor())
	if p.probe.active {
		return min(limit, c.probeLimit(p.probe.rate*c.baseline.mean, p.probe.gain))
	}
	return limit
}

func (p *limiting) idleTime(c *controller) time.Duration {
	return toDuration(p.loop.idleTime(max(p.loop.current, c.floor())))
}

func (p *limiting) queuePolicy(_ *controller, policy queuePolicy) queuePolicy {
	policy.saturatedSince = p.saturatedSince
	return policy
}

func (p *limiting) admit(c *controller, t ticket) ticket {
	if p.probe.active {
		if p.probe.gain < 1 {
			c.paceProbe(t.start)
		}
		return p.probe.admit(t)
	}
	t.limit = float32(c.limit())
	if c.episode.queueLength > 0 { // After a window or a rise, the first requests do not meet a full limit.
		t.limit = min(t.limit, float32(c.slots.count()+1))
	}
	return t
}

func (p *limiting) finish(c *controller, s sample) {
	p.probe.cohort.finish(s, c.baseline.mean)
	if s.limit > 0 && s.isEvidence(slowThreshold(c.baseline)) {
		// A request counts for no longer than it held a slot.
		p.loop.addSample(clamp(s.latency, time.Microsecond.Seconds(), 2*c.slotLifetime().Seconds()), float64(s.limit))
	}
}

func (p *limiting) advance(c *controller, t tick) phase {
	p.detectArrivalPause(c, t)
	switch {
	case c.isStalled(t.now):
		return startStalled(c)
	case p.isUnneeded(c, t.now, t.demand.idleTime) && c.siblings.precedenceMargin(t.now, c.priority) == 0:
		return startUnlimited(c, t.now, "calm")
	case p.probe.active, p.needsProbe(c, t.demand.waiting):
		p.runPeriodicProbe(c, t.now)
	}
	if !c.episode.hasQueue() && p.dips.update(c, t) {
		return joinFleet(c, t.now, c.baseline.replace(p.dips.inside))
	}
	if p.probe.active {
		p.loop.postponeRound(t.now)
	}
	roundLength := toDuration(max(roundSpans*c.baseline.span(), c.latency))
	samples, ok := p.loop.completeRound(t.now, roundLength, float64(2*(c.slots.count()+1)) >= p.loop.current && !p.probe.active)
	if !ok {
		return p
	}
	c.baseline.noise, p.previousNoise = getRoundNoise(c.baseline, p.previousNoise, samples.latencies), c.baseline.noise
	p.reviewBaseline(c, samples.latencies)
	if p.roundCount == 1 && c.episode.calmRate > 0 {
		p.firstRatio = c.baseline.ratio(samples.latencies)
	}
	target := p.chooseSetpoint(c, t.now)
	if target.hasSpareCapacity && (!c.episode.isSustained() || t.demand.idleTime > roundLength) {
		p.saturatedSince = t.now
		if !c.episode.isSustained() {
			c.episode.dropCount = 0
		}
	}
	p.hasSpareCapacity = target.hasSpareCapacity
	p.loop.applyRound(c.settings.strategy, samples, c.baseline, target)
	p.reviewPlateau(c, t.now, samples)
	p.reviewResidual(c, t.now, samples.latencies, target.nominalMargin)
	return p
}

// detectArrivalPause ends shedding if arrivals pause with nothing waiting. They come in
// bursts, and a route that shed most of each one would leave its service idle between them.
func (p *limiting) detectArrivalPause(c *controller, t tick) {
	if !t.demand.waiting && t.now > p.pauseAt {
		p.saturatedSince, c.episode.dropCount = t.now, 0
	}
	if t.demand.arrivals > 0 {
		p.pauseAt = t.now + toDuration(max(pauseIntervals/c.arrivals.rate(), c.baseline.mean/2))
	}
}

// isUnneeded reports that no request has waited for a while. After an overload, the baseline must
// be verified and latency normal too: the rest of the fleet may still be overloaded.
func (p *limiting) isUnneeded(c *controller, now, idleTime time.Duration) bool {
	e, timeouts := &c.episode, time.Duration(maxTimeoutFactor)
	switch {
	case !e.mayHaveQueue(), !e.isFleetOverloaded() && p.isLatencyNormal(c.baseline):
		timeouts = burstLiftTimeouts
	case p.isLatencyNormal(c.baseline):
		timeouts = liftTimeouts
	case e.isFleetOverloaded(): // Without a limit, the route would learn the fleet's queue as its baseline.
		idleTime = min(idleTime, now-c.lastSuccess)
	}
	return idleTime > timeouts*c.burstTimeout()
}

// isLatencyNormal ignores the setpoint, which a dependency that seemed to thrash makes too low to show spare capacity.
func (p *limiting) isLatencyNormal(b baseline) bool {
	return b.verified && b.ratio(p.loop.recent) < 1+spareMarginShare*margin(p.loop.current, b)
}

// needsProbe reports that the baseline may be wrong, and that a probe would not interrupt a rising limit.
func (p *limiting) needsProbe(c *controller, isWaiting bool) bool {
	if c.episode.protectedLimit > p.loop.current {
		return false // The queue is a slower route's, which this one's windows would not drain.
	}
	if c.baseline.verified {
		return c.episode.isFleetOverloaded() && !p.hasSpareCapacity && (isWaiting || !p.isLatencyNormal(c.baseline))
	}
	return p.suspectedLatency > 0 || c.episode.mayHaveQueue() && (!p.hasSpareCapacity || !isWaiting)
}

func (p *limiting) chooseSetpoint(c *controller, now time.Duration) setpoint {
	b, e, recent := c.baseline, &c.episode, p.loop.recent
	m, precedence := margin(p.loop.current, b), c.siblings.precedenceMargin(now, c.priority)
	switch {
	case p.suspectedLatency > 0:
		return overloadSetpoint(max(levelRatio*p.suspectedLatency/b.mean-1, m), recent, b)
	case e.isThrashing(min(p.loop.reference/(1+m)/b.mean, maxLimitRateRatio*c.throughput.rate())) && precedence == 0:
		return overloadSetpoint(max(thrashingMarginFactor*m+b.standardError(), b.noise/b.mean), recent, b)
	case e.isFleetOverloaded():
		return overloadSetpoint(m+precedence+crossTrafficMargin(recent, b), recent, b)
	case e.calmRate > 0 && c.effectiveConcurrency() > busyConcurrency, e.isDraining(), e.isSlower():
		m = max(m+precedence, wideMargin)
	default:
		m = max(m+precedence, burstMargin)
	}
	if e.isReduced {
		return burstSetpoint(m, recent, b)
	}
	return unprovenSetpoint(m, recent, b, p.firstRatio)
}

func (p *limiting) runPeriodicProbe(c *controller, now time.Duration) {
	b, latency := c.baseline, cmp.Or(p.loop.recent.mean(), c.latency)
	if now < p.probe.window.end && !p.probe.active {
		p.probe.prepare(now, c, &p.loop, latency)
	}
	samples, ok := p.probe.advance(c, now, max(b.span(), latency/typicalRatio))
	if !ok || c.siblings.isOutranked(now, c.priority) && samples.mean() > b.mean {
		return
	}
	if e := &c.episode; !e.isSustained() && p.probe.gain < 1 && disprovesQueue(samples, p.loop.recent, b) {
		e.isReduced, e.isJoined = false, false
	}
	if p.testPlateau(c, samples) {
		return
	}
	c.baseline = p.probe.updateBaseline(b, samples, c.episode.hasQueue())
	if p.probe.gain < 1 {
		p.loop.rebase(c.baseline.mean / b.mean)
	}
	if b.verified && !c.baseline.verified {
		c.signal = "baseline"
	}
}
