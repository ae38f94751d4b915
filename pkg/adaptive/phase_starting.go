package adaptive

import (
	"math"
	"time"
)

// starting is the phase of a route that has no baseline yet. It measures the
// first requests, and sets a limit only if the route hangs or the CPU is full.
type starting struct {
	passive
	// busySince is when the route last had nothing in flight.
	busySince    time.Duration
	cohort       cohort
	isCohortFull bool
	successes    moments
	occupancy    occupancy
	// firstStart is when the earliest success began.
	firstStart time.Duration
	// timeoutCount counts the requests that were abandoned or failed after minStallTime.
	timeoutCount int
	// hangLimit is 0 unless the route is taken to hang.
	hangLimit float64
}

func (p *starting) limit(c *controller) float64 {
	if p.hangLimit == 0 {
		return c.settings.process.cpuBoundLimit() // CPU-heavy handlers would slow each other's first requests.
	}
	return p.hangLimit
}

func (p *starting) queuePolicy(_ *controller, policy queuePolicy) queuePolicy {
	policy.transient = policy.transient || p.hangLimit > 0
	return policy
}

func (p *starting) admit(c *controller, t ticket) ticket {
	if c.slots.count() == 1 && p.successes.count == 0 {
		p.busySince = t.start
	}
	if !p.isCohortFull {
		t = p.cohort.admit(t)
		p.isCohortFull = p.cohort.admitted >= initialSampleCount || p.cohort.pending >= initialConcurrency
	}
	return t
}

func (p *starting) finish(c *controller, s sample) {
	p.cohort.finish(s, math.Inf(1))
	if s.outcome == Success {
		if p.successes.count == 0 || s.start < p.firstStart {
			p.firstStart, c.firstLatency = s.start, max(s.latency, minBaseline)
		}
		p.successes.add(s.latency)
	} else if s.isEvidence(minStallTime.Seconds()) {
		p.timeoutCount++
	}
}

func (p *starting) advance(c *controller, t tick) phase {
	inFlight := float64(t.totals.inFlight())
	p.occupancy.add(t)
	p.isCohortFull = p.isCohortFull && p.cohort.admitted > 0 // Its requests may all have failed.
	switch {
	case p.isCohortFull && p.cohort.isComplete(t.now, max(minStallTime, toDuration(stallBaselines*p.cohort.latencies.mean()))):
		return p.complete(c, t, p.cohort.lowerBound(t.now))
	case p.isCohortFull && p.successes.count > overtakingFactor*max(inFlight, 1):
		return p.complete(c, t, p.occupancy.correctCensoring(p.successes))
	case p.successes.count > 0, inFlight == 0 && t.demand.idleTime > initialHangTimeout:
		p.hangLimit, p.timeoutCount = 0, 0
	case p.timeoutCount >= minTimeoutCount && float64(2*p.timeoutCount) >= inFlight:
		p.hangLimit, p.timeoutCount, c.latency, c.signal = 1, 0, 0, "hang"
	case p.hangLimit == 0 && inFlight >= minInitialHangCount && t.now-p.busySince > initialHangTimeout:
		p.hangLimit, c.latency, c.signal = inFlight, initialHangLatency, "hang"
	}
	return p
}

func (p *starting) complete(c *controller, t tick, samples moments) phase {
	c.overdue.start(t, t.now-p.busySince)
	c.baseline = newBaseline(samples)
	c.throughput = throughput{successes: p.successes.count, seconds: (t.now - p.busySince).Seconds()}
	c.longThroughput = averageRate{count: c.throughput.successes, seconds: c.throughput.seconds}
	if t.demand.waiting && p.hangLimit == 0 && c.settings.process.schedulingDelay() > batchTime {
		c.startEpisode()
		return startProbing(c, t, "backlog")
	}
	return startUnlimited(c, t.now, "")
}
