package breaker

import (
	"context"
	"errors"
	"time"
)

// ErrOpen is the error of a call that the breaker rejected.
var ErrOpen = errors.New("circuit breaker is open")

// Fallback returns a replacement result for a call that failed with cause. ok is
// false if it has none.
type Fallback[T any] func(ctx context.Context, cause error) (value T, ok bool)

// Static returns a Fallback that always returns value.
func Static[T any](value T) Fallback[T] {
	return func(context.Context, error) (T, bool) { return value, true }
}

// Do executes call through the breaker. If the call is rejected or fails, Do
// returns the result of the first fallback that has one, or else the error.
func Do[T any](ctx context.Context, b *Breaker, call func(context.Context) (T, error), fallbacks ...Fallback[T]) (T, error) {
	value, err := executeCall(ctx, b, call)
	if err == nil {
		return value, nil
	}
	for _, fallback := range fallbacks {
		if fallbackValue, ok := fallback(ctx, err); ok {
			return fallbackValue, nil
		}
	}
	return value, err
}

func executeCall[T any](ctx context.Context, b *Breaker, call func(context.Context) (T, error)) (value T, err error) {
	ticket, _, ok := b.Allow(Caller{})
	if !ok {
		return value, ErrOpen
	}
	result, start := Failure, time.Now() // result remains Failure if call panics.
	defer func() { ticket.Done(result, time.Since(start)) }()
	value, err = call(ctx)
	if err == nil {
		result = Success
	} else if errors.Is(ctx.Err(), context.Canceled) {
		result = Cancelled
	}
	return value, err
}
