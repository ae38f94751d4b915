package limiter

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

func TestFractionalRateAdmitsAtExactTime(t *testing.T) {
	c := newFixture(t, Limit{Rate: Units(0.1)})
	c.assertTake(One, Allowed)
	c.advanceTime(9900 * time.Millisecond)
	assert.Equal(t, "retry", c.assertTake(One, Exhausted).Retry, 100*time.Millisecond)
	c.advanceTime(100 * time.Millisecond)
	c.assertTake(One, Allowed)
}

func TestRemainingCountsTheRefill(t *testing.T) {
	c := newFixture(t, Limit{Rate: 10 * One, Period: 30 * time.Second})
	for _, expected := range []int64{9, 8, 7, 7, 6, 5, 5} {
		assert.Equal(t, "remaining", c.assertTake(One, Allowed).Remaining.Whole(), expected)
		c.advanceTime(time.Second)
	}
}

func TestALeakyBucketPacesABurst(t *testing.T) {
	c := newFixture(t, Limit{Algorithm: LeakyBucket, Rate: 10 * One, MaxWait: time.Second})
	c.assertTake(One, Allowed)
	for departure := range 10 {
		r := c.assertTake(One, Delayed)
		assert.Equal(t, "wait", r.Wait, time.Duration(departure+1)*100*time.Millisecond)
		assert.Equal(t, "remaining", r.Remaining.Whole(), int64(9-departure))
	}
	assert.Equal(t, "retry", c.assertTake(One, Exhausted).Retry, 100*time.Millisecond)
}

func TestASlidingWindowWeighsThePreviousOne(t *testing.T) {
	c := newFixture(t, Limit{Algorithm: SlidingWindow, Rate: 100 * One, Period: time.Minute})
	c.assertTake(80*One, Allowed)
	c.advanceTime(75 * time.Second)
	assert.Equal(t, "used", c.assertTake(30*One, Allowed).Used, 90*One)
}

func TestACostThatCanNeverFitHasNoRetry(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		c := newFixture(t, Limit{Algorithm: a, Rate: 20 * One, MaxWait: time.Hour})
		assert.Equal(t, "result", c.take(200*One), Result{Verdict: TooLarge, Remaining: 20 * One, Reset: c.peek(0).Reset})
		assert.Equal(t, "keys", c.table.Stats().Keys, 0)
		c.assertTake(20*One, Allowed)
	})
}

func TestARateOfZeroRefusesEverythingAndKeepsWhatWasUsed(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		c := newFixture(t, Limit{Algorithm: a, Rate: One, Burst: One, Period: time.Hour})
		c.assertTake(One, Allowed)
		c.limit.Rate = 0
		assert.Equal(t, "retry", c.assertTake(One, ZeroRate).Retry, 0)
		c.assertTake(0, ZeroRate)
		assert.Equal(t, "verdict", c.adjust(One).Verdict, ZeroRate)
		c.limit.Rate = One
		c.assertTake(One, Exhausted)
	})
}

func TestPeekDoesNotChargeAndResetClearsUsage(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		c := newFixture(t, Limit{Algorithm: a, Rate: One, Period: time.Hour})
		assert.Equal(t, "peek", c.peek(One).Verdict, Allowed)
		assert.Equal(t, "keys", c.table.Stats().Keys, 0)
		c.assertTake(One, Allowed)
		assert.Equal(t, "peek", c.peek(One), c.assertTake(One, Exhausted))
		c.table.Reset(c.key)
		c.assertTake(One, Allowed)
	})
}

func TestRaisingALimitKeepsWhatWasUsed(t *testing.T) {
	for _, a := range []Algorithm{TokenBucket, FixedWindow, SlidingWindow, SlidingLog} {
		c := newFixture(t, Limit{Algorithm: a, Rate: 5 * One, Period: time.Minute})
		c.assertTake(5*One, Allowed)
		c.limit.Rate = 10 * One
		c.assertTake(One, Allowed)
		assert.Equal(t, a.String(), c.assertTake(One, Allowed).Remaining, 3*One)
	}
}

func TestChangingAlgorithmOrPeriodKeepsWhatWasUsed(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, from Algorithm) {
		for _, to := range allAlgorithms {
			for _, period := range []time.Duration{time.Minute, time.Hour, 24 * time.Hour} {
				c := newFixture(t, Limit{Algorithm: from, Rate: 5 * One, Period: time.Hour})
				c.assertTake(3*One, Allowed)
				c.limit.Algorithm, c.limit.Period = to, period
				c.assertUsed(3 * One)
				c.assertTake(3*One, Exhausted)
				c.advanceTime(2 * period)
				if from == to && from.HasBurst() {
					c.advanceTime(time.Hour)
				}
				c.assertTake(5*One, Allowed)
			}
		}
	})
}

func TestTimeBeforeAnEditCountsAtTheOldRate(t *testing.T) {
	c := newFixture(t, Limit{Rate: 10 * One, Period: time.Hour})
	c.assertTake(10*One, Allowed)
	c.advanceTime(30 * time.Minute)
	c.limit.Rate = 20 * One
	assert.Equal(t, "remaining", c.peek(0).Remaining.Whole(), 15)
}

func TestNoEditLocksAKeyOut(t *testing.T) {
	fast, slow := Limit{Rate: 1000 * One}, Limit{Rate: One, Period: time.Minute}
	forEachAlgorithm(t, func(t *testing.T, from Algorithm) {
		for _, to := range allAlgorithms {
			for _, edit := range [][2]Limit{{fast, slow}, {slow, fast}} {
				c := newFixture(t, edit[0])
				c.limit.Algorithm = from
				c.assertTake(c.limit.Capacity(), Allowed)
				c.limit = edit[1]
				c.limit.Algorithm = to
				if r := c.take(One); r.Retry > 2*max(c.limit.Period, time.Second) {
					t.Errorf("%v to %v as %v: retry after %v", edit[0].Rate, edit[1].Rate, to, r.Retry)
				}
			}
		}
	})
}

// Overrides by condition put two limits on one counter.
func TestAlternatingLimitsAdmitNoMoreThanTheHigher(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		c := newFixture(t, Limit{Algorithm: a})
		admitted := 0
		for i := range 10_000 {
			c.limit.Rate = Amount(100+i%2*100) * One
			if c.take(One).OK() {
				admitted++
			}
			c.advanceTime(time.Millisecond)
		}
		if admitted < 1000 || admitted > 2200 {
			t.Errorf("admitted %d in 10 s at 100 and 200 a second", admitted)
		}
	})
}

func TestDebtRefusesUntilRepaid(t *testing.T) {
	for a, expected := range map[Algorithm]time.Duration{
		TokenBucket: 201 * time.Second, LeakyBucket: 1200 * time.Second, FixedWindow: 1000 * time.Second,
		SlidingWindow: 1167500 * time.Millisecond, SlidingLog: 1000 * time.Second,
	} {
		c := newFixture(t, Limit{Algorithm: a, Rate: 1000 * One, Period: 1000 * time.Second})
		c.now.Wall = 0
		c.assertTake(100*One, Allowed)
		r := c.adjust(1100 * One)
		assert.Equal(t, "used", r.Used, 1200*One)
		assert.Equal(t, "remaining", r.Remaining, 0)
		assert.Equal(t, a.String(), c.assertTake(One, Exhausted).Retry, expected)
		c.adjust(-5000 * One)
		c.assertUsed(0)
	}
}

func TestAPartialRefundSettlesAReservation(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		c := newFixture(t, Limit{Algorithm: a, Rate: 100 * One, Calendar: Month})
		r := c.assertTake(60*One, Allowed)
		r.Receipt.Cost = 2 * One
		c.refund(r)
		c.assertUsed(58 * One)
	})
}

func TestALateRefundFreesNothingTakenSince(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		c := newFixture(t, Limit{Algorithm: a, Rate: 3 * One, Period: time.Minute})
		early := c.assertTake(One, Allowed)
		c.advanceTime(2 * time.Minute)
		c.assertTake(3*One, Allowed)
		c.refund(early)
		c.assertUsed(3 * One)
	})
}

func TestRefundsHaveNoRoundingError(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		c := newFixture(t, Limit{Algorithm: a, Rate: 3 * One, Period: time.Minute})
		for range 1000 {
			r := c.assertTake(One, Allowed)
			c.advanceTime(137*time.Millisecond + 1)
			c.refund(r)
			c.assertUsed(0)
		}
	})
}

func TestCancelledDepartureIsReused(t *testing.T) {
	c := newFixture(t, Limit{Algorithm: LeakyBucket, Rate: One, MaxWait: 3 * time.Second})
	c.assertTake(One, Allowed)
	first, second, third := c.assertTake(One, Delayed), c.assertTake(One, Delayed), c.assertTake(One, Delayed)
	assert.Equal(t, "retry", c.assertTake(One, Exhausted).Retry, time.Second)

	c.refund(first)
	assert.Equal(t, "remaining", c.peek(0).Remaining, One)
	assert.Equal(t, "the new request's wait", c.assertTake(One, Delayed).Wait, time.Second)
	c.assertTake(One, Exhausted)

	c.refund(second)
	c.refund(third)
	assert.Equal(t, "reset", c.peek(0).Reset, 2*time.Second)
	assert.Equal(t, "wait", c.assertTake(One, Delayed).Wait, 2*time.Second)
}

func TestWallClockStepDoesNotAffectCounters(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		for _, limit := range []Limit{{Period: time.Minute}, {Period: 7 * time.Hour}, {Calendar: Day}} {
			for _, step := range []time.Duration{time.Hour, -time.Hour} {
				limit.Algorithm, limit.Rate = a, One
				c := newFixture(t, limit)
				c.assertTake(One, Allowed)
				retry := c.assertTake(One, Exhausted).Retry
				c.now.Wall += int64(step)
				after := c.assertTake(One, Exhausted).Retry
				// A sliding window's wait spans the next window, which ends by the new time.
				if after != retry && (a != SlidingWindow || (after-retry).Abs() > time.Hour) {
					t.Fatalf("%+v: a step of %v moved the retry from %v to %v", limit, step, retry, after)
				}
				c.advanceTime(after)
				c.assertTake(One, Allowed)
				if next := c.assertTake(One, Exhausted).Retry; limit.Calendar == Day && next < 23*time.Hour {
					t.Fatalf("after a step of %v the next day lasts %v", step, next)
				}
			}
		}
	})
}

func TestExtremesDoNotOverflow(t *testing.T) {
	amounts := []Amount{1, One, MaxAmount, math.MaxInt64}
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		for _, rate := range amounts {
			for _, burst := range amounts {
				for _, period := range []time.Duration{1, time.Second, year, math.MaxInt64} {
					c := newFixture(t, Limit{Algorithm: a, Rate: rate, Burst: burst, Period: period})
					whole := c.limit.Capacity()
					first := c.assertTake(whole, Allowed)
					if retry := c.assertTake(1, Exhausted).Retry; retry < maxDuration {
						c.advanceTime(retry - 1)
						c.assertTake(1, Exhausted)
						c.advanceTime(1)
						c.assertTake(1, Allowed)
					}
					c.limit.MaxWait = math.MaxInt64
					for range 12 {
						for _, r := range []Result{c.adjust(math.MaxInt64), c.take(whole)} {
							if r.Used <= 0 || r.Remaining < 0 || r.Reset <= 0 || r.Retry < 0 || r.Wait < 0 {
								t.Fatalf("%+v: %+v", c.limit, r)
							}
						}
					}
					c.limit.MaxWait = 0
					c.assertTake(whole, Exhausted)
					c.refund(first)
					if r := c.adjust(math.MinInt64); r.Used < 0 || r.Remaining > whole {
						t.Fatalf("%+v: %+v", c.limit, r)
					}
				}
			}
		}
	})
}

func TestMinimumRateRefillsUnderFrequentPolling(t *testing.T) {
	c := newFixture(t, Limit{Rate: 1, Burst: 1, Period: year})
	c.assertTake(1, Allowed)
	for range 365 {
		c.assertTake(1, Exhausted)
		c.advanceTime(day)
	}
	c.assertTake(1, Allowed)
}

func TestConcurrentCallersAdmitExactlyTheLimit(t *testing.T) {
	const keys, limit = 500, 10
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		store := newTestStore(t, 0)
		table := store.NewTable()
		l := &Limit{Algorithm: a, Rate: limit * One, Period: time.Hour}
		if a == LeakyBucket {
			l.MaxWait = 59 * time.Minute
		}
		var admitted [keys]atomic.Int32
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for i := range keys * limit / 2 {
					// As with a real clock, the callers' times arrive out of order.
					now, key := midnight.Add(time.Duration(i)), nthKey(store, i%keys)
					r := table.Take(now, key, l, One)
					switch {
					// A leaky bucket cannot refund a departure that is in the past.
					case r.OK() && caller == 0 && (a != LeakyBucket || r.Wait > time.Minute):
						table.Refund(now, key, l, r.Receipt)
					case r.OK():
						admitted[i%keys].Add(1)
					}
				}
				store.Sweep(midnight)
			})
		}
		callers.Wait()
		for i := range keys {
			for table.Take(midnight, nthKey(store, i), l, One).OK() {
				admitted[i].Add(1)
			}
			assert.Equal(t, "admitted", admitted[i].Load(), limit)
		}
	})
}

func TestDecisionsDoNotAllocate(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		c := newFixture(t, Limit{})
		allocations := testing.AllocsPerRun(1, func() {
			for range 1000 {
				limit := Limit{Algorithm: a, Rate: 10 * One}
				key := c.table.store.Key([]byte("alice"))
				c.table.Take(c.now, key, &limit, One)
				c.table.Refund(c.now, key, &limit, c.table.Take(c.now, key, &limit, One).Receipt)
				slot, _ := c.table.Acquire(c.now, key, 1)
				c.table.Release(slot)
				c.table.Blocked(c.now, key)
				c.table.Peek(c.now, c.table.store.KeyString("unknown"), &limit, One)
				c.advanceTime(33 * time.Millisecond)
			}
		})
		assert.Equal(t, "allocations", allocations, 0)
	})
}
