package adaptive

import (
	"math"
	"time"
)

// reviewBaseline corrects the baseline from a round's latencies, between periodic probes.
func (p *limiting) reviewBaseline(c *controller, latencies moments) {
	b, e, recent := c.baseline, &c.episode, p.loop.recent
	if p.roundCount++; p.roundCount > provisionalRounds {
		e.fallback = baseline{}
	}
	switch {
	case e.fallback.weight > 0 && contradictsRaise(recent, b, e.isSustained() && !p.hasSpareCapacity && !e.isDraining()):
		// The raise included a queue, as every replica that made it now sees. The service may be slower too, so the baseline goes half of the way back.
		e.fallback.mean = math.Sqrt(e.fallback.mean * b.mean)
		c.baseline, e.fallback, e.isReduced = e.fallback.invalidate(), baseline{}, true
		p.loop.rebase(typicalRatio / c.baseline.ratio(recent))
		p.residual = residualError{}
	case b.hasMissedTail(recent) && (!b.verified || !e.hasQueue()):
		c.baseline, e.isReduced = b.widen(recent), false
	case b.isNew() && e.calmRate == 0 && e.isSustained() && recent.cv() < initialCV && b.ratio(latencies)*(1+square(b.cv)) < 1:
		c.baseline = b.lower(latencies)
		p.loop.rebase(c.baseline.mean / b.mean)
	case !b.verified && b.isAbove(recent) && b.differsFrom(recent):
		c.baseline = b.replace(recent)
	}
}

// contradictsRaise reports that latency has risen again since b was raised. That takes less evidence on a route that sheds at its limit.
func contradictsRaise(recent moments, b baseline, isSaturated bool) bool {
	return isSaturated && b.ratio(recent) > minRaiseRatio || b.ratio(recent) > revertRatio && b.differsFrom(recent)
}

// reviewPlateau restores the limit if cutting it has not lowered latency. That latency is tolerated until a periodic probe has tested it.
func (p *limiting) reviewPlateau(c *controller, now time.Duration, samples roundSamples) {
	p.plateau.add(samples.latencies, samples.latencies.sum/samples.intervals, c.baseline)
	// A second raise waits for a probe to verify the first, or the replicas of a fleet would raise each other's baselines.
	isRaiseUntested := p.suspectedLatency > 0 || c.episode.isRaised && !c.baseline.verified
	if isRaiseUntested || !p.plateau.suggestsSlowerService(c.baseline) || c.siblings.isOutranked(now, c.priority) {
		return
	}
	c.baseline, p.suspectedLatency = c.baseline.invalidate(), p.plateau.latencies().mean()
	p.loop.current, p.plateau, p.residual = p.plateau.limit, plateau{}, residualError{}
}

// testPlateau takes a periodic probe's samples. It raises the baseline, and reports that, if they confirm a plateau.
func (p *limiting) testPlateau(c *controller, samples moments) bool {
	latency := p.suspectedLatency
	p.suspectedLatency = 0
	if !confirmsPlateau(samples, latency, c.baseline) {
		return false
	}
	c.baseline, c.signal, c.episode.isRaised = c.baseline.replace(samples), "slower", true
	c.baseline.mean = min(c.baseline.mean, latency)
	return true
}

// reviewResidual raises the baseline if the limit has had no effect on latency.
func (p *limiting) reviewResidual(c *controller, now time.Duration, latencies moments, targetMargin float64) {
	b, e := c.baseline, &c.episode
	target := b.mean * (1 + max(targetMargin, margin(p.loop.current, b), burstMargin))
	if p.hasSpareCapacity {
		p.residual = residualError{}
	}
	p.residual.add(now, latencies, target)
	// A wait for the CPU is a sign of a queue too.
	evidence := e.queueEvidence() + countTrue(c.settings.process.schedulingDelay() > batchTime)
	if c.siblings.isOutranked(now, c.priority) || !p.residual.showsSlowerService(now, p.loop.recent, target, b, evidence) {
		return
	}
	raised := b.replace(p.residual.latencies)
	p.loop.current = p.loop.reference
	if e.mayHaveQueue() {
		// A baseline that only puts this latency on target takes no more from other replicas than they take.
		raised.mean = max(b.mean, raised.mean/(1+margin(p.loop.current, raised)))
	} else {
		p.loop.current = max(p.loop.current, c.resumeRate()*raised.mean)
	}
	c.baseline, c.signal, e.isRaised, p.residual = raised, "slower", true, residualError{}
}
