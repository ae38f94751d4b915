package limiter

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// A directory maps the low bits of a key to its shard (extendible hashing). A
// table starts with one shard, so an idle rule uses almost no memory. Shards split
// at small sizes up to earlySplitDepth, to reduce lock contention, and after that
// at maxShardKeys, which bounds the work done under one lock.
type directory []atomic.Pointer[shard]

const (
	shardBytes      = int64(unsafe.Sizeof(shard{})) + 2*pointerBytes
	earlySplitDepth = 7 // 128 shards
	maxShardKeys    = 8192
	// overflowCounters is the number of counters of each kind that new keys share when
	// a table is full.
	overflowCounters = 64
)

// forKind returns the key of k's counter of the given kind.
func (k Key) forKind(kind Algorithm) Key {
	if kind >= slotCount {
		k.lo ^= uint64(kind) * 0x9e3779b97f4a7c15
	}
	return k
}

// overflowKey returns the key of the overflow counter that k maps to.
func (k Key) overflowKey(kind Algorithm) Key {
	return Key{lo: k.hi % overflowCounters << (64 - 6)}.forKind(kind)
}

func (t *Table) findShard(key Key) *shard {
	shards := *t.directory.Load()
	return shards[key.lo&uint64(len(shards)-1)].Load()
}

// lockShard locks key's shard, and returns it with the key's cell index, or -1.
func (t *Table) lockShard(key Key) (*shard, int) {
	s := t.findShard(key)
	s.mu.Lock()
	for !s.owns(key.lo) { // the shard split before the lock was acquired
		s.mu.Unlock()
		s = t.findShard(key)
		s.mu.Lock()
	}
	return s, s.findKey(key)
}

// openCounter locks key's shard, binds c to key's counter, and returns the locked
// shard. If the key has no counter, c is a new counter or an overflow counter, or
// a transient counter if create is false.
func (t *Table) openCounter(now time.Duration, key Key, kind Algorithm, create bool, c *counter) *shard {
	s := t.findShard(key)
	s.mu.Lock()
	i := s.findKey(key)
	if i < 0 || now >= s.nextSweep {
		return t.openCounterSlow(now, key, kind, create, c, s, i)
	}
	s.bindCounter(c, i)
	return s
}

// openCounterSlow completes openCounter when the key is absent or the shard is due
// for a sweep.
func (t *Table) openCounterSlow(now time.Duration, key Key, kind Algorithm, create bool, c *counter, s *shard, i int) *shard {
	if now >= s.nextSweep {
		s.sweep(now)
		i = s.findKey(key)
	}
	if i < 0 && (!s.owns(key.lo) || create && s.split(now)) {
		s.mu.Unlock()
		return t.openCounter(now, key, kind, create, c)
	}
	if i < 0 && create {
		i = s.insertKey(now, key, kind)
	}
	if i < 0 && s.overflowing {
		s.mu.Unlock()
		return t.openOverflow(now, key, kind, create, c)
	}
	s.bindOrTransient(now, c, i)
	return s
}

func (t *Table) openOverflow(now time.Duration, key Key, kind Algorithm, create bool, c *counter) *shard {
	s, key := &t.overflow, key.overflowKey(kind)
	s.mu.Lock()
	i := s.findKey(key)
	if create && !t.closed.Load() {
		t.countOverflow()
		if i < 0 && kind != strikeCount { // shared strikes would block unrelated keys
			if s.isFull() {
				s.resize(minCapacityFor(s.keyCount))
			}
			i = s.addKey(now, key)
		}
	}
	s.bindOrTransient(now, c, i)
	return s
}

// reopenCounter is openCounter for the counter that received an earlier charge.
func (t *Table) reopenCounter(now time.Duration, key Key, kind Algorithm, overflow bool, c *counter) *shard {
	if overflow {
		return t.openOverflow(now, key, kind, false, c)
	}
	s, i := t.lockShard(key)
	s.bindOrTransient(now, c, i)
	return s
}

// forEachShard calls visit for each shard with its lock held. A shard created by a
// concurrent split has a greater prefix than its parent, so it is also visited.
func (t *Table) forEachShard(visit func(*shard)) {
	locked := func(s *shard) {
		s.mu.Lock()
		defer s.mu.Unlock()
		visit(s)
	}
	for i := 0; i < len(*t.directory.Load()); i++ {
		if s := (*t.directory.Load())[i].Load(); int(s.prefix) == i {
			locked(s)
		}
	}
	locked(&t.overflow)
}

func (s *shard) owns(id uint64) bool { return id&(1<<s.depth-1) == uint64(s.prefix) }

// split moves about half of the keys to a new shard, if s has reached its split threshold.
func (s *shard) split(now time.Duration) bool {
	splitThreshold := maxShardKeys
	if s.depth < earlySplitDepth {
		splitThreshold = 2 << s.depth
	}
	if s.keyCount < splitThreshold || !s.table.reserveMemory(now, shardBytes+int64(max(2*growthCapacityFor(s.keyCount/2)-len(s.cells), 0))*cellBytes, forNewKey) {
		return false
	}
	sibling := &shard{table: s.table, prefix: s.prefix | 1<<s.depth, depth: s.depth + 1, nextSweep: nextSweepTime(now)}
	movedCount := 0
	for _, c := range s.cells {
		if c.id != 0 && sibling.owns(c.id) {
			movedCount++
		}
	}
	sibling.rehash(s.cells, s.histories, growthCapacityFor(movedCount))
	s.depth++
	s.resize(growthCapacityFor(s.keyCount - movedCount))
	s.table.addBytes(shardBytes)
	s.table.publishShard(sibling)
	return true
}

func (t *Table) publishShard(s *shard) {
	t.directoryMu.Lock()
	defer t.directoryMu.Unlock()
	shards := *t.directory.Load()
	if old := shards; len(old) < 1<<s.depth {
		shards = make(directory, 2*len(old))
		for i := range shards {
			shards[i].Store(old[i%len(old)].Load())
		}
	}
	for i := int(s.prefix); i < len(shards); i += 1 << s.depth {
		shards[i].Store(s)
	}
	t.directory.Store(&shards)
}
