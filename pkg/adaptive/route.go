package adaptive

import (
	"math"
	"sync/atomic"
	"time"
)

// route is the requests that should take about the same time. Each has its own
// limit. Routes that share a bottleneck divide it as the replicas of a fleet do.
type route struct {
	limiter *Limiter
	name    string
	// limited sends requests through the Limiter's lock. It is false in the unlimited phase.
	limited  atomic.Bool
	nextTick atomic.Int64
	// lastNormalStart is about when the last request began that has succeeded with a normal latency.
	lastNormalStart atomic.Int64
	counters        *counters // allocated apart, so that it starts a cache line

	// The Limiter's lock guards the rest.
	controller controller
	queue      *queue // nil until a limit applies
	totals     totals
	lastTick   time.Duration
	lastActive time.Duration
	// lowestPriorityAt is when controller.priority was last seen.
	lowestPriorityAt time.Duration
	// lastStanding is when the queue last had waiters, other than for a periodic probe.
	lastStanding time.Duration
}

func newRoute(l *Limiter, name string, now time.Duration) *route {
	r := &route{limiter: l, name: name, counters: new(counters), lastTick: now, lastActive: now}
	r.controller.settings, r.controller.siblings = &l.settings, &l.siblings
	r.controller.phase = &starting{busySince: now, cohort: r.controller.newCohort()}
	r.controller.stragglers.threshold.Store(math.MaxInt64)
	r.limited.Store(true)
	return r
}

func (r *route) isTickDue(now time.Duration) bool { return int64(now) >= r.nextTick.Load() }

// isOvertaken reports that a request that began after start has succeeded with a normal latency.
func (r *route) isOvertaken(start time.Duration) bool { return int64(start) < r.lastNormalStart.Load() }

// tick passes the counters to the controller, and returns the new successes.
func (r *route) tick(now time.Duration) moments {
	c := &r.controller
	current := r.counters.read()
	current.successes = max(current.successes, r.totals.successes)
	t := tick{
		now: now, elapsed: now - r.lastTick, totals: current,
		admitted: current.admitted - r.totals.admitted, shadow: current.shadow - r.totals.shadow,
		finished: current.finished - r.totals.finished, fleetBaseline: r.limiter.fleetBaselines[r.name],
	}
	if current.successes > r.totals.successes {
		t.successes = r.counters.takeLatencies(current.successes - r.totals.successes)
	}
	if t.admitted > 0 || current.inFlight() > 0 {
		r.lastActive = now
	}
	t.demand.arrivals = int(t.admitted)
	if q := r.queue; q != nil {
		t.demand.waiting = q.length > 0 || q.lastBusy > r.lastTick
		t.demand.length, t.demand.arrivals = q.length, t.demand.arrivals+q.excess
		t.demand.dropCount, q.dropCount, q.excess = q.dropCount, 0, 0
	}
	p, isLimiting := c.phase.(*limiting)
	if !c.isLimited() || t.demand.waiting && (!isLimiting || !p.probe.active) {
		r.lastStanding = now
	}
	t.demand.idleTime = now - r.lastStanding

	if t.successes.count > 0 && c.baseline.ratio(t.successes) < levelRatio {
		r.lastNormalStart.Store(int64(now - toDuration(t.successes.mean())))
	}
	c.advance(t)

	r.totals, r.lastTick = current, now
	r.nextTick.Store(int64(now + min(max(c.baseline.times(1.0/ticksPerBaseline), minTickInterval), maxTickInterval)))
	if r.limited.Load() != c.isLimited() {
		r.limited.Store(c.isLimited())
	}
	return t.successes
}

// queuePolicy returns the timeouts that suit the route's phase.
func (r *route) queuePolicy(now time.Duration) queuePolicy {
	c := &r.controller
	return c.phase.queuePolicy(c, queuePolicy{
		isClosedLoop:      c.episode.population.isConstant(now, c.burstTimeout()),
		skipsBurstTimeout: c.followsShedding(now),
		burstTimeout:      c.burstTimeout(), overloadTimeout: max(c.baseline.times(1), minOverloadTimeout),
		saturatedSince: math.MinInt64, transient: c.state() == stateOpen && r.limiter.targets.isUnconfirmed() || c.isTransient(now),
	})
}

func (r *route) recordPriority(now time.Duration, priority Priority) {
	if priority <= r.controller.priority || now-r.lowestPriorityAt > r.controller.burstTimeout() {
		r.controller.priority, r.lowestPriorityAt = priority, now
	}
}

func (r *route) hasRoom(now time.Duration) bool {
	return !r.controller.isLimited() || r.controller.hasRoom(now)
}

// restart removes the route's limit, if it has a baseline.
func (r *route) restart(now time.Duration) {
	c := &r.controller
	if c.baseline.weight > 0 {
		c.phase = startUnlimited(c, now, "restart")
		r.limited.Store(false)
	}
}

// isOverloaded reports whether the route's own limit has held requests back since a time.
func (r *route) isOverloaded(since time.Duration) bool {
	return r.controller.state() >= stateLimiting && r.queue != nil && r.queue.lastBusy > since
}
