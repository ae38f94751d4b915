package adaptive

import (
	"math"
	"time"
)

// A class is a priority, then a tenant's tier. Class 0 is served first.
const classCount = priorityCount * tierCount

// queue holds the requests that wait for one route, or for the CPU.
//
// Like CoDel, it tells a burst from an overload by how long the queue stands. A
// class absorbs everything until a request has waited for burstTimeout. It then
// sheds, and allows only overloadTimeout, until it has little left to shed.
type queue struct {
	group *queueGroup
	queuePolicy
	// route is nil for the CPU gate.
	route *route

	classes [classCount]classQueue
	// dropStates has one for each priority's fair tier, and one for its other
	// two, since a tenant can move between those at any time.
	dropStates [priorityCount][2]dropState
	length     int
	// excess is the arrivals minus the admissions, since the owner last reset it.
	excess int
	// dropCount is the number of requests that were shed or cancelled, likewise.
	dropCount int
	// peakLength decays toward length over burstTimeout.
	peakLength float64
	// served and seconds give the recent throughput.
	served, seconds float64
	updatedAt       time.Duration
	// lastBusy is when a request last waited or was shed.
	lastBusy time.Duration
	// lastStart orders the queues of a group, in round robin.
	lastStart time.Duration
}

// queuePolicy is set by the queue's owner.
type queuePolicy struct {
	burstTimeout, overloadTimeout time.Duration
	// saturatedSince is when the wait became known to be for lack of capacity. Timeouts count from then.
	saturatedSince time.Duration
	// transient extends the timeout, because the cause of the wait may pass.
	transient bool
	// skipsBurstTimeout begins shedding without waiting for burstTimeout.
	skipsBurstTimeout bool
	// fifo serves in order of arrival until the queue sheds.
	fifo bool
	// isClosedLoop reports callers that each wait for their response. Their queue cannot grow, and its oldest would starve.
	isClosedLoop bool
	// early makes a shedding class accept only what it will serve, in order,
	// because it costs CPU to hold a request and then shed it.
	early bool
}

type dropState struct {
	shedding bool
	// served, shed and cancelled count from since.
	since                   time.Duration
	served, shed, cancelled int
}

// classQueue is a doubly linked list.
type classQueue struct {
	oldest, newest *waiter
	length         int
	// byUserCohort is nil until the first insertion.
	byUserCohort *userCohortIndex
}

// setPolicy also ends shedding if the capacity is no longer known to be reached.
func (q *queue) setPolicy(policy queuePolicy) {
	if policy.saturatedSince > q.saturatedSince {
		for class := range classCount {
			q.dropState(class).shedding = false
		}
	}
	q.queuePolicy = policy
}

func (q *queue) dropState(class int) *dropState {
	return &q.dropStates[class/tierCount][min(class%tierCount, excessTier)]
}

// enqueue queues a request that is expected to take latency once started, or sheds it.
func (q *queue) enqueue(now time.Duration, req *Request, latency time.Duration) (Permit, Verdict) {
	g := q.group
	q.lastBusy, g.lastBusy = now, now
	q.excess++
	if req.Deadline != 0 && req.Deadline-latency <= now {
		return Permit{}, q.reject(Deadline)
	}
	class := g.classify(req.Priority, req.Tenant)
	if q.dropState(class).shedding && q.isFullFor(class, req) || g.length >= g.capacity && !g.evict(class) {
		q.dropState(class).shed++
		return Permit{}, q.reject(g.reason)
	}

	w := g.newWaiter()
	w.queue, w.request, w.since, w.class = q, *req, now, class
	if req.Deadline != 0 {
		w.latestStart = req.Deadline - latency
	}
	q.classes[class].insert(w, q.classes[class].newest, nil)
	g.changeLength(q, 1)
	return Permit{waiter: w}, Verdict{Queued: true}
}

// isFullFor reports whether more requests are waiting ahead of req, which is in class, than can start within overloadTimeout.
func (q *queue) isFullFor(class int, req *Request) bool {
	aheadCount := q.classes[class].byUserCohort.countThrough(req)
	for i := range class {
		aheadCount += q.classes[i].length
	}
	capacity := q.throughput() * q.overloadTimeout.Seconds()
	if q.early {
		capacity /= 2
	}
	return float64(aheadCount) > minSheddingLength+capacity
}

func (q *queue) throughput() float64 { return q.served / max(q.seconds, timerInterval.Seconds()) }

func (q *queue) isDraining() bool {
	return float64(q.length) < drainingRatio*q.peakLength-math.Sqrt(q.peakLength)
}

// isShedding reports whether any class sheds.
func (q *queue) isShedding() bool {
	for class := range classCount {
		if q.dropState(class).shedding {
			return true
		}
	}
	return false
}

func (q *queue) reject(reason Reason) Verdict {
	q.group.shedCount++
	if reason == Concurrency && q.route != nil && q.route.controller.downstream.isBinding() {
		reason = Downstream
	}
	q.dropCount++
	return Verdict{Reason: reason, RetryAfter: max(minRetryAfter, q.burstTimeout)}
}

// next returns the request that should start next, or nil.
func (q *queue) next(now time.Duration) *waiter {
	for class := 0; q.length > 0; {
		list := &q.classes[class]
		if list.length == 0 {
			class++
			continue
		}
		w := list.oldest
		if isFIFO := q.isFIFO(now, w); !isFIFO || q.dropState(class).shedding {
			w = list.byUserCohort.findFirst(isFIFO)
		}
		currentClass := q.group.classify(w.request.Priority, w.request.Tenant)
		switch {
		case w.isPastDeadline(now):
			q.remove(w, q.reject(Deadline))
		case currentClass > class: // Its tenant has been found to flood since it arrived.
			list.remove(w)
			w.class = currentClass
			q.classes[currentClass].insert(w, nil, q.classes[currentClass].oldest)
		default:
			return w
		}
	}
	return nil
}

// isFIFO reports whether oldest goes before the newest request of its class. In
// an overload the newest goes first, because its client is still waiting.
func (q *queue) isFIFO(now time.Duration, oldest *waiter) bool {
	wait := now - oldest.since
	switch {
	case q.dropState(oldest.class).shedding:
		return q.early && wait <= q.overloadTimeout
	case oldest.isPastDeadline(now + q.overloadTimeout): // Each request would start with no time to spare.
		return false
	case q.fifo, q.isDraining(), q.isClosedLoop && q.served >= minClosedLoopCount:
		return true
	case wait > q.burstTimeout: // In a longer queue, every request would start as its client leaves.
		return oldest.request.Priority >= Critical && float64(q.length) < q.throughput()*q.burstTimeout.Seconds()
	}
	return wait <= q.overloadTimeout
}

// recordServed counts a request that starts, whether or not it waited.
func (q *queue) recordServed() {
	q.served++
	q.group.tenants.served++
}

// start releases w with t.
func (q *queue) start(w *waiter, t ticket) {
	q.dropState(w.class).served++
	q.excess--
	q.recordServed()
	w.ticket = t
	q.remove(w, Verdict{})
}

// shed releases w, and makes its class shed.
func (q *queue) shed(w *waiter) {
	state := q.dropState(w.class)
	state.shedding = true
	state.shed++
	q.remove(w, q.reject(q.group.reason))
}

// cancel removes w because its caller has left. The clients' timeout is evidently shorter than the
// queue's once many have left, or once they leave during the extra wait of a high priority.
func (q *queue) cancel(w *waiter) {
	state := q.dropState(w.class)
	state.shed++
	state.cancelled++
	state.shedding = state.shedding || state.cancelled > max(int(cancelledShare*float64(q.length)), state.served, absorbableShedRatio) ||
		state.cancelled >= sustainedDropCount && q.isPastTimeout(q.updatedAt, w.since, Normal)
	q.remove(w, q.reject(Cancelled))
}

func (q *queue) remove(w *waiter, verdict Verdict) {
	q.classes[w.class].remove(w)
	q.group.changeLength(q, -1)
	if verdict.Shed() {
		q.peakLength-- // Only service drains a queue.
	}
	q.group.release(w, verdict)
}

// expire sheds the requests that have waited too long.
func (q *queue) expire(now time.Duration) {
	weight := decay(now-q.updatedAt, q.burstTimeout)
	q.served, q.seconds = q.served*weight, (q.seconds+min(now-q.updatedAt, q.burstTimeout).Seconds())*weight
	q.peakLength = float64(q.length) + max(q.peakLength-float64(q.length), 0)*weight
	q.updatedAt = now
	if q.length > 0 {
		q.lastBusy, q.group.lastBusy = now, now
	}
	for class := range q.classes {
		q.dropState(class).review(now, q.burstTimeout)
		for list := &q.classes[class]; list.length > 0; {
			w := list.oldest
			if q.hasTimedOut(now, w) {
				q.shed(w)
			} else if w.isPastDeadline(now) {
				q.remove(w, q.reject(Deadline))
			} else {
				break
			}
		}
	}
}

// review ends shedding once the class could absorb what it sheds.
func (s *dropState) review(now, interval time.Duration) {
	age := now - s.since
	if age > interval && (s.served+s.shed >= absorbableShedRatio || age > transientTimeoutFactor*interval) {
		*s = dropState{shedding: s.shedding && s.shed*absorbableShedRatio > s.served, since: now}
	}
}

func (q *queue) hasTimedOut(now time.Duration, w *waiter) bool {
	if q.dropState(w.class).shedding {
		return now-w.since > q.overloadTimeout
	}
	return q.skipsBurstTimeout && w.request.Priority <= Normal && now-w.since > 2*q.overloadTimeout ||
		q.isPastTimeout(now, w.since, w.request.Priority)
}

// isPastTimeout reports that a request that has waited since a time shows an overload, and not a burst.
func (q *queue) isPastTimeout(now, since time.Duration, priority Priority) bool {
	timeout := q.burstTimeout * time.Duration(1+min(max(priority, Normal), Critical))
	// Chance alone makes a queue this short in a service that is busy but keeps up.
	isShort := float64(q.group.length) < significance*math.Sqrt(float64(len(q.group.nonEmpty))*q.throughput()*q.burstTimeout.Seconds())
	switch {
	case isShort && q.early:
		timeout += q.burstTimeout
	case q.transient || isShort || q.isDraining():
		timeout += (transientTimeoutFactor - 1) * q.burstTimeout
	}
	return now-timeout > max(since, q.saturatedSince) || now-since > maxTimeoutFactor*q.burstTimeout
}

func (l *classQueue) insert(w, older, newer *waiter) {
	if l.byUserCohort == nil {
		l.byUserCohort = new(userCohortIndex)
	}
	l.byUserCohort.insert(w, older == nil)
	l.link(older, w)
	l.link(w, newer)
	l.length++
}

func (l *classQueue) remove(w *waiter) {
	l.byUserCohort.remove(w)
	l.link(w.older, w.newer)
	w.older, w.newer = nil, nil
	l.length--
}

// link makes two waiters adjacent. Nil stands for an end of the list.
func (l *classQueue) link(older, newer *waiter) {
	if older == nil {
		l.oldest = newer
	} else {
		older.newer = newer
	}
	if newer == nil {
		l.newest = older
	} else {
		newer.older = older
	}
}
