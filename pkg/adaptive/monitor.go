package adaptive

import "time"

// monitor measures the signals of all the routes of a Limiter.
type monitor struct {
	signals    Signals
	reviewedAt time.Duration
	// successes are those since reviewedAt.
	successes moments
	// shedCount and queueLength are those at reviewedAt.
	shedCount, queueLength int
	// The decayed totals behind signals.
	recentSuccesses moments
	recentFailures  float64
}

// observation is what happened since the previous review.
type observation struct {
	now, elapsed time.Duration
	signals      Signals
	successes    moments
	failureCount float64
	// slowCount is the number of successes above the P99 target.
	slowCount float64
	// concurrency is the average number of requests in flight.
	concurrency float64
	// excess is the number of requests that arrived and were not admitted.
	excess float64
	// binding reports that any request waited or was shed.
	binding bool
	// overloaded reports that a route's own limit, or Max, holds requests back.
	overloaded bool
	// stalled reports that a route's requests do not succeed.
	stalled bool
}

func (m *monitor) isDue(now time.Duration) bool {
	return now-m.reviewedAt >= min(max(reviewLatencies*m.signals.Latency, minReviewInterval), maxReviewInterval)
}

// observe ends a review interval.
func (l *Limiter) observe(now time.Duration) observation {
	m := &l.monitor
	o := observation{
		now: now, elapsed: now - m.reviewedAt,
		failureCount: float64(l.failureCount.Swap(0)),
		excess:       float64(l.queues.shedCount - m.shedCount + l.queues.length - m.queueLength),
		binding:      l.queues.lastBusy > m.reviewedAt,
		overloaded:   l.queues.shedCount > m.shedCount && l.targets.limit == 0,
	}
	inFlight := 0
	for _, r := range l.routes.all {
		if r.isTickDue(now) && (r.totals.inFlight() > 0 || r.limited.Load()) {
			l.tickRoute(now, r)
		}
		inFlight += r.totals.inFlight()
		if r.totals.inFlight() == 0 { // An idle route has no ticks to withdraw it in.
			r.controller.overdue.contribute(&l.siblings.overdue, overdueLoad{})
		}
		o.overloaded = o.overloaded || r.isOverloaded(m.reviewedAt)
		o.stalled = o.stalled || r.controller.state() == stateStalled
	}
	o.successes = m.successes
	o.concurrency = max((o.successes.sum+o.failureCount*m.signals.Latency.Seconds())/max(o.elapsed, minReviewInterval).Seconds(), float64(inFlight)/2)

	weight := decay(o.elapsed, signalMemory)
	m.recentSuccesses = m.recentSuccesses.scale(weight)
	m.recentSuccesses.merge(o.successes)
	m.recentFailures = m.recentFailures*weight + o.failureCount
	m.signals = Signals{}
	if l.latencies != nil {
		tailWeight := clamp(1-o.successes.count/percentileSamples, weight, decay(o.elapsed, percentileMemory))
		o.slowCount = l.latencies.collect(tailWeight, toDuration(l.targets.thresholds[p99Target]))
	}
	if m.recentSuccesses.count > minSignalWeight {
		m.signals.P99, m.signals.Latency = l.latencies.p99(), toDuration(m.recentSuccesses.mean())
	}
	if m.recentFailures > minSignalWeight {
		m.signals.ErrorRate = m.recentFailures / (m.recentFailures + m.recentSuccesses.count)
	}
	if p := l.config.Load().Process; p != nil {
		m.signals.CPU, m.signals.Load = p.CPU(), p.Load()
	}
	o.signals = m.signals
	m.reviewedAt, m.successes, m.shedCount, m.queueLength = now, moments{}, l.queues.shedCount, l.queues.length
	return o
}
