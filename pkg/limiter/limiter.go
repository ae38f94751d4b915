package limiter

import (
	"context"
	"sync"
)

// Limiter enforces one limit on the system clock. It is safe for concurrent use.
type Limiter struct {
	clock *Clock

	mu      sync.Mutex
	state   state
	counter counter
	limit   resolvedLimit
}

// New returns a limiter with zero usage.
func New(limit Limit) (*Limiter, error) {
	l := &Limiter{clock: NewClock()}
	l.counter.state = &l.state
	if err := l.SetLimit(limit); err != nil {
		return nil, err
	}
	return l, nil
}

// SetLimit changes the limit and keeps the current usage.
func (l *Limiter) SetLimit(limit Limit) error {
	if err := limit.Validate(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.limit.resolve(&limit)
	return nil
}

// Allow takes one unit if it can be admitted immediately. It ignores the limit's MaxWait.
func (l *Limiter) Allow() bool {
	now := l.clock.Now()
	l.mu.Lock()
	ok := l.counter.allow(now, &l.limit)
	l.mu.Unlock()
	return ok
}

// Take takes cost if it can be admitted within the limit's MaxWait. It does not
// sleep: if the verdict is Delayed, the caller must wait for Result.Wait.
func (l *Limiter) Take(cost Amount) (r Result) {
	now := l.clock.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counter.decide(now, &l.limit, cost, true, &r)
	return r
}

// Wait takes cost and sleeps until it is admitted. If the delay would exceed ctx's
// deadline or a nonzero MaxWait, it immediately returns a [*RefusedError]. If ctx
// is done first, it refunds the charge and returns ctx.Err().
func (l *Limiter) Wait(ctx context.Context, cost Amount) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var r Result
	now := l.clock.Now()
	l.mu.Lock()
	resolved := l.limit.withContextDeadline(ctx)
	l.counter.decide(now, &resolved, cost, true, &r)
	l.mu.Unlock()
	return waitOrRefund(ctx, r, l.Refund)
}

// Refund returns the part of an earlier Take that still counts against the limit.
func (l *Limiter) Refund(receipt Receipt) {
	now := l.clock.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counter.refund(now.Elapsed, &l.limit, receipt)
}
