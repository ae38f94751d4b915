package adaptive

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

const (
	// A measurement lasts minDownstreamWindow and two latencies at least. It is extended to
	// minDownstreamSamples responses, for up to maxDownstreamWindowFactor times as long.
	minDownstreamWindow       = 400 * time.Millisecond
	minDownstreamSamples      = 40
	maxDownstreamWindowFactor = 10
	// A limit starts if minRejectedShare of a measurement's responses were rejections, and minRejectionCount at least.
	minRejectedShare  = 0.12
	minRejectionCount = 8

	// rejectionStep is what one rejection takes from the limit, in requests.
	rejectionStep = 0.25
	// The limit is stable when the share of rejections is rejectionTarget ÷ √limit, and at least
	// minRejectionTarget. A smaller limit tolerates more, so replicas move toward equal limits.
	rejectionTarget    = 0.05
	minRejectionTarget = 0.005
	// maxSuccessStep is the most that one success adds to the limit, in requests.
	maxSuccessStep = 0.5

	// A limit is removed when goodput has stayed under minGoodputShare of what it was without one,
	// by maxDeficitTime of that goodput, or by minDeficit requests if that is more.
	minGoodputShare = 0.85
	maxDeficitTime  = 100 * time.Millisecond
	minDeficit      = 12
	// It is also removed after maxIneffectiveWindows in a row. It has proved itself after confirmingWindows effective ones.
	maxIneffectiveWindows = 2
	confirmingWindows     = 5
	// After a limit that did not reduce rejections, the next measurement waits for a multiple of a
	// backoff on the wall clock, where replicas meet. The backoff doubles from minDownstreamBackoff.
	minDownstreamBackoff = 4 * time.Second
	maxDownstreamBackoff = 64 * time.Second
	// downstreamIdleTime is how long a limit that holds nothing back is kept, or two latencies if that is longer.
	downstreamIdleTime = 5 * time.Second
)

// downstreamLimit is a route's concurrency limit for a downstream service that rejects its calls.
// It is separate from the controller's limit, which acts on latency and cannot see a fast rejection.
// A request needs room under both.
//
// The first rejection starts a measurement of goodput and of the share of rejections. If that share
// is high, a limit starts, which each rejection lowers and each success raises. The limit is kept only
// while it halves that share and goodput is about as high as it was. If the downstream fails whatever
// the load, neither holds, so the limit is removed, and tried again after an exponential backoff. Every limit
// also ends at a multiple of maxDownstreamBackoff on the wall clock, to measure goodput again.
type downstreamLimit struct {
	// isActive sends requests through the Limiter's lock, which guards the other fields.
	isActive atomic.Bool
	// inFlight counts the requests that were admitted while isActive.
	inFlight int
	// backoff is 0 unless the last limit had no effect. No measurement starts before resumeAt.
	backoff, resumeAt time.Duration

	window downstreamWindow
	// downstreamEpisode is the zero value while there is no limit.
	downstreamEpisode
}

// downstreamWindow counts the responses of one measurement.
type downstreamWindow struct {
	start                        time.Duration
	successCount, rejectionCount float64
	// successTime and totalTime are sums of latencies.
	successTime, totalTime time.Duration
}

// downstreamEpisode is the state of one limit.
type downstreamEpisode struct {
	limit             float64
	startedAt, endsAt time.Duration
	// These were measured without a limit. Goodput is in successes a second.
	unlimitedGoodput, unlimitedRejectedShare float64
	// deficit is the cumulative sum of the successes that the limit has cost, as of updatedAt.
	deficit   float64
	updatedAt time.Duration
	// heldBackAt is when the limit last held a request back, and isHoldingBack that nothing has finished since.
	heldBackAt    time.Duration
	isHoldingBack bool
	// successStreak counts the successes since the last rejection.
	successStreak float64
	// A window in which the limit held requests back is effective if it had under half of unlimitedRejectedShare.
	effectiveCount, ineffectiveStreak int
}

func (w *downstreamWindow) getLatency() time.Duration {
	return time.Duration(float64(w.successTime) / max(w.successCount, 1))
}

func (w *downstreamWindow) getRejectedShare() float64 {
	return w.rejectionCount / max(w.successCount+w.rejectionCount, 1)
}

func (w *downstreamWindow) isComplete(now time.Duration, minSampleCount float64) bool {
	duration := max(minDownstreamWindow, 2*w.getLatency())
	if w.successCount+w.rejectionCount < minSampleCount {
		duration *= maxDownstreamWindowFactor
	}
	return now-w.start >= duration
}

// hasRoom reports whether a request may start. The caller must have one that is ready to.
func (d *downstreamLimit) hasRoom(now time.Duration) bool {
	if d.limit == 0 || float64(d.inFlight+1) <= d.limit {
		return true
	}
	d.heldBackAt, d.isHoldingBack = now, true
	return false
}

// isBinding reports whether the limit has held a request back in the current or the previous measurement window.
func (d *downstreamLimit) isBinding() bool {
	return d.limit != 0 && d.heldBackAt != 0 && d.window.start-d.heldBackAt < minDownstreamWindow
}

// admit takes a slot, and returns the ticket's downstreamSlot.
func (d *downstreamLimit) admit() (slot int32) {
	if !d.isActive.Load() {
		return 0
	}
	d.inFlight++
	return int32(d.inFlight)
}

// finish takes the outcome of a request that held a slot, or that was rejected downstream.
func (d *downstreamLimit) finish(now time.Duration, t *ticket, outcome Outcome) {
	if t.downstreamSlot != 0 {
		d.accrueDeficit(now)
		d.inFlight, d.isHoldingBack = d.inFlight-1, false
	}
	isRejection := outcome.isDownstreamOverload()
	if !d.isActive.Load() {
		if isRejection && now >= d.resumeAt {
			d.window = downstreamWindow{start: now}
			d.isActive.Store(true)
		}
		return
	}
	latency := max(now-t.start, 0)
	d.window.totalTime += latency
	switch {
	case isRejection:
		d.window.rejectionCount++
		// A request that the limit would no longer admit says nothing about the limit.
		if t.downstreamSlot != 0 && float64(t.downstreamSlot) <= d.limit {
			d.limit, d.successStreak = max(d.limit-rejectionStep, 1), 0
		}
	case outcome == Success:
		d.window.successCount++
		d.window.successTime += latency
		d.deficit = max(d.deficit-1, 0)
		if d.limit != 0 && d.heldBackAt >= t.start {
			d.raiseLimit()
		}
	}
}

// raiseLimit follows a success. The step grows exponentially until the next rejection, to find new capacity quickly.
func (d *downstreamLimit) raiseLimit() {
	target := max(rejectionTarget/math.Sqrt(d.limit), minRejectionTarget)
	d.successStreak++
	d.limit += min(rejectionStep*target*math.Exp(d.successStreak/max(1/target, d.limit)), maxSuccessStep)
}

// advance does what has become due. Call it only while isActive.
func (d *downstreamLimit) advance(now time.Duration, wallClock func() time.Duration) {
	switch w := d.window; {
	case d.limit != 0:
		d.reviewLimit(now, wallClock)
	case !w.isComplete(now, minDownstreamSamples):
	case w.successCount > 0 && w.rejectionCount >= minRejectionCount && w.getRejectedShare() >= minRejectedShare:
		d.startLimit(now, wallClock)
	default:
		d.isActive.Store(w.rejectionCount > 0)
		d.window = downstreamWindow{start: now}
	}
}

func (d *downstreamLimit) startLimit(now time.Duration, wallClock func() time.Duration) {
	w := d.window
	d.window = downstreamWindow{start: now}
	seconds := (now - w.start).Seconds()
	d.downstreamEpisode = downstreamEpisode{
		limit: max(w.totalTime.Seconds()/seconds, 1), endsAt: now + getTimeToBoundary(wallClock(), maxDownstreamBackoff), startedAt: now, updatedAt: now,
		unlimitedGoodput: w.successCount / seconds, unlimitedRejectedShare: w.getRejectedShare(),
	}
}

// accrueDeficit adds the successes that were expected since updatedAt. Each success subtracts one.
func (d *downstreamLimit) accrueDeficit(now time.Duration) {
	if d.isHoldingBack {
		d.deficit += minGoodputShare * d.unlimitedGoodput * (now - d.updatedAt).Seconds()
	}
	d.updatedAt = now
}

// reviewLimit removes a limit that costs goodput, does not reduce rejections, is not needed or has reached endsAt.
func (d *downstreamLimit) reviewLimit(now time.Duration, wallClock func() time.Duration) {
	d.accrueDeficit(now)
	isIdle := now-max(d.heldBackAt, d.startedAt) > max(downstreamIdleTime, 2*d.window.getLatency())
	if w := d.window; w.isComplete(now, minRejectionCount/d.unlimitedRejectedShare) {
		d.window = downstreamWindow{start: now}
		switch {
		case d.heldBackAt < w.start:
		case w.getRejectedShare() < d.unlimitedRejectedShare/2:
			d.effectiveCount, d.ineffectiveStreak = d.effectiveCount+1, 0
		default:
			d.ineffectiveStreak++
		}
	}
	// Requests may finish together, so the deficit can grow by the limit between two successes.
	hasFailed := d.ineffectiveStreak >= maxIneffectiveWindows || d.deficit > max(minDeficit, d.unlimitedGoodput*maxDeficitTime.Seconds())+d.limit
	switch {
	case !hasFailed && !isIdle && now < d.endsAt:
		return
	case d.effectiveCount >= confirmingWindows:
		d.backoff = 0 // The load or the capacity has changed, so it is measured again at once.
	case hasFailed:
		if now-d.resumeAt > maxDownstreamBackoff {
			d.backoff = 0
		}
		d.backoff = min(max(2*d.backoff, minDownstreamBackoff), maxDownstreamBackoff)
		d.resumeAt = now + d.backoff/2 + getTimeToBoundary(wallClock()+d.backoff/2, d.backoff)
		d.isActive.Store(false)
	}
	d.downstreamEpisode, d.window = downstreamEpisode{}, downstreamWindow{start: now}
}

// finishDownstream passes an outcome to the downstreamLimit of its route.
func (l *Limiter) finishDownstream(now time.Duration, t *ticket, outcome Outcome) {
	l.queues.mu.Lock()
	defer l.queues.mu.Unlock()
	now = l.clampTime(now)
	t.route.controller.downstream.finish(now, t, outcome)
	l.advance(now, t.route)
}

// isLimitedByDownstream is false for an idle route, which may still have a limit because only a request ends one.
func (r *route) isLimitedByDownstream() bool {
	d := &r.controller.downstream
	return d.isBinding() && r.limiter.now-d.heldBackAt < downstreamIdleTime
}

// describeDownstreamLimits replaces the routes' account if a downstreamLimit holds requests back.
func (s *Status) describeDownstreamLimits(all []*route) {
	var routes []*route
	limit := 0
	for _, r := range all {
		if r.isLimitedByDownstream() {
			routes, limit = append(routes, r), limit+int(r.controller.downstream.limit)
		}
	}
	if len(routes) == 0 {
		return
	}
	s.State, s.Signal, s.Limit = stateLimiting.String(), "downstream", limit
	s.Why = fmt.Sprintf("A downstream service is rejecting calls, so %s.", listRoutes(routes, func(r *route) string {
		return fmt.Sprintf("%s is held to %d at once", r.name, int(r.controller.downstream.limit))
	}))
}
