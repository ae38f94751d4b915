package limiter

import (
	"context"
	"sync/atomic"
)

// Keyed enforces one limit per key, on the system clock and within a memory
// budget. It is safe for concurrent use, and does not need to be closed.
type Keyed struct {
	clock *Clock
	store *Store
	table *Table
	limit atomic.Pointer[resolvedLimit]
}

// NewKeyed returns a limiter that keeps its keys within budget bytes. Zero
// means [DefaultBudget], which holds about seven million token buckets.
func NewKeyed(limit Limit, budget int64) (*Keyed, error) {
	store, err := NewStore(budget)
	if err != nil {
		return nil, err
	}
	k := &Keyed{clock: NewClock(), store: store, table: store.NewTable()}
	if err := k.SetLimit(limit); err != nil {
		return nil, err
	}
	return k, nil
}

// SetLimit changes the limit of every key, and keeps each key's usage.
func (k *Keyed) SetLimit(limit Limit) error {
	if err := limit.Validate(); err != nil {
		return err
	}
	t := new(resolvedLimit)
	t.resolve(&limit)
	k.limit.Store(t)
	return nil
}

// Allow is [Limiter.Allow] for one key.
func (k *Keyed) Allow(key string) bool {
	now, resolved := k.clock.Now(), k.limit.Load()
	var c counter
	s := k.table.openCounter(now.Elapsed, k.store.KeyString(key), resolved.algorithm, One <= resolved.capacity, &c)
	ok := c.allow(now, resolved)
	s.mu.Unlock()
	return ok
}

// Take is [Limiter.Take] for one key.
func (k *Keyed) Take(key string, cost Amount) (r Result) {
	k.table.decide(k.clock.Now(), k.store.KeyString(key), k.limit.Load(), cost, true, &r)
	return r
}

// Wait is [Limiter.Wait] for one key.
func (k *Keyed) Wait(ctx context.Context, key string, cost Amount) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var r Result
	resolved := k.limit.Load().withContextDeadline(ctx)
	k.table.decide(k.clock.Now(), k.store.KeyString(key), &resolved, cost, true, &r)
	return waitOrRefund(ctx, r, func(receipt Receipt) { k.Refund(key, receipt) })
}

// Refund is [Limiter.Refund] for one key.
func (k *Keyed) Refund(key string, receipt Receipt) {
	k.table.refund(k.clock.Now().Elapsed, k.store.KeyString(key), k.limit.Load(), receipt)
}

// Reset clears the usage of key.
func (k *Keyed) Reset(key string) { k.table.Reset(k.store.KeyString(key)) }

// Stats returns the key count, the memory usage, and the eviction and overflow counts.
func (k *Keyed) Stats() Stats { return k.table.Stats() }
