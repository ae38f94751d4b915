package limiter

import (
	"context"
	"fmt"
	"time"

	"github.com/spillway-go/spillway/internal/pause"
)

// RefusedError is returned by Wait when the cost cannot be admitted in time.
type RefusedError struct{ Result }

// Error returns the reason for the refusal.
func (e *RefusedError) Error() string {
	switch e.Verdict {
	case TooLarge:
		return "limiter: the cost exceeds the limit's capacity"
	case ZeroRate:
		return "limiter: the rate is zero"
	}
	return fmt.Sprintf("limiter: the required wait exceeds the maximum by %v", e.Retry)
}

// withContextDeadline returns t with the largest maxWait that both t and ctx allow.
func (t resolvedLimit) withContextDeadline(ctx context.Context) resolvedLimit {
	if t.maxWait == 0 {
		t.maxWait = maxDuration
	}
	if deadline, ok := ctx.Deadline(); ok {
		// A wait that ends exactly at the deadline would race with it.
		t.maxWait = min(t.maxWait, max(time.Until(deadline)-1, 0))
	}
	return t
}

// waitOrRefund sleeps for r.Wait, and refunds r if ctx is done first.
func waitOrRefund(ctx context.Context, r Result, refund func(Receipt)) error {
	if !r.OK() {
		return &RefusedError{r}
	}
	if r.Wait != 0 && !pause.For(ctx, r.Wait) {
		refund(r.Receipt)
		return ctx.Err()
	}
	return nil
}
