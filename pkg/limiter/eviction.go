package limiter

import (
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// idleRetention is how long an idle key is kept while memory is available.
	idleRetention = 10 * time.Second
	// Eviction picks the least used of evictionSampleSize evictable keys, found by
	// scanning at most evictionScanLength cells.
	evictionSampleSize = 8
	evictionScanLength = 64
)

// insertKey allocates a cell for key and returns its index, or -1 if no memory is available.
func (s *shard) insertKey(now time.Duration, key Key, kind Algorithm) int {
	if size := growthCapacityFor(s.keyCount); s.shouldGrow() && s.table.reserveMemory(now, int64(size-len(s.cells))*cellBytes, forNewKey) {
		s.resize(size)
	}
	outOfMemory := s.isFull() || kind.needsHistory() && !s.table.reserveMemory(now, s.historyCost(), forNewKey)
	s.overflowing = outOfMemory && !s.evictKey(now, s.homeIndex(key.id()))
	if s.overflowing {
		return -1
	}
	return s.addKey(now, key)
}

// sampleEvictable calls visit with the index and usage of up to evictionSampleSize
// evictable keys, starting at cell i, until visit returns false.
func (s *shard) sampleEvictable(now time.Duration, i int, visit func(i int, used Amount) bool) {
	var c counter
	for seen, found := 0, 0; seen < min(evictionScanLength, len(s.cells)) && found < evictionSampleSize; seen, i = seen+1, s.nextIndex(i) {
		if s.cells[i].id == 0 {
			continue
		}
		s.bindCounter(&c, i)
		if used := c.usage(now); used == 0 || !c.limited {
			found++
			if !visit(i, used) {
				return
			}
		}
	}
}

// evictKey removes one key near cell index near: an idle key, or else the least
// used key that is not limited.
func (s *shard) evictKey(now time.Duration, assertNear int) bool {
	victim, minimum := -1, maxUsed+1
	s.sampleEvictable(now, assertNear, func(i int, used Amount) bool {
		if used < minimum {
			victim, minimum = i, used
		}
		return used > 0
	})
	if victim < 0 {
		return false
	}
	if minimum > 0 {
		s.table.countEvictions(1)
	}
	s.removeCell(victim)
	return true
}

// releaseMemory frees memory for another table. It removes all idle keys and then
// the least used keys, until a quarter of the keys are removed. It reports whether
// it freed any memory.
func (s *shard) releaseMemory(now time.Duration) bool {
	keys, bytes := s.keyCount, s.bytes
	s.removeMatching(func(c counter) bool { return c.usage(now) == 0 })
	var usages []Amount
	var c counter
	for i := range s.cells {
		s.bindCounter(&c, i)
		if s.cells[i].id != 0 && !c.limited {
			usages = append(usages, c.usage(now))
		}
	}
	keep := keys * 3 / 4
	if n := min(s.keyCount-keep, len(usages)); n > 0 {
		slices.Sort(usages)
		for _, maximum := range []Amount{usages[n-1] - 1, usages[n-1]} { // keys tied at the threshold are removed last
			s.table.countEvictions(s.removeMatching(func(c counter) bool { return s.keyCount > keep && !c.limited && c.usage(now) <= maximum }))
		}
	}
	if size := minCapacityFor(s.keyCount); size < len(s.cells)*7/8 {
		s.resize(size)
	}
	return s.keyCount < keys || s.bytes < bytes
}

// nextSweepTime returns when a request should sweep a shard. The delay lets
// Store.Sweep usually run first, and the jitter spreads the shards over time.
func nextSweepTime(now time.Duration) time.Duration {
	return now + 2*idleRetention + rand.N(idleRetention)
}

// sweep removes the keys that have been idle for idleRetention, and shrinks the shard.
func (s *shard) sweep(now time.Duration) {
	s.nextSweep = nextSweepTime(now)
	idle := func(c counter) bool {
		if c.algorithm == slotCount {
			return c.used == 0 && now-c.timestamp >= idleRetention
		}
		rounding := (now - c.timestamp).Abs() >> 20 // bounds the error of the stored float32 rate
		return c.usage(now-idleRetention-rounding) == 0 && c.usage(now) == 0
	}
	if s.removeMatching(idle) > 0 {
		s.overflowing = false
	}
	for _, h := range s.histories {
		s.table.addBytes(h.shrink())
	}
	switch {
	case s.keyCount == 0 && len(s.cells) > 0:
		s.resize(0)
	case growthCapacityFor(s.keyCount) < len(s.cells)/2:
		s.resize(growthCapacityFor(s.keyCount))
	}
}
