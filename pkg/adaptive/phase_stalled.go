package adaptive

import "time"

// stalled is the phase of a route whose requests do not succeed. It admits one request
// at a time, or one in each slot lifetime if none ends, and probes again at the first success.
type stalled struct {
	passive
	since time.Duration
	// timeout is the latency of the last request that timed out.
	timeout time.Duration
}

func startStalled(c *controller) phase {
	c.signal = "hang"
	return &stalled{since: c.pendingSince}
}

func (*stalled) limit(*controller) float64 { return 1 }

func (*stalled) queuePolicy(_ *controller, policy queuePolicy) queuePolicy {
	policy.transient = true
	return policy
}

func (p *stalled) admit(c *controller, t ticket) ticket {
	c.pace(t.start, getRetryInterval(p.timeout, t.start-p.since, c.effectiveConcurrency(), c.baseline))
	return t
}

// getRetryInterval returns the least time between the requests of a route that has been stalled for a duration. If its share of
// the bottleneck is under one request, one from each replica may be the cause, so it keeps only that share in flight.
func getRetryInterval(timeout, duration time.Duration, share float64, b baseline) time.Duration {
	if share >= 1 {
		return 0
	}
	return min(toDuration(timeout.Seconds()/max(share, minLimit)), duration, max(b.times(maxRetryBaselines), maxRetryInterval))
}

func (p *stalled) finish(c *controller, s sample) {
	if s.outcome != Success && s.isEvidence(slowThreshold(c.baseline)) {
		p.timeout = s.now - s.start
	}
}

func (p *stalled) advance(c *controller, t tick) phase {
	switch {
	case t.successes.count > 0:
		next := startProbing(c, t, "recovered")
		next.followsHang = true
		return next
	case !c.isStalled(t.now), t.totals.inFlight() == 0 && t.demand.idleTime > liftTimeouts*c.burstTimeout():
		return startUnlimited(c, t.now, "recovered")
	}
	return p
}
