package limiter

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

// A model is a brute-force reference implementation of an algorithm. Periods in
// these tests are a few nanoseconds long, so a model finds a wait by trying every
// instant.
type model interface {
	// wait returns how long cost has to wait.
	wait(now time.Duration, l Limit, cost Amount) time.Duration
	// charge records cost and returns its refund.
	charge(now, wait time.Duration, l Limit, cost Amount) (refund func(now time.Duration))
	adjust(now time.Duration, l Limit, delta Amount)
	// used returns a negative value if the model does not compute usage.
	used(now time.Duration, l Limit) Amount
}

func TestAlgorithmsMatchReferenceModels(t *testing.T) {
	models := map[Algorithm]func() model{
		FixedWindow:   func() model { return &windowModel{use: map[time.Duration]Amount{}} },
		SlidingWindow: func() model { return &windowModel{use: map[time.Duration]Amount{}, sliding: true} },
		SlidingLog:    func() model { return &logModel{use: map[time.Duration]Amount{}} },
		LeakyBucket:   func() model { return new(queueModel) },
	}
	for _, a := range allAlgorithms {
		if a == TokenBucket {
			continue // see TestTokenBucketMatchesReferenceModel
		}
		newModel := models[a]
		if newModel == nil {
			t.Fatalf("%v has no reference model", a)
		}
		for seed := range uint64(200) {
			t.Run(fmt.Sprintf("%v/%d", a, seed), func(t *testing.T) { compareWithModel(t, a, newModel(), seed) })
		}
	}
}

func compareWithModel(t *testing.T, a Algorithm, m model, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	amount := func(maximum int) Amount { return Amount(1+random.IntN(maximum)) * One / 2 }
	period := time.Duration(1 + random.IntN(40))
	c := newFixture(t, Limit{Algorithm: a, Rate: amount(20), Period: period, MaxWait: time.Duration(seed%4) * period})
	c.now.Wall = 0
	var refunds []func()
	for range 200 {
		now := c.now.Elapsed
		switch op := random.IntN(20); {
		case op < 5:
			c.advanceTime(time.Duration(random.IntN(int(period) * (1 + op*op/8))))
		case op < 8 && len(refunds) > 0:
			i := len(refunds) - 1 - random.IntN(min(len(refunds), 5))
			refunds[i]()
			refunds = slices.Delete(refunds, i, i+1)
		case op == 8 && a != LeakyBucket:
			c.limit.Rate = amount(20)
		case op == 9:
			delta := amount(30) - 5*One
			c.adjust(delta)
			m.adjust(now, c.limit, delta)
		default:
			cost := min(amount(6), c.limit.Capacity())
			wait, peeked, r := m.wait(now, c.limit, cost), c.peek(cost), c.take(cost)
			if r.Wait+r.Retry != peeked.Wait+peeked.Retry || r.Verdict != peeked.Verdict {
				t.Fatalf("at %d: peeked %+v, then took %+v", now, peeked, r)
			}
			if wait > c.limit.MaxWait {
				assert.Equal(t, "retry", r.Retry, wait-c.limit.MaxWait)
				break
			}
			assert.Equal(t, "admitted", r.OK(), true)
			assert.Equal(t, "wait", r.Wait, wait)
			refund := m.charge(now, wait, c.limit, cost)
			refunds = append(refunds, func() { c.refund(r); refund(c.now.Elapsed) })
		}
		if used := m.used(c.now.Elapsed, c.limit); used >= 0 && random.IntN(2) == 0 {
			c.assertUsed(used)
		}
	}
}

// windowModel keeps every window's use, by its number.
type windowModel struct {
	use     map[time.Duration]Amount
	sliding bool
}

func (m *windowModel) count(at time.Duration, l Limit) Amount {
	count := m.use[at/l.Period]
	if m.sliding {
		period := Amount(l.Period)
		count += (m.use[at/l.Period-1]*(period-Amount(at)%period) + period - 1) / period
	}
	return count
}

func lastInUse(uses map[time.Duration]Amount) (last time.Duration) {
	for n, use := range uses {
		if use > 0 {
			last = max(last, n)
		}
	}
	return last
}

func (m *windowModel) wait(now time.Duration, l Limit, cost Amount) time.Duration {
	last := lastInUse(m.use)
	for at := now; ; at++ {
		inOrder := at/l.Period >= last || at == now && !m.sliding
		if inOrder && m.count(at, l)+cost <= l.Rate {
			return at - now
		}
	}
}

func (m *windowModel) charge(now, wait time.Duration, l Limit, cost Amount) func(time.Duration) {
	n := (now + wait) / l.Period
	m.use[n] += cost
	return func(time.Duration) { m.use[n] = max(m.use[n]-cost, 0) }
}

func (m *windowModel) adjust(now time.Duration, l Limit, delta Amount) {
	m.use[now/l.Period] = max(m.use[now/l.Period]+delta, 0)
}

func (m *windowModel) used(now time.Duration, l Limit) Amount {
	if m.sliding && lastInUse(m.use) > now/l.Period {
		return max(m.count(now, l), l.Rate)
	}
	return m.count(now, l)
}

// logModel keeps the use at every instant.
type logModel struct{ use map[time.Duration]Amount }

func (m *logModel) used(now time.Duration, l Limit) (sum Amount) {
	for at, use := range m.use {
		if at > now-l.Period {
			sum += use
		}
	}
	return sum
}

func (m *logModel) wait(now time.Duration, l Limit, cost Amount) (wait time.Duration) {
	for m.used(now+wait, l)+cost > l.Rate {
		wait++
	}
	return wait
}

func (m *logModel) charge(now, wait time.Duration, _ Limit, cost Amount) func(time.Duration) {
	at := max(now+wait, lastInUse(m.use))
	m.use[at] += cost
	return func(time.Duration) { m.use[at] = max(m.use[at]-cost, 0) }
}

func (m *logModel) adjust(now time.Duration, l Limit, delta Amount) {
	if delta > 0 {
		m.charge(now, 0, l, delta)
	}
	for at := lastInUse(m.use); delta < 0 && at >= 0 && at > now-l.Period; at-- {
		credit := min(-delta, m.use[at])
		m.use[at] -= credit
		delta += credit
	}
}

// queueModel keeps every departure that was reserved and not refunded.
type queueModel struct {
	departures []*modelDeparture
	last       *modelDeparture // the only one whose cost can still change
}

type modelDeparture struct {
	at   time.Duration
	cost Amount
}

func (departure modelDeparture) end(l Limit) time.Duration {
	return departure.at + time.Duration((departure.cost*Amount(l.Period)+l.Rate-1)/l.Rate)
}

func (m *queueModel) end(now time.Duration, l Limit) time.Duration {
	for _, departure := range m.departures {
		if departure.cost > 0 {
			now = max(now, departure.end(l))
		}
	}
	return now
}

func (m *queueModel) wait(now time.Duration, l Limit, cost Amount) time.Duration {
	current := modelDeparture{now, cost}
	for slices.ContainsFunc(m.departures, func(t *modelDeparture) bool { return t.cost > 0 && t.at < current.end(l) && current.at < t.end(l) }) {
		current.at++
	}
	return current.at - now
}

func (m *queueModel) charge(now, wait time.Duration, l Limit, cost Amount) func(time.Duration) {
	current := &modelDeparture{now + wait, cost}
	if current.at >= m.end(now, l) {
		m.last = current
	}
	m.departures = append(m.departures, current)
	return func(now time.Duration) {
		if m.last.at == current.at {
			m.last.cost = max(m.last.cost-cost, 0)
		} else if current.at > now {
			// Debt added to the departure stays reserved, one nanosecond at a time.
			for at := (modelDeparture{current.at, cost}).end(l); at < current.end(l); at++ {
				m.departures = append(m.departures, &modelDeparture{at, 1})
			}
			current.cost = 0
		}
	}
}

func (m *queueModel) adjust(now time.Duration, l Limit, delta Amount) {
	if end := m.end(now, l); end == now || m.last.cost == 0 {
		m.charge(now, end-now, l, 0)
	}
	if delta > 0 || m.last.at <= now {
		m.last.cost = max(m.last.cost+delta, 0)
	}
}

func (m *queueModel) used(time.Duration, Limit) Amount { return -1 }

// The models above check departure times. This test checks the spacing between departures.
func TestLeakyBucketDeparturesNeverOverlap(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 1))
		c := newFixture(t, Limit{Algorithm: LeakyBucket, Rate: 10 * One, MaxWait: 3 * time.Second})
		type departure struct {
			Result
			at time.Duration
		}
		var queue []departure
		for range 500 {
			c.advanceTime(time.Duration(random.IntN(60)) * time.Millisecond)
			c.limit.Rate = Amount(5+random.IntN(16)) * One
			if r := c.take(Amount(1+random.IntN(3)) * One); r.OK() {
				queue = append(queue, departure{r, c.now.Elapsed + r.Wait})
			}
			if i := len(queue) - 1 - random.IntN(8); i >= 0 && queue[i].at > c.now.Elapsed {
				c.refund(queue[i].Result)
				queue = slices.Delete(queue, i, i+1)
			}
		}
		slices.SortFunc(queue, func(a, b departure) int { return int(a.at - b.at) })
		for i, next := range queue[1:] {
			// At the highest rate, 20 a second.
			minimum := time.Duration(queue[i].Receipt.Cost.Whole()) * (50*time.Millisecond - 20)
			if gap := next.at - queue[i].at; gap < minimum {
				t.Fatalf("seed %d: a cost of %v is followed after %v", seed, queue[i].Receipt.Cost, gap)
			}
		}
	}
}

func TestRetryTimeIsExact(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		for seed := range uint64(100) {
			random := rand.New(rand.NewPCG(seed, 2))
			c := newFixture(t, Limit{})
			for i := range 100 {
				if i%25 == 0 {
					c.limit = Limit{Algorithm: a, Rate: One + Amount(random.Int64N(9e6)), Period: time.Duration(1 + random.Int64N(1e13))}
					c.limit.MaxWait = time.Duration(seed%3) * c.limit.Period / 2
					c.limit.Calendar = Calendar(random.IntN(8) / 2 * int(seed%2))
				}
				cost := 1 + Amount(random.Int64N(int64(c.limit.Rate)))
				if r := c.take(cost); !r.OK() {
					c.advanceTime(r.Retry - 1)
					c.assertTake(cost, Exhausted)
					c.advanceTime(1)
					if r := c.take(cost); !r.OK() {
						t.Fatalf("seed %d, %+v: the retry got %+v", seed, c.limit, r)
					}
				}
			}
		}
	})
}
