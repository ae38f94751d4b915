package limiter

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

type standaloneLimiter interface {
	Allow() bool
	Take(Amount) Result
	Wait(context.Context, Amount) error
	Refund(Receipt)
	SetLimit(Limit) error
}

type singleKeyLimiter struct{ *Keyed }

func (k singleKeyLimiter) Allow() bool             { return k.Keyed.Allow("alice") }
func (k singleKeyLimiter) Take(cost Amount) Result { return k.Keyed.Take("alice", cost) }
func (k singleKeyLimiter) Wait(ctx context.Context, cost Amount) error {
	return k.Keyed.Wait(ctx, "alice", cost)
}
func (k singleKeyLimiter) Refund(r Receipt) { k.Keyed.Refund("alice", r) }

// forEachLimiter runs test in virtual time on both limiter types and every
// algorithm, at one unit per second.
func forEachLimiter(t *testing.T, test func(*testing.T, standaloneLimiter, Limit)) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		limit := Limit{Algorithm: a, Rate: One}
		for _, build := range []func() (standaloneLimiter, error){
			func() (standaloneLimiter, error) { return New(limit) },
			func() (standaloneLimiter, error) { k, err := NewKeyed(limit, 0); return singleKeyLimiter{k}, err },
		} {
			synctest.Test(t, func(t *testing.T) {
				l, err := build()
				assert.Equal(t, "error", err, nil)
				test(t, l, limit)
			})
		}
	})
}

func TestAllowNeverWaits(t *testing.T) {
	forEachLimiter(t, func(t *testing.T, l standaloneLimiter, limit Limit) {
		limit.MaxWait = time.Hour
		assert.Equal(t, "error", l.SetLimit(limit), nil)
		assert.Equal(t, "first", l.Allow(), true)
		assert.Equal(t, "second", l.Allow(), false)
		r := l.Take(One)
		assert.Equal(t, "verdict", r.Verdict, Delayed)
		l.Refund(r.Receipt)
		time.Sleep(r.Wait)
		assert.Equal(t, "after the wait", l.Allow(), true)
		time.Sleep(time.Hour)
		assert.Equal(t, "error", l.SetLimit(Limit{Algorithm: limit.Algorithm}), nil)
		assert.Equal(t, "at a rate of zero", l.Allow(), false)
	})
}

func TestCancelledWaitIsRefunded(t *testing.T) {
	forEachLimiter(t, func(t *testing.T, l standaloneLimiter, _ Limit) {
		start := time.Now()
		assert.Equal(t, "first", l.Wait(t.Context(), One), nil)
		departure := l.Take(One).Retry

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(departure/2, cancel)
		assert.Equal(t, "cancelled", l.Wait(ctx, One), context.Canceled)
		assert.Equal(t, "already cancelled", l.Wait(ctx, One), context.Canceled)

		assert.Equal(t, "next", l.Wait(t.Context(), One), nil)
		assert.Equal(t, "left after", time.Since(start), departure)
	})
}

func TestWaitFailsFastWhenLimitCannotBeMet(t *testing.T) {
	forEachLimiter(t, func(t *testing.T, l standaloneLimiter, limit Limit) {
		start := time.Now()
		refused := func(ctx context.Context, cost Amount, expected Verdict) {
			t.Helper()
			err, ok := errors.AsType[*RefusedError](l.Wait(ctx, cost))
			if !ok || err.Verdict != expected || time.Since(start) != 0 {
				t.Fatalf("got %v after %v, expected %v at once", err, time.Since(start), expected)
			}
		}
		l.Allow()
		refused(t.Context(), 2*One, TooLarge)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		refused(ctx, One, Exhausted)
		limit.MaxWait = time.Second / 2
		assert.Equal(t, "error", l.SetLimit(limit), nil)
		refused(t.Context(), One, Exhausted)
	})
}

func TestInvalidLimitErrorsNameTheField(t *testing.T) {
	for expected, limit := range map[string]Limit{
		"unknown Algorithm(99)":  {Algorithm: 99},
		"unknown Calendar(9)":    {Calendar: 9},
		"Rate is -0.5":           {Rate: -One / 2},
		"Burst is":               {Burst: MaxAmount + 1},
		"Period is -1s":          {Period: -time.Second},
		"MaxWait is":             {MaxWait: infiniteWait},
		"Burst has no effect":    {Algorithm: SlidingLog, Burst: One},
		"not both":               {Calendar: Day, Period: day},
		"Location has no effect": {Location: time.UTC},
	} {
		_, single := New(limit)
		_, keyed := NewKeyed(limit, 0)
		for _, err := range []error{single, keyed} {
			if err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("got %v, expected %q", err, expected)
			}
		}
		newFixture(t, limit).take(One) // a table clamps an invalid limit and must not panic
	}
	if _, err := NewKeyed(Limit{}, 256); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("a budget of 256 bytes: %v", err)
	}
}

func TestStoredAlgorithmValuesDoNotChange(t *testing.T) {
	for value, name := range []string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_window", "sliding_log"} {
		assert.Equal(t, "name", Algorithm(value).String(), name)
	}
}

func TestUnits(t *testing.T) {
	for units, expected := range map[float64]string{
		0: "0", 100: "100", 0.1: "0.1", -2.5: "-2.5", 0.000001: "0.000001", 0.0000004: "0", 1.9999999: "2",
		999_999_999_999: "999999999999", math.Inf(1): "1000000000000", math.NaN(): "0",
	} {
		assert.Equal(t, "amount", Units(units).String(), expected)
	}
}

func TestKeyedCountersAreIndependent(t *testing.T) {
	l, err := NewKeyed(onePerHour, 0)
	assert.Equal(t, "error", err, nil)
	assert.Equal(t, "first", [3]bool{l.Allow("alice"), l.Allow("alice"), l.Allow("")}, [3]bool{true, false, true})
	assert.Equal(t, "keys", l.Stats().Keys, 2)
	l.Reset("alice")
	assert.Equal(t, "after a reset", [2]bool{l.Allow("alice"), l.Allow("")}, [2]bool{true, false})
}

func TestARateWithoutItsUnitIsAnError(t *testing.T) {
	if _, err := NewKeyed(Limit{Algorithm: SlidingLog, Rate: 5, Period: time.Minute}, 0); err == nil || !strings.Contains(err.Error(), "5 * limiter.One") {
		t.Errorf("got %v", err)
	}
}
