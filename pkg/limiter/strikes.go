package limiter

import "time"

// Strike records a refusal of key, and reports whether the key is now blocked.
// When the count reaches after within period of the first refusal, the key is
// blocked for period, and the count then resets. Strikes during a block do not
// extend it.
//
// A blocked key is never evicted. Strikes are not recorded for a key that a full
// table cannot store.
func (t *Table) Strike(now Time, key Key, after int, period time.Duration) (blocked bool) {
	if after <= 0 || period <= 0 {
		return false
	}
	end := now.Elapsed + min(period, maxDuration)
	var c counter
	s := t.openCounter(now.Elapsed, key.forKind(strikeCount), strikeCount, true, &c)
	defer s.mu.Unlock()
	if c.transient {
		return false
	}
	if c.algorithm != strikeCount || now.Elapsed >= c.timestamp {
		c.algorithm, c.used, c.timestamp, c.limited = strikeCount, 0, end, false
	}
	if c.limited {
		return true
	}
	// A strike counts as one unit of usage when eviction compares keys.
	c.used += One
	if c.used.Whole() < int64(after) {
		return false
	}
	c.timestamp, c.limited = end, true
	for {
		latest := t.blockedUntil.Load()
		if latest >= int64(end) || t.blockedUntil.CompareAndSwap(latest, int64(end)) {
			return true
		}
	}
}

// Blocked returns the remaining block time of key, or zero. While no key is
// blocked, it costs one atomic load.
func (t *Table) Blocked(now Time, key Key) time.Duration {
	if int64(now.Elapsed) >= t.blockedUntil.Load() {
		return 0
	}
	s, i := t.lockShard(key.forKind(strikeCount))
	defer s.mu.Unlock()
	if i < 0 || !s.cells[i].limited {
		return 0
	}
	return max(s.cells[i].timestamp-now.Elapsed, 0)
}
