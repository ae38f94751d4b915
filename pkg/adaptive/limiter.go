package adaptive

import (
	"math"
	"slices"
	"sync/atomic"
	"time"
)

// Limiter finds and enforces the concurrency that a service can use. It is safe
// for concurrent use, has no goroutine, and needs no closing.
type Limiter struct {
	createdAt time.Time
	config    atomic.Pointer[Config]
	routes    routeTable

	// totalLimit bounds all routes together, for Max and the targets. While it is
	// 0 there is neither, and inFlight is not kept.
	totalLimit atomic.Int64
	inFlight   atomic.Int64

	latencies    *histogram // set before the first route is published
	failureCount atomic.Int64

	scale     atomicFloat
	exhausted atomic.Bool

	// queues.mu guards the rest.
	queues   queueGroup
	settings settings
	siblings siblings
	monitor  monitor
	targets  targetController
	scaler   scaler
	now      time.Duration // the latest time seen
	// fleetBaselines is by the name of a route.
	fleetBaselines map[string]time.Duration
}

// New returns a Limiter that has no limit yet.
func New(config Config) (*Limiter, error) {
	l := &Limiter{createdAt: time.Now(), scaler: scaler{scale: 1}}
	l.queues.advance, l.queues.reason, l.queues.capacity = l.advanceQueues, Concurrency, maxQueueLength
	l.settings.wallClock = func() time.Duration { return time.Duration(time.Now().UnixNano()) }
	if err := l.Reconfigure(config); err != nil {
		return nil, err
	}
	return l, nil
}

// Reconfigure applies config, and keeps what was learned. After an error the
// old configuration stays in effect.
func (l *Limiter) Reconfigure(config Config) error {
	config, err := config.resolve()
	if err != nil {
		return err
	}
	l.queues.mu.Lock()
	defer l.queues.mu.Unlock()
	old := l.config.Swap(&config)
	if old == nil || old.Targets != config.Targets {
		l.targets = newTargetController(config.Targets)
	}
	l.settings.strategy, l.settings.minLimit, l.settings.process = config.Strategy, max(float64(config.Min), minLimit), config.Process
	l.publish()
	l.dispatch(l.now)
	return nil
}

// Admit decides whether a request may start. It never waits for another
// request. Unless the request is shed, end its permit with Done; in shadow,
// always do.
func (l *Limiter) Admit(now time.Duration, req *Request) (permit Permit, _ Verdict) {
	r := l.routes.find(now, req)
	if r != nil && req.Deadline != 0 && !req.Shadow && r.controller.latencyFloor.excludes(now, req.Deadline) {
		return Permit{}, Verdict{Reason: Deadline}
	}
	if r != nil && !r.limited.Load() && !r.isTickDue(now) && !r.controller.downstream.isActive.Load() {
		if counted, ok := l.acquireTotal(); ok {
			r.startRequest(now, req, counted, &permit.ticket)
			return permit, Verdict{}
		}
	}
	return l.admitLocked(now, req, r)
}

// acquireTotal takes a slot under totalLimit. counted is false if there is no such limit.
func (l *Limiter) acquireTotal() (counted, ok bool) {
	limit := l.totalLimit.Load()
	for limit != 0 {
		n := l.inFlight.Load()
		if n >= limit || l.inFlight.CompareAndSwap(n, n+1) {
			return n < limit, n < limit
		}
	}
	return false, true
}

// startRequest counts req as admitted, and fills in its zero ticket. It does that in place and before the atomic
// addition, which flushes the store buffer: a copy of fields that were just stored would stall the CPU.
func (r *route) startRequest(now time.Duration, req *Request, counted bool, t *ticket) {
	t.route, t.start, t.deadline, t.priority, t.stripe, t.counted = r, now, req.Deadline, req.Priority, req.Core, counted
	r.counters.recordAdmission(req)
}

// admitLocked admits a request that needs the lock: r is nil, limited or due for a tick.
func (l *Limiter) admitLocked(now time.Duration, req *Request, r *route) (Permit, Verdict) {
	l.queues.mu.Lock()
	defer l.queues.mu.Unlock()
	now = l.clampTime(now)
	if r == nil || r.isTickDue(now) {
		if l.latencies == nil {
			l.latencies = new(histogram)
		}
		r = l.routes.add(l, now, req)
	}
	r.recordPriority(now, req.Priority)
	l.advance(now, r)

	t, ok := l.tryStart(now, r, req)
	if ok && (r.queue == nil || !r.controller.isLimited() && !t.counted && t.downstreamSlot == 0) && !req.Shadow {
		return Permit{ticket: t}, Verdict{}
	}
	if req.Shadow {
		return l.admitShadow(now, r, req, t, ok)
	}
	q := l.getQueue(now, r)
	l.queues.recordArrival(now, req)
	if ok {
		q.recordServed()
		return Permit{ticket: t}, Verdict{}
	}
	return q.enqueue(now, req, toDuration(r.controller.baseline.mean))
}

func (l *Limiter) getQueue(now time.Duration, r *route) *queue {
	if r.queue == nil {
		r.queue = &queue{group: &l.queues, route: r, queuePolicy: r.queuePolicy(now), updatedAt: now}
	}
	return r.queue
}

// tryStart starts a request if its route's limit and totalLimit both allow it.
func (l *Limiter) tryStart(now time.Duration, r *route, req *Request) (ticket, bool) {
	if !r.hasRoom(now) || !req.Shadow && !r.controller.downstream.hasRoom(now) {
		return ticket{}, false
	}
	counted, ok := l.acquireTotal()
	if !ok {
		return ticket{}, false
	}
	var t ticket
	r.startRequest(now, req, counted, &t)
	if !req.Shadow {
		t.downstreamSlot = r.controller.downstream.admit()
	}
	if r.controller.isLimited() {
		t = r.controller.admit(t)
	}
	return t, true
}

// admitShadow admits a request whether or not tryStart did, and says whether it would have been shed.
func (l *Limiter) admitShadow(now time.Duration, r *route, req *Request, t ticket, started bool) (Permit, Verdict) {
	var shed bool
	if p, ok := r.controller.phase.(*observing); ok {
		shed = p.wouldShed(now, req.Priority)
	}
	if !started {
		shed = shed || r.hasRoom(now) || r.queue != nil && r.queue.isShedding()
		r.startRequest(now, req, false, &t)
		if r.controller.isLimited() {
			t = r.controller.admit(t)
		}
	}
	if !shed {
		return Permit{ticket: t}, Verdict{}
	}
	l.queues.lastBusy = now
	return Permit{ticket: t}, l.getQueue(now, r).reject(Concurrency)
}

func (l *Limiter) finish(now time.Duration, t *ticket, outcome Outcome) {
	r, latency := t.route, max(now-t.start, 0)
	switch outcome {
	case Success:
		l.latencies.add(t.stripe, latency)
	case Failure:
		l.failureCount.Add(1)
	}
	// The baseline of an unlimited route learns its slow successes.
	if (outcome != Success || r.limited.Load()) && outcome != Ignored {
		outcome = l.classifyOutcome(t, latency, outcome)
	}
	r.counters.recordOutcome(t.stripe, latency, outcome)
	if t.counted {
		l.inFlight.Add(-1)
	}
	if r.limited.Load() || r.isTickDue(now) || t.counted && l.queues.hasWaiters.Load() || outcome != Success && latency > minStallTime {
		l.finishLocked(now, *t, latency, outcome)
	}
}

// classifyOutcome returns the outcome that the route's controller should see. A request that others have overtaken shows no queue.
func (l *Limiter) classifyOutcome(t *ticket, latency time.Duration, outcome Outcome) Outcome {
	switch r := t.route; {
	case r.controller.stragglers.isStraggler(t.start, latency):
		if outcome == Success { // A latency target covers every success.
			l.queues.mu.Lock()
			defer l.queues.mu.Unlock()
			l.monitor.successes.add(latency.Seconds())
		}
		return Ignored
	case outcome == Abandoned && latency > minStallTime && r.isOvertaken(t.start): // It is part of the route's own latency, like a long poll.
		return Success
	}
	return outcome
}

func (l *Limiter) finishLocked(now time.Duration, t ticket, latency time.Duration, outcome Outcome) {
	l.queues.mu.Lock()
	defer l.queues.mu.Unlock()
	now = l.clampTime(now)
	t.route.controller.finish(sample{t, now, latency.Seconds(), outcome})
	l.advance(now, t.route)
}

// clampTime keeps time from running backwards, as concurrent callers' readings of it can.
func (l *Limiter) clampTime(now time.Duration) time.Duration {
	l.now = max(l.now, now)
	return l.now
}

// advance does what has become due for r, and starts the requests that have room.
func (l *Limiter) advance(now time.Duration, r *route) {
	if r.isTickDue(now) {
		l.tickRoute(now, r)
	}
	if d := &r.controller.downstream; d.isActive.Load() {
		d.advance(now, l.settings.wallClock)
	}
	if l.monitor.isDue(now) {
		l.review(now)
	}
	l.dispatch(now)
}

// advanceQueues is advance for every route that has waiters.
func (l *Limiter) advanceQueues(now time.Duration) {
	now = l.clampTime(now)
	for _, q := range slices.Backward(l.queues.nonEmpty) {
		if q != nil { // Removal from nonEmpty leaves nil at its end.
			l.advance(now, q.route)
		}
	}
}

func (l *Limiter) tickRoute(now time.Duration, r *route) {
	l.monitor.successes.merge(r.tick(now))
	if r.queue != nil {
		r.queue.setPolicy(r.queuePolicy(now))
		r.queue.expire(now)
	}
}

// dispatch starts waiting requests while there is room: by class, and then each route in turn.
func (l *Limiter) dispatch(now time.Duration) {
	for l.queues.length > 0 {
		var best *waiter
		for _, q := range slices.Backward(l.queues.nonEmpty) {
			if !q.route.hasRoom(now) || !q.route.controller.downstream.hasRoom(now) {
				continue
			}
			w := q.next(now)
			if w != nil && (best == nil || w.class < best.class || w.class == best.class && q.lastStart < best.queue.lastStart) {
				best = w
			}
		}
		if best == nil {
			return
		}
		t, ok := l.tryStart(now, best.queue.route, &best.request)
		if !ok {
			return
		}
		best.queue.lastStart = now
		best.queue.start(best, t)
	}
}

// review runs the targets and the scale on the signals of all routes.
func (l *Limiter) review(now time.Duration) {
	config := l.config.Load()
	o := l.observe(now)
	cut := l.targets.review(o, float64(max(config.Min, 1)))
	l.scaler.review(o, cut, &l.targets, config.Floor)
	l.publish()
}

// publish passes the targets' decisions on to those who read them without the lock.
func (l *Limiter) publish() {
	config := l.config.Load()
	limit := config.Max
	if limit == 0 && (config.Targets != Signals{} || l.targets.limit > 0) {
		limit = math.MaxInt
	}
	if l.targets.limit > 0 {
		limit = min(limit, max(int(l.targets.limit), config.Min, 1))
	}
	// A store takes the cache line from every core that reads it, even if the value is the same.
	if l.totalLimit.Load() != int64(limit) {
		l.totalLimit.Store(int64(limit))
	}
	scale := max(l.scaler.scale, config.Floor)
	if l.scale.load() != scale {
		l.scale.store(scale)
	}
	if l.exhausted.Load() != l.targets.exhausted {
		l.exhausted.Store(l.targets.exhausted)
	}
}

// Scale is the share of its rate that a rate limit tied to this Limiter should
// allow: 1 while the service is healthy, and down to Config.Floor under overload
// or while a target is missed. It takes no lock.
func (l *Limiter) Scale() float64 { return l.scale.load() }

// Exhausted reports that a target on latency or errors is missed although the
// limit has been lowered as far as it goes, so that load is not the cause.
// It is the signal to open a circuit breaker. It takes no lock.
func (l *Limiter) Exhausted() bool { return l.exhausted.Load() }

// Restart begins again from a low limit, which doubles while the service stays
// healthy. Call it when a circuit breaker closes. Baselines are kept.
func (l *Limiter) Restart(now time.Duration) {
	l.queues.mu.Lock()
	defer l.queues.mu.Unlock()
	now = l.clampTime(now)
	l.observe(now) // Discards the samples from before the restart.
	for _, r := range l.routes.all {
		r.restart(now)
	}
	l.targets = newTargetController(l.config.Load().Targets)
	l.targets.limit, l.targets.ramping, l.scaler.scale = restartLimit, true, 0
	l.targets.cuts.skipReview = true
	l.publish()
	l.dispatch(now)
}
