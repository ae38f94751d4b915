package adaptive

import (
	"math"
	"time"
)

// completeAtLevel ends a probe whose latency has settled, without confirming the baseline.
func (p *probing) completeAtLevel(c *controller, now time.Duration) phase {
	b, level := c.baseline, p.levels.lowest
	isReduced := p.showsQueue(level, b, b.verified)
	if b.verified && !isReduced {
		level = p.peak.poolSamples(level, b)
	}
	mayRaise := (now >= c.siblings.overloadUntil || p.peak.isLevelWith(level, b)) && !c.siblings.isOutranked(now, c.priority)
	return p.complete(c, now, level, probedBaseline(b, level, c.throughput.rate(), isReduced, mayRaise))
}

// probedBaseline returns b after a probe that measured level at rate requests a second. isReduced reports that the backlog was slower than that.
func probedBaseline(b baseline, level moments, rate float64, isReduced, mayRaise bool) baseline {
	switch {
	case !b.verified && (isReduced || level.count < verifyingSamples):
		// Other replicas may still queue, so the route's first requests count too.
		next := b.merge(level, level.count/2)
		next.mean = min(next.mean, b.mean*math.Exp(maxInitialRise*b.standardError()))
		next.verified = b.isConfirmedBy(level)
		return next
	case isReduced && mayRaise && b.differsFrom(level):
		// The replicas that have ended their probes keep a queue, which level may include.
		next := b.replace(level)
		next.mean = clamp(b.mean, next.mean/min(1+margin(rate*next.mean, b), typicalRatio), next.mean)
		return next
	case !b.verified, mayRaise && b.differsFrom(level):
		return b.replace(level)
	}
	return b
}

// showsQueue reports that the peak was slower than latencies, or the first cohort, which may have met the rest of
// the fleet's backlog. That takes more evidence if it would hold back a raise,
// since each replica of a fleet that has only become slower makes this test.
func (p *probing) showsQueue(latencies moments, b baseline, isRaise bool) bool {
	standardErrors := levelSignificance
	if isRaise {
		standardErrors = significance
	}
	return isSlowerThan(p.peak.latencies, latencies, b, standardErrors) || isSlowerThan(p.levels.first, latencies, b, standardErrors)
}

// complete ends a probe that measured latencies, and found the baseline b.
func (p *probing) complete(c *controller, now time.Duration, latencies moments, b baseline) phase {
	e := &c.episode
	e.isRaised = b.mean > minRaiseRatio*c.baseline.mean
	e.isReduced = p.showsQueue(latencies, b, e.isRaised)
	// A probe admits one request at once. If the route had fewer in flight before, the fleet may still queue.
	if e.isRaised && e.calmRate > 0 && c.hasFractionalDemand() && e.fallback.weight == 0 {
		e.fallback = c.baseline
	}
	// A route that began in a backlog has it in its baseline, but least in its first request.
	if c.baseline.isNew() && e.calmRate == 0 && e.hasQueue() && firstLatencyRatio*c.firstLatency < b.mean {
		b.mean = c.firstLatency
	}
	if !e.isRaised || e.isReduced { // A service that is only slower had no backlog to thrash in.
		e.backlogRate = p.peak.maxRate(b)
	}
	if p.followsHang {
		c.latency = max(latencies.mean(), b.mean) // The requests that hung would make the first rounds long.
	}
	c.baseline = b
	if e.isRaised {
		return startLimiting(c, now, "slower", max(p.rate, c.resumeRate()))
	}
	return startLimiting(c, now, "queueing", getStartRate(p.rate, c.throughput.rate(), e, p.followsHang))
}

// getStartRate returns the requests a second at which limiting begins, after a probe that assumed probeRate and did not raise the baseline.
func getStartRate(probeRate, throughput float64, e *episode, followsHang bool) float64 {
	if e.isSurge() || followsHang { // A service that thrashed or paused can do what it did before.
		return max(probeRate, e.calmRate)
	}
	if e.isReduced {
		probeRate *= collapsedRateShare
	}
	// The estimate before the probe may be too low. The backlog has drained at the service's full rate since.
	return max(probeRate, min(throughput, e.calmRate))
}
