package adaptive

import (
	"math"
	"time"
)

// probing measures the baseline when a backlog appears. It holds the route below its
// throughput until the backlog has drained, and then measures cohorts of new
// requests until their latency is normal or level. The replicas of a fleet see a shared
// backlog at the same time, so they probe together.
type probing struct {
	peak backlogPeak
	// rate is the throughput when the first cohort began, and minRate at least.
	rate, minRate float64
	// gain is the share of that rate that is admitted. It falls while latency stays high.
	gain float64
	// idle is the time from one request's end to the next one's start. It grows where one request at once may be too many.
	idle   time.Duration
	cohort cohort
	// normalCount requests of the cohort have succeeded within the margin.
	normalCount float64
	levels      latencyLevels
	// followsHang reports that the backlog is from the stalled phase, or from a shorter pause.
	followsHang bool
}

func startProbing(c *controller, t tick, signal string) *probing {
	c.signal = signal
	rate := c.throughput.rate()
	return &probing{
		peak: newBacklogPeak(t, c.baseline, c.arrivals.rate()),
		rate: rate, minRate: minProbeRateRatio * rate, gain: c.baseline.probeGain(), cohort: c.newCohort(),
	}
}

func (p *probing) limit(c *controller) float64 {
	if p.idle > 0 {
		return 1
	}
	return max(c.probeLimit(p.rate*c.baseline.mean, p.gain), c.floor())
}

func (p *probing) idleTime(*controller) time.Duration { return p.idle }

func (*probing) queuePolicy(_ *controller, policy queuePolicy) queuePolicy {
	policy.saturatedSince = math.MaxInt64
	return policy
}

// cohortSize is enough for probePrecision, as far as that takes little time.
func (p *probing) cohortSize(c *controller) float64 {
	limit := p.limit(c)
	waveCount := max(probeCohortTime.Seconds()/max(c.latency, c.baseline.mean), 1)
	size := clamp(square(c.baseline.cv/probePrecision), limit, waveCount*limit)
	if !c.baseline.verified {
		return max(size, minUnverifiedCohort)
	}
	return size
}

func (p *probing) admit(c *controller, t ticket) ticket {
	c.paceProbe(t.start)
	if p.cohort.admitted < p.cohortSize(c) {
		return p.cohort.admit(t)
	}
	return t
}

func (p *probing) finish(c *controller, s sample) {
	b := c.baseline
	p.peak.finish(s, b)
	p.cohort.finish(s, b.mean)
	if s.cohort == p.cohort.id && s.outcome == Success && s.latency <= b.mean*(1+margin(max(p.limit(c), 1), b)) {
		p.normalCount++
	}
}

func (p *probing) advance(c *controller, t tick) phase {
	g, b := &p.cohort, c.baseline
	p.followsHang = p.followsHang || !c.episode.isSurge() && isPause(t.now-c.lastSuccess, b, c.episode.calmRate)
	switch {
	case c.isStalled(t.now):
		return startStalled(c)
	case t.now-p.peak.end > maxTimeoutFactor*c.burstTimeout(): // Nothing succeeds, and nothing hangs.
		return startUnlimited(c, t.now, "calm")
	case c.siblings.precedenceMargin(t.now, c.priority) > 0: // Lower priorities drain the queue.
		return startLimiting(c, t.now, "queueing", getPrecedenceRate(c.priority, c.arrivals.rate(), t.totals.inFlight(), b))
	case p.levels.cohortCount == 0 && g.lastAdmission == 0:
		p.rate = max(c.sustainableRate(), p.minRate)
	}

	size, latencies := p.cohortSize(c), g.lowerBound(t.now)
	isFull := g.admitted >= size
	// A queue delays every request. A slow minority, such as long polls, is not waited for.
	isNormal := p.normalCount >= probeQuorum*max(min(g.admitted, size), 1)
	if isNormal && p.isConclusive(c, latencies, isFull) {
		b.verified = b.verified || b.isConfirmedBy(g.latencies)
		return p.complete(c, t.now, g.latencies, b)
	}
	if !isFull || !g.isComplete(t.now, c.slotLifetime()) || latencies.count == 0 {
		return p
	}
	return p.completeCohort(c, t.now, latencies, isNormal)
}

// completeCohort follows a cohort that did not confirm the baseline. It admits less after a slow one, and ends the probe once latency is level.
func (p *probing) completeCohort(c *controller, now time.Duration, latencies moments, isNormal bool) phase {
	b, hasSuccess := c.baseline, p.cohort.successes > 0
	p.cohort, p.normalCount = c.newCohort(), 0
	if !isNormal {
		p.gain = max(p.gain/2, minProbeGain)
		if c.hasFractionalDemand() || p.limit(c) <= 1 && !p.followsHang && p.showsQueue(latencies, b, false) {
			p.idle = nextProbeIdleTime(p.idle, latencies.mean(), b)
		}
	}
	if !hasSuccess { // Timeouts show no level.
		p.levels = latencyLevels{}
		return p
	}
	p.levels.add(latencies, b)
	extraCohorts := 0
	if !isNormal {
		extraCohorts = p.countExtraCohorts(c)
	}
	if !p.levels.isSettled(extraCohorts) {
		return p
	}
	return p.completeAtLevel(c, now)
}

// isConclusive reports that a cohort with normal latencies is enough to end the probe.
func (p *probing) isConclusive(c *controller, latencies moments, isFull bool) bool {
	b := c.baseline
	if !b.verified {
		return isFull && !isSlowerThan(p.peak.latencies, p.cohort.latencies, b, levelSignificance) && !b.isAbove(p.cohort.latencies)
	}
	latencies.merge(p.levels.current)
	return !p.peak.explainsSamples(latencies, b, c.episode.isSurge())
}

// isPause reports that a time with no success is too long for a service that has only lost capacity.
func isPause(gap time.Duration, b baseline, calmRate float64) bool {
	return gap > b.times(pauseBaselines) && gap.Seconds()*calmRate > pauseSuccessCount
}

// nextProbeIdleTime returns the idle time that follows a slow cohort, whose mean latency is in seconds.
func nextProbeIdleTime(idleTime time.Duration, latency float64, b baseline) time.Duration {
	return min(idleTime+b.times(probeIdleGain*clamp(latency/b.mean-1, 0, maxIdleStep)), toDuration(maxIdleLatencies*latency))
}

// countExtraCohorts counts the reasons to doubt that a level latency is the service's own.
func (p *probing) countExtraCohorts(c *controller) int {
	return countTrue(isSlowerThan(p.peak.latencies, p.levels.current, c.baseline, levelSignificance), c.hasFractionalDemand())
}
