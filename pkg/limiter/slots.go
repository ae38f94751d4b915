package limiter

// Slot is one concurrency slot of a key. The zero Slot holds nothing.
type Slot struct {
	key            Key
	held, overflow bool
}

// Acquire takes one of key's slots if fewer than limit are held. A key that
// holds a slot is never evicted.
func (t *Table) Acquire(now Time, key Key, limit int) (Slot, bool) {
	if limit <= 0 {
		return Slot{}, false
	}
	key = key.forKind(slotCount)
	var c counter
	s := t.openCounter(now.Elapsed, key, slotCount, true, &c)
	defer s.mu.Unlock()
	if c.used >= Amount(limit) {
		return Slot{}, false
	}
	c.algorithm, c.limited, c.timestamp = slotCount, true, now.Elapsed
	c.used++
	return Slot{key: key, held: true, overflow: s == &t.overflow}, true
}

// Release frees a slot that this table's Acquire returned. Call it once per slot.
func (t *Table) Release(slot Slot) {
	if !slot.held {
		return
	}
	var c counter
	s := t.reopenCounter(0, slot.key, slotCount, slot.overflow, &c)
	defer s.mu.Unlock()
	c.used = c.used.addClamped(-1)
}
