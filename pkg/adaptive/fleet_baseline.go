package adaptive

import "time"

// SetFleetBaselines gives the baselines of routes on which other replicas of the service shed, by the
// routes' names in [Bottleneck]. It replaces any earlier ones. The caller must not modify the map afterwards.
//
// A replica that starts into an overloaded fleet measures the fleet's queue as part of its baseline. A new
// route whose baseline is up to a few times the fleet's therefore takes the fleet's, and begins to limit.
// Other routes are not affected.
func (l *Limiter) SetFleetBaselines(baselines map[string]time.Duration) {
	l.queues.mu.Lock()
	defer l.queues.mu.Unlock()
	l.fleetBaselines = baselines
}

// includesFleetQueue reports that a new route's baseline is above the fleet's by as much as the fleet's
// queue explains. fleetBaseline is 0 if it is unknown.
func includesFleetQueue(b baseline, fleetBaseline time.Duration) bool {
	ratio := (b.mean - schedulingDelay) / max(fleetBaseline.Seconds(), minBaseline)
	return fleetBaseline > 0 && ratio > minFleetQueueRatio && ratio < maxFleetQueueRatio
}

// adopt returns b with the fleet's baseline as its mean. It is unverified, so that periodic probes raise it if this replica is slower.
func (b baseline) adopt(fleetBaseline time.Duration) baseline {
	b.mean, b.weight, b.verified = max(fleetBaseline.Seconds(), minBaseline), fleetBaselineWeight, false
	return b
}

// joinFleet begins to limit with b, on a route that has found the rest of its fleet overloaded.
func joinFleet(c *controller, now time.Duration, b baseline) phase {
	c.baseline, c.episode = b, episode{isReduced: true, isJoined: true}
	return startLimiting(c, now, "baseline", c.throughput.rate())
}
