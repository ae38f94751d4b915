package limiter

import (
	"math"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

var (
	onePerHour = Limit{Rate: One, Period: time.Hour}
	tenPerHour = Limit{Rate: 10 * One, Period: time.Hour}
)

// takeFromNewKeys sends one request from each of n keys, numbered from first.
func takeFromNewKeys(table *Table, now Time, limit Limit, first, n int) (admitted int) {
	for i := range n {
		if table.Take(now, nthKey(table.store, first+i), &limit, One).OK() {
			admitted++
		}
	}
	return admitted
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func assertBetween(t *testing.T, label string, got, minimum, maximum int64) {
	t.Helper()
	if got < minimum || got > maximum {
		t.Fatalf("%s: got %d, expected %d to %d", label, got, minimum, maximum)
	}
}

func testFlood(t *testing.T, a Algorithm, budget int64, keys int) {
	before := liveHeap()
	store := newTestStore(t, budget)
	c := &fixture{T: t, table: store.NewTable(), key: store.KeyString("limited"), now: midnight, limit: tenPerHour}
	c.limit.Algorithm = a
	if a == LeakyBucket {
		c.limit.MaxWait = 50 * time.Minute
	}
	for c.take(One).OK() {
	}
	busy := *c
	busy.key = store.KeyString("busy")
	busy.assertTake(5*One, Allowed)
	slot, _ := c.table.Acquire(c.now, c.key, 1)
	c.table.Strike(c.now, c.key, 1, time.Hour)

	assert.Equal(t, "new keys admitted", takeFromNewKeys(c.table, c.now, c.limit, 0, keys), keys)

	c.assertTake(One, Exhausted)
	busy.assertUsed(5 * One)
	assert.Equal(t, "blocked for", c.table.Blocked(c.now, c.key), time.Hour)
	_, second := c.table.Acquire(c.now, c.key, 1)
	assert.Equal(t, "a second slot", second, false)
	c.table.Release(slot)

	stats, heap := store.Stats(), liveHeap()-before
	t.Logf("%+v, live heap %d", stats, heap)
	assertBetween(t, "bytes", stats.Bytes, budget*7/8, budget)
	assertBetween(t, "live heap", heap, budget*3/4, budget+budget/32)
	assert.Equal(t, "keys held and evicted", stats.Keys+stats.Evictions, int64(keys)+4)
	assert.Equal(t, "the table's stats", c.table.Stats(), stats)
}

func TestKeyFloodStaysInBudgetAndEvictsNoLimitedKey(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) { testFlood(t, a, 2*MinBudget, 70_000) })
}

func TestNewKeysUseOverflowCountersWhenAllKeysAreLimited(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		store := newTestStore(t, MinBudget)
		table, limit := store.NewTable(), onePerHour
		limit.Algorithm = a
		admitted := takeFromNewKeys(table, midnight, limit, 0, 35_000)
		stats := store.Stats()
		assertBetween(t, "bytes", stats.Bytes, MinBudget*7/8, MinBudget)
		assert.Equal(t, "evictions", stats.Evictions, 0)
		assert.Equal(t, "admitted", int64(admitted), stats.Keys)
		assert.Equal(t, "overflows", stats.Overflows, 35_000-stats.Keys+overflowCounters)
		assert.Equal(t, "admitted again", takeFromNewKeys(table, midnight, limit, 0, 35_000), 0)

		// Refund and Peek both use the overflow counter.
		limit.Rate, limit.MaxWait = 2*One, time.Duration(a&1)*time.Hour
		c := &fixture{T: t, table: table, key: store.KeyString("new key"), now: midnight, limit: limit}
		r := c.take(One)
		assert.Equal(t, "shared", r.Receipt.overflow, true)
		c.assertUsed(r.Used)
		c.refund(r)
		assertBetween(t, "used", int64(c.peek(0).Used), int64(One), int64(One)+1)

		// Idle keys are replaced.
		assert.Equal(t, "admitted later", takeFromNewKeys(table, midnight.Add(3*time.Hour), limit, 1e6, 1000), 1000)
		assert.Equal(t, "evictions", store.Stats().Evictions, 0)
	})
}

func TestFullTableLimitsSlotsAndRecordsNoStrikes(t *testing.T) {
	store := newTestStore(t, MinBudget)
	table, key := store.NewTable(), store.KeyString("new key")
	takeFromNewKeys(table, midnight, onePerHour, 0, 40_000)
	assert.Equal(t, "blocked", table.Strike(midnight, key, 1, time.Hour), false)
	for range 3 {
		slot, first := table.Acquire(midnight, key, 1)
		_, second := table.Acquire(midnight, key, 1)
		assert.Equal(t, "slots", [3]bool{first, second, slot.overflow}, [3]bool{true, false, true})
		table.Release(slot)
	}
}

func TestBusyTablesEndWithEqualShares(t *testing.T) {
	store := newTestStore(t, 2*MinBudget)
	tables := []*Table{store.NewTable(), store.NewTable(), store.NewTable()}
	for _, table := range tables {
		takeFromNewKeys(table, midnight, tenPerHour, 0, 60_000)
	}
	for _, table := range tables {
		assertBetween(t, "bytes", table.Stats().Bytes, 2*MinBudget/4, 2*MinBudget*3/8)
	}
}

func TestTableOfLimitedKeysLeavesMemoryForOtherTables(t *testing.T) {
	store := newTestStore(t, 2*MinBudget)
	takeFromNewKeys(store.NewTable(), midnight, onePerHour, 0, 70_000)
	for range 5 {
		table := store.NewTable()
		takeFromNewKeys(table, midnight, onePerHour, 0, 100)
		assert.Equal(t, "overflows", table.Stats().Overflows, 0)
	}
}

func TestAnEditToALargerAlgorithmStaysInTheBudget(t *testing.T) {
	store := newTestStore(t, MinBudget)
	table, limit := store.NewTable(), onePerHour
	takeFromNewKeys(table, midnight, limit, 0, 20_000)
	limit.Algorithm = SlidingLog
	assert.Equal(t, "admitted", takeFromNewKeys(table, midnight, limit, 0, 20_000), 0)
	assertBetween(t, "bytes", store.Stats().Bytes, 0, MinBudget)
	assert.Equal(t, "admitted later", takeFromNewKeys(table, midnight.Add(time.Hour), limit, 0, 20_000), 20_000)
}

func TestALogThatCannotGrowNeverAdmitsTooMuch(t *testing.T) {
	store := newTestStore(t, MinBudget)
	limit := Limit{Algorithm: SlidingLog, Rate: 100_000 * One}
	c := &fixture{T: t, table: store.NewTable(), now: midnight, limit: limit}
	var admitted []time.Duration
	for range 300_000 {
		if c.take(One).OK() {
			admitted = append(admitted, c.now.Elapsed)
		}
		c.advanceTime(7 * time.Microsecond)
	}
	assertBetween(t, "bytes", store.Stats().Bytes, 0, MinBudget)
	assertBetween(t, "admitted", int64(len(admitted)), 190_000, 220_000)
	for i, at := range admitted[100_000:] {
		if at-admitted[i] < time.Second {
			t.Fatalf("more than the limit between %v and %v", admitted[i], at)
		}
	}
}

func TestMemoryIsProportionalToUsage(t *testing.T) {
	before := liveHeap()
	store := newTestStore(t, 0)
	table := store.NewTable()
	takeFromNewKeys(table, midnight, Limit{Algorithm: SlidingLog, Rate: 1e6 * One, Period: time.Minute}, 0, 1000)
	assertBetween(t, "a thousand logs of a million", liveHeap()-before, math.MinInt64, 256<<10)

	takeFromNewKeys(table, midnight, tenPerHour, 0, 100_000)
	assertBetween(t, "bytes for each key", table.Stats().Bytes/100_000, 32, 40)
	store.Sweep(midnight.Add(time.Minute))
	assert.Equal(t, "keys in use", table.Stats().Keys, 100_000)
	store.Sweep(midnight.Add(time.Hour))
	assert.Equal(t, "idle keys", table.Stats().Keys, 0)
	assertBetween(t, "live heap", liveHeap()-before, math.MinInt64, 128<<10)

	for range 10_000 {
		takeFromNewKeys(store.NewTable(), midnight, tenPerHour, 0, 1)
	}
	assertBetween(t, "ten thousand idle tables", liveHeap()-before, math.MinInt64, 8<<20)
	runtime.KeepAlive(store)
}

func TestSweepRemovesOnlyIdleKeys(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a Algorithm) {
		for _, limit := range []Limit{{Period: time.Hour}, {Period: time.Hour, MaxWait: 3 * time.Hour}, {Calendar: Month}} {
			limit.Algorithm, limit.Rate = a, 2*One
			c := newFixture(t, limit)
			var last Result
			for range 5 {
				last = c.take(One)
			}
			c.advanceTime(last.Reset - time.Minute)
			c.table.store.Sweep(c.now)
			assert.Equal(t, "keys shortly before the reset", c.table.Stats().Keys, 1)
			c.table.store.Sweep(c.now.Add(2 * day))
			assert.Equal(t, "keys after it", c.table.Stats().Keys, 0)
		}
	})
}

func TestClosingATableInUseReturnsAllItsMemory(t *testing.T) {
	store := newTestStore(t, MinBudget)
	var callers sync.WaitGroup
	for _, a := range allAlgorithms {
		table := store.NewTable()
		limit := Limit{Algorithm: a, Rate: 2 * One}
		callers.Go(func() { takeFromNewKeys(table, midnight, limit, 0, 20_000) })
		callers.Go(func() {
			takeFromNewKeys(table, midnight.Add(1), limit, 5000, 10_000)
			table.Close()
			table.Close()
			assert.Equal(t, "admitted by a closed table", takeFromNewKeys(table, midnight, limit, 0, 100), 100)
		})
	}
	callers.Wait()
	stats := store.Stats()
	assert.Equal(t, "keys and bytes", [2]int64{stats.Keys, stats.Bytes}, [2]int64{})
}

func TestSlots(t *testing.T) {
	c := newFixture(t, onePerHour)
	acquire := func(limit int, expected bool) Slot {
		t.Helper()
		slot, ok := c.table.Acquire(c.now, c.key, limit)
		assert.Equal(t, "acquired", ok, expected)
		return slot
	}
	acquire(0, false)
	first, second := acquire(2, true), acquire(2, true)
	c.table.Release(acquire(2, false))
	c.assertTake(One, Allowed)
	c.table.Reset(c.key)
	c.advanceTime(year)
	c.table.store.Sweep(c.now)
	acquire(2, false)
	c.table.Release(first)
	acquire(1, false)
	c.table.Release(second)
	c.table.Release(acquire(1, true))
	c.table.store.Sweep(c.now.Add(idleRetention))
	assert.Equal(t, "keys", c.table.Stats().Keys, 0)
}

func TestStrikes(t *testing.T) {
	c := newFixture(t, onePerHour)
	strike := func(expected bool, blockedFor time.Duration) {
		t.Helper()
		assert.Equal(t, "blocked", c.table.Strike(c.now, c.key, 3, time.Minute), expected)
		assert.Equal(t, "blocked for", c.table.Blocked(c.now, c.key), blockedFor)
		c.advanceTime(20 * time.Second)
	}
	strike(false, 0)
	strike(false, 0)
	c.advanceTime(20 * time.Second) // the two strikes expire
	for range 2 {
		strike(false, 0)
		strike(false, 0)
		strike(true, time.Minute)
		assert.Equal(t, "another key", c.table.Blocked(c.now, nthKey(c.table.store, 1)), 0)
		strike(true, 40*time.Second)
		c.advanceTime(20 * time.Second)
		assert.Equal(t, "blocked for", c.table.Blocked(c.now, c.key), 0)
	}
	c.table.Strike(c.now, c.key, 1, time.Hour)
	c.table.Reset(c.key)
	assert.Equal(t, "blocked after a reset", c.table.Blocked(c.now, c.key), 0)
}

func TestLogShrinksWhenTrafficDrops(t *testing.T) {
	c := newFixture(t, Limit{Algorithm: SlidingLog, Rate: 1e6 * One, Period: time.Minute})
	for range 10_000 {
		c.assertTake(One, Allowed)
		c.advanceTime(time.Millisecond)
	}
	assertBetween(t, "bytes", c.table.Stats().Bytes, 160_000, 400_000)
	c.advanceTime(time.Minute)
	c.assertTake(One, Allowed)
	c.table.store.Sweep(c.now)
	assertBetween(t, "bytes", c.table.Stats().Bytes, 0, 1000)
	c.assertUsed(One)
}
