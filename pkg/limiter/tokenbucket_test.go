package limiter

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

// bucketModel is a token bucket in exact fractions.
type bucketModel struct{ level, rate *big.Rat }

func rat[T Amount | time.Duration](n T) *big.Rat { return big.NewRat(int64(n), 1) }
func multiply(a, b *big.Rat) *big.Rat            { return new(big.Rat).Mul(a, b) }
func rateOf(l Limit) *big.Rat                    { return big.NewRat(int64(l.Rate), int64(l.Period)) }

func ceil(r *big.Rat) int64 {
	return -new(big.Int).Div(new(big.Int).Neg(r.Num()), r.Denom()).Int64()
}

func (m *bucketModel) drain(amount *big.Rat) {
	if m.level.Sub(m.level, amount).Sign() < 0 {
		m.level = new(big.Rat)
	}
}

// applyLimit applies a higher rate immediately, and a lower rate if the bucket is full.
func (m *bucketModel) applyLimit(l Limit) {
	if m.level.Sign() == 0 || rateOf(l).Cmp(m.rate) > 0 {
		m.rate = rateOf(l)
	}
}

func (m *bucketModel) wait(l Limit, cost Amount) time.Duration {
	excess := new(big.Rat).Add(m.level, rat(cost-l.Burst))
	return time.Duration(max(ceil(excess.Quo(excess, m.rate)), 0))
}

func (m *bucketModel) charge(l Limit, cost Amount, wait time.Duration) {
	if m.rate.Cmp(rateOf(l)) != 0 && wait > 0 {
		m.level.Add(rat(l.Burst-cost), multiply(rat(wait), rateOf(l)))
	}
	m.rate = rateOf(l)
	m.level.Add(m.level, rat(cost))
}

// Seeds rotate through three cases: takes and debt only, which must match exactly;
// with refunds; and with rate changes. The last two allow a small rounding error.
func TestTokenBucketMatchesReferenceModel(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 3))
		units := func() Amount { return One + Amount(random.Int64N(int64(9*One))) }
		period := time.Second + time.Duration(random.Int64N(1e12))
		c := newFixture(t, Limit{Rate: units(), Burst: units(), Period: period, MaxWait: time.Duration(seed%2) * period})
		m := bucketModel{new(big.Rat), rateOf(c.limit)}
		var tolerance Amount
		var refund func()
		assertNear := func(label string, got, expected, tolerance int64) {
			t.Helper()
			if got < expected-tolerance || got > expected+tolerance {
				t.Fatalf("seed %d at %v: %s is %d, expected %d ± %d", seed, c.now.Elapsed, label, got, expected, tolerance)
			}
		}
		for range 150 {
			switch op := random.IntN(12); {
			case op < 3:
				d := time.Duration(random.Int64N(int64(period)))
				c.advanceTime(d)
				m.drain(multiply(rat(d), m.rate))
			case op == 3:
				delta := units() - 4*One
				c.adjust(delta)
				if delta > 0 && m.level.Cmp(rat(c.limit.Burst)) <= 0 {
					m.rate = rateOf(c.limit)
				}
				m.drain(rat(-delta))
			case op == 4 && seed%3 > 0 && refund != nil:
				refund()
				refund, tolerance = nil, tolerance+2
			case op == 5 && seed%3 > 1:
				c.limit.Rate, c.limit.Burst = units(), units()
				tolerance += 50
			default:
				cost := min(units()/3, c.limit.Burst)
				wait, r := m.wait(c.limit, cost), c.take(cost)
				got := r.Wait
				if !r.OK() {
					got = r.Retry + c.limit.MaxWait
				}
				assertNear("the wait", int64(got), int64(wait), int64(tolerance)*int64(period)/int64(One))
				if r.OK() {
					m.charge(c.limit, cost, r.Wait)
					level, refillRate, at := new(big.Rat).Set(m.level), m.rate, c.now.Elapsed
					refund = func() {
						c.refund(r)
						missing := ceil(level.Sub(level, multiply(rat(c.now.Elapsed-at), refillRate)))
						m.drain(rat(min(cost, Amount(max(missing, 0)))))
					}
				}
			}
			m.applyLimit(c.limit)
			assertNear("used", int64(c.peek(0).Used), ceil(m.level), int64(tolerance))
		}
	}
}

func TestTokenBucketAgreesWithXTimeRate(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 4))
		burst := 1 + random.IntN(20)
		c := newFixture(t, Limit{Rate: Amount(1+random.IntN(500)) * One / 10, Burst: Amount(burst) * One, MaxWait: time.Duration(seed%2) * maxDuration})
		peer := rate.NewLimiter(rate.Limit(c.limit.Rate.Float()), burst)
		for range 300 {
			c.advanceTime(time.Duration(random.Int64N(int64(400 * time.Millisecond))))
			now, n := time.Unix(0, c.now.Wall), 1+random.IntN(burst+1)
			if random.IntN(100) == 0 {
				c.limit.Rate += One
				peer.SetLimitAt(now, rate.Limit(c.limit.Rate.Float()))
			}
			r := c.take(Amount(n) * One)
			if c.limit.MaxWait == 0 {
				assert.Equal(t, "allowed", r.OK(), peer.AllowN(now, n))
			} else if reserved := peer.ReserveN(now, n); reserved.OK() != r.OK() || r.OK() && (reserved.DelayFrom(now)-r.Wait).Abs() > 50*time.Microsecond {
				t.Fatalf("seed %d: waits %v, and the peer %v", seed, r.Wait, reserved.DelayFrom(now))
			}
			if tokens := float64(burst) - r.Used.Float(); math.Abs(tokens-peer.TokensAt(now)) > 1e-4 {
				t.Fatalf("seed %d: has %v tokens, and the peer %v", seed, tokens, peer.TokensAt(now))
			}
		}
	}
}

// Warm-up gives every request a slightly different rate.
func TestAChangingRateLosesNoRefill(t *testing.T) {
	for _, scale := range []Amount{1, 1e10} {
		c := newFixture(t, Limit{Rate: One * scale, Burst: One * scale, Period: time.Hour})
		c.assertTake(c.limit.Burst, Allowed)
		for range 10_000 {
			c.advanceTime(time.Millisecond)
			c.limit.Rate += 100 * scale
			c.assertTake(c.limit.Burst, Exhausted)
		}
		// Ten seconds at a mean of 1.5 an hour.
		assertBetween(t, "refill", int64(c.peek(0).Remaining/scale), 4165, 4167)
	}
}
