package adaptive

import (
	"context"
	"sync/atomic"
	"time"
)

// Permit is a request's slot in a Limiter, or in a queue. Do not copy one
// after its first use. The zero Permit, which a shed request gets, does nothing.
type Permit struct {
	ticket
	waiter *waiter
	ended  uint32 // atomic; a plain integer, so that a Permit can be returned by value
	// The size is a multiple of 16 bytes, since copies in overlapping parts stall the CPU.
	_ [12]byte
}

// ticket is what the Limiter must know of a request when it ends.
type ticket struct {
	route *route
	// deadline is 0 if the request has none.
	start, deadline time.Duration
	// limit is the route's limit at admission, if the request is a sample of a round.
	limit  float32
	cohort uint32

	// downstreamSlot is 0, or the count in flight under the route's downstreamLimit with this request.
	downstreamSlot int32

	priority Priority
	stripe   uint8
	counted  bool // in Limiter.inFlight
}

// Wait blocks until a queued request is admitted or shed, or ctx ends. Call it
// exactly when the verdict was Queued, and before Done or Detach.
func (p *Permit) Wait(ctx context.Context) Verdict {
	w := p.waiter
	if w == nil {
		return Verdict{}
	}
	w.queue.group.wait(ctx, w)
	return p.takeResult()
}

// takeResult returns the verdict of a waiter that has left its queue.
func (p *Permit) takeResult() Verdict {
	w := p.waiter
	verdict := w.verdict
	p.ticket, p.waiter = w.ticket, nil
	w.queue.group.waiterPool.Put(w)
	return verdict
}

// Done ends the request. Only the first call to Done or Detach counts, and they
// may race with each other.
func (p *Permit) Done(now time.Duration, outcome Outcome) {
	if p.route != nil && atomic.CompareAndSwapUint32(&p.ended, 0, 1) {
		p.end(now, outcome)
	}
}

func (p *Permit) end(now time.Duration, outcome Outcome) {
	r := p.route
	if p.deadline != 0 {
		r.controller.latencyFloor.finish(now, &p.ticket, outcome)
	}
	r.limiter.finish(now, &p.ticket, outcome.forController())
	if outcome.isDownstreamOverload() || p.downstreamSlot != 0 || r.controller.downstream.isActive.Load() {
		r.limiter.finishDownstream(now, &p.ticket, outcome)
	}
}

// Detach gives up the request's slot while it goes on, and takes no sample from
// it. Use it for a stream, a slow upload or a hijacked connection.
func (p *Permit) Detach(now time.Duration) { p.Done(now, Ignored) }

// Acquire is Admit and Wait in one call, on the Limiter's own clock and behind
// the CPU gate of Config.Process if there is one. Call done with the outcome.
// The error is a *ShedError, or that of ctx.
//
// Use either Acquire or the methods that take now, or give those [Limiter.Now].
func (l *Limiter) Acquire(ctx context.Context, req Request) (done func(Outcome), err error) {
	if deadline, ok := ctx.Deadline(); ok && req.Deadline == 0 {
		req.Deadline = deadline.Sub(l.createdAt)
	}
	await := func(permit Permit, verdict Verdict) (*Permit, error) {
		if verdict.Queued {
			verdict = permit.Wait(ctx)
		}
		switch {
		case !verdict.Shed() || req.Shadow:
			return &permit, nil
		case verdict.Reason == Cancelled:
			return nil, ctx.Err()
		}
		return nil, &ShedError{verdict.Reason, verdict.RetryAfter}
	}
	if p := l.config.Load().Process; p != nil {
		// Limiters that share a Process do not share a clock.
		now, gated := p.Now(), req
		if req.Deadline != 0 {
			gated.Deadline += now - l.Now()
		}
		if _, err := await(p.Admit(now, &gated)); err != nil {
			return nil, err
		}
	}
	permit, err := await(l.Admit(l.Now(), &req))
	if err != nil {
		return nil, err
	}
	return func(outcome Outcome) { permit.Done(l.Now(), outcome) }, nil
}

// Now reads the clock that Acquire uses.
func (l *Limiter) Now() time.Duration { return time.Since(l.createdAt) }
