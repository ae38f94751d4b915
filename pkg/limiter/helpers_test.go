package limiter

import (
	"encoding/binary"
	"testing"
	"time"
)

var allAlgorithms = Algorithms()

func forEachAlgorithm(t *testing.T, test func(*testing.T, Algorithm)) {
	for _, a := range allAlgorithms {
		t.Run(a.String(), func(t *testing.T) { test(t, a) })
	}
}

func newTestStore(t *testing.T, budget int64) *Store {
	t.Helper()
	store, err := NewStore(budget)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func nthKey(s *Store, n int) Key {
	var text [8]byte
	binary.LittleEndian.PutUint64(text[:], uint64(n))
	return s.Key(text[:])
}

// midnight is a Monday, and the start of every window in these tests.
var midnight = Time{Wall: time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC).UnixNano()}

// A fixture is one key of a table, with its own time and limit.
type fixture struct {
	*testing.T
	table *Table
	key   Key
	now   Time
	limit Limit
}

func newFixture(t *testing.T, limit Limit) *fixture {
	store := newTestStore(t, 0)
	return &fixture{T: t, table: store.NewTable(), key: store.KeyString("alice"), now: midnight, limit: limit}
}

func (c *fixture) advanceTime(d time.Duration) { c.now = c.now.Add(d) }
func (c *fixture) take(cost Amount) Result     { return c.table.Take(c.now, c.key, &c.limit, cost) }
func (c *fixture) peek(cost Amount) Result     { return c.table.Peek(c.now, c.key, &c.limit, cost) }
func (c *fixture) adjust(delta Amount) Result  { return c.table.Adjust(c.now, c.key, &c.limit, delta) }
func (c *fixture) refund(r Result)             { c.table.Refund(c.now, c.key, &c.limit, r.Receipt) }

// assertTake takes cost and checks the verdict.
func (c *fixture) assertTake(cost Amount, expected Verdict) Result {
	c.Helper()
	r := c.take(cost)
	if r.Verdict != expected {
		c.Fatalf("at %v, taking %v: got %+v, expected %v", c.now.Elapsed, cost, r, expected)
	}
	return r
}

func (c *fixture) assertUsed(expected Amount) {
	c.Helper()
	if r := c.peek(0); r.Used != expected {
		c.Fatalf("at %v: used %v, expected %v", c.now.Elapsed, r.Used, expected)
	}
}
