package limiter

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Table holds the counters of one rule. It is safe for concurrent use. Its methods
// allocate only to store a new key or to grow a log.
//
// Each call passes the limit, which may differ from the previous call's. A key's
// usage is preserved, even when the algorithm changes.
type Table struct {
	store        *Store
	directory    atomic.Pointer[directory]
	blockedUntil atomic.Int64 // the latest end of any key's block
	closed       atomic.Bool
	_            [32]byte // padding: every request reads the fields above, so keep them off the cache line that is written

	keyCount, bytes, evictions, overflows atomic.Int64

	nextReclaimTime, nextShrinkTime atomic.Int64 // backoff deadlines for moving memory between tables
	shrinkCursor                    atomic.Uint64

	overflow    shard
	directoryMu sync.Mutex
	storeIndex  int // in store.tables, under store.mu
}

func newTable(store *Store) *Table {
	t := &Table{store: store}
	t.overflow.table = t
	shards := make(directory, 1)
	shards[0].Store(&shard{table: t})
	t.directory.Store(&shards)
	for _, deadline := range []*atomic.Int64{&t.blockedUntil, &t.nextReclaimTime, &t.nextShrinkTime} {
		deadline.Store(math.MinInt64)
	}
	return t
}

// Take charges cost to key if it can be admitted within the limit's MaxWait. A
// refusal charges nothing. A cost of zero only checks whether the key is in debt.
func (t *Table) Take(now Time, key Key, limit *Limit, cost Amount) (r Result) {
	var resolved resolvedLimit
	resolved.resolve(limit)
	t.decide(now, key, &resolved, cost, true, &r)
	return r
}

// Peek returns the verdict that Take would return, and charges nothing. The other
// fields of the result describe the key's current state.
func (t *Table) Peek(now Time, key Key, limit *Limit, cost Amount) (r Result) {
	var resolved resolvedLimit
	resolved.resolve(limit)
	t.decide(now, key, &resolved, cost, false, &r)
	return r
}

func (t *Table) decide(now Time, key Key, resolved *resolvedLimit, cost Amount, charge bool, r *Result) {
	var c counter
	s := t.openCounter(now.Elapsed, key, resolved.algorithm, charge && cost > 0 && cost <= resolved.capacity, &c)
	defer s.mu.Unlock()
	c.decide(now, resolved, cost, charge, r)
	r.Receipt.overflow = s == &t.overflow && r.Receipt.Cost > 0
}

// Adjust charges delta to key even if that exceeds the limit, or credits it if
// delta is negative. A bucket repays debt at its rate, and a window's debt ends
// with the window. The verdict reports whether the key is in debt.
//
// A credit applies to the key's current usage. To undo a specific charge, use Refund.
func (t *Table) Adjust(now Time, key Key, limit *Limit, delta Amount) (r Result) {
	var resolved resolvedLimit
	resolved.resolve(limit)
	var c counter
	s := t.openCounter(now.Elapsed, key, resolved.algorithm, delta > 0 && resolved.amount > 0, &c)
	defer s.mu.Unlock()
	c.adjust(now, &resolved, delta, &r)
	return r
}

// Refund returns the part of an earlier Take that still counts against key, which
// is nothing if the window has ended or the bucket has refilled. A request that
// was still waiting releases its reservation. limit must be the one passed to
// Take.
func (t *Table) Refund(now Time, key Key, limit *Limit, receipt Receipt) {
	var resolved resolvedLimit
	resolved.resolve(limit)
	t.refund(now.Elapsed, key, &resolved, receipt)
}

func (t *Table) refund(now time.Duration, key Key, resolved *resolvedLimit, receipt Receipt) {
	var c counter
	s := t.reopenCounter(now, key, receipt.kind, receipt.overflow, &c)
	defer s.mu.Unlock()
	c.refund(now, resolved, receipt)
}

// Reset clears the usage, strikes and block of key. Slots stay held until they are released.
func (t *Table) Reset(key Key) {
	for _, key := range []Key{key, key.forKind(strikeCount)} {
		s, i := t.lockShard(key)
		if i >= 0 {
			s.removeCell(i)
		}
		s.mu.Unlock()
	}
}

// Stats returns the statistics of this table.
func (t *Table) Stats() Stats {
	return Stats{Keys: t.keyCount.Load(), Bytes: t.bytes.Load(), Evictions: t.evictions.Load(), Overflows: t.overflows.Load()}
}

// Close releases the table's memory to the store. Concurrent and later calls are
// safe, and treat every key as unused.
func (t *Table) Close() {
	if t.closed.Swap(true) {
		return
	}
	t.store.removeTable(t)
	t.forEachShard(func(s *shard) {
		s.removeMatching(func(counter) bool { return true })
		s.resize(0)
	})
	t.addBytes(-t.bytes.Load())
}
