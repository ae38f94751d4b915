package limiter

import (
	"slices"
	"sync"
	"time"
	"unsafe"
)

// A cell is one key in 32 bytes: its state, and 79 bits of its fingerprint.
type cell struct {
	id uint64 // zero if the cell is empty
	state
}

// id and fingerprintHigh are the parts of a key that its cell stores. The low bits
// of id select the shard, and the high bits select the index in it.
func (k Key) id() uint64              { return k.lo | occupied }
func (k Key) fingerprintHigh() uint16 { return uint16(k.hi >> 48) }

const (
	occupied = 1 << 31 // set in every id

	cellBytes    = int64(unsafe.Sizeof(cell{}))
	pointerBytes = int64(unsafe.Sizeof(uintptr(0)))

	// A shard with fewer cells than this keeps a load factor under 0.5, for speed,
	// while memory allows.
	smallShardCells = 256
)

// A shard is a hash table with linear probing, guarded by one mutex. Its cells
// contain no pointers, so the garbage collector does not scan them, and a lookup
// usually costs one cache miss.
type shard struct {
	// Every request reads this cache line, and writes to it are rare.
	cells     []cell
	histories []*history // parallel to cells; nil until a cell has a history
	nextSweep time.Duration
	table     *Table

	mu          sync.Mutex
	keyCount    int
	bytes       int64 // size of cells and histories
	scratch     state // backs a transient counter
	prefix      uint32
	depth       uint8 // the shard owns the keys whose low depth bits are prefix
	overflowing bool  // the last insertion failed for lack of memory
	_           [8]byte
}

// The maximum load factor is 0.9. A shard grows in small steps, which keeps the
// memory per key under 40 bytes.
func (s *shard) isFull() bool { return s.keyCount >= len(s.cells)*9/10 }
func (s *shard) shouldGrow() bool {
	return s.isFull() || len(s.cells) < smallShardCells && s.keyCount >= len(s.cells)/2
}
func minCapacityFor(keys int) int    { return keys + keys/5 + 2 }
func growthCapacityFor(keys int) int { return max(minCapacityFor(keys), min(3*keys, smallShardCells)) }

func (s *shard) homeIndex(id uint64) int { return int(id >> 32 * uint64(len(s.cells)) >> 32) }

func (s *shard) nextIndex(i int) int {
	i++
	if i == len(s.cells) {
		return 0
	}
	return i
}

// findKey returns the index of key's cell, or -1. It avoids calls so that it stays
// within the inlining budget, which saves 4 ns.
func (s *shard) findKey(key Key) int {
	id := key.lo | occupied
	for i := s.homeIndex(id); i < len(s.cells); {
		c := &s.cells[i]
		if c.id == id && c.fingerprintHigh == uint16(key.hi>>48) {
			return i
		}
		if c.id == 0 {
			break
		}
		i++
		if i == len(s.cells) {
			i = 0
		}
	}
	return -1
}

func (s *shard) bindCounter(c *counter, i int) {
	c.state, c.history, c.shard, c.index = &s.cells[i].state, nil, s, i
	if s.histories != nil {
		c.history = s.histories[i]
	}
}

func (s *shard) bindOrTransient(now time.Duration, c *counter, i int) {
	if i >= 0 {
		s.bindCounter(c, i)
		return
	}
	s.scratch = state{timestamp: now}
	*c = counter{state: &s.scratch, transient: true}
}

// addKey inserts key and returns its cell index. The shard must not be full.
func (s *shard) addKey(now time.Duration, key Key) int {
	s.table.keyCount.Add(1)
	return s.insertCell(cell{key.id(), state{timestamp: now, fingerprintHigh: key.fingerprintHigh()}})
}

func (s *shard) insertCell(c cell) int {
	i := s.homeIndex(c.id)
	for s.cells[i].id != 0 {
		i = s.nextIndex(i)
	}
	s.cells[i] = c
	s.keyCount++
	return i
}

// removeCell deletes the cell at index hole, with backward-shift deletion.
func (s *shard) removeCell(hole int) {
	s.freeHistory(hole)
	probeDistance := func(i, j int) uint { return uint(i - j) } // unsigned wraparound preserves the circular order
	for i := s.nextIndex(hole); s.cells[i].id != 0; i = s.nextIndex(i) {
		if probeDistance(i, s.homeIndex(s.cells[i].id)) < probeDistance(i, hole) {
			continue
		}
		s.cells[hole] = s.cells[i]
		if s.histories != nil {
			s.histories[hole], s.histories[i] = s.histories[i], nil
		}
		hole = i
	}
	s.cells[hole] = cell{}
	s.keyCount--
	s.table.keyCount.Add(-1)
}

// removeMatching removes the keys for which match returns true, and returns their count.
func (s *shard) removeMatching(match func(counter) bool) int {
	var c counter
	before := s.keyCount
	for i := range s.cells {
		for s.bindCounter(&c, i); s.cells[i].id != 0 && match(c); s.bindCounter(&c, i) {
			s.removeCell(i)
		}
	}
	return before - s.keyCount
}

func (s *shard) resize(size int) { s.rehash(s.cells, s.histories, size) }

// rehash replaces the shard's contents with the elements of cells that it owns, in
// a table of at least size cells.
func (s *shard) rehash(cells []cell, histories []*history, size int) {
	s.cells = slices.Grow([]cell(nil), size)
	s.cells = s.cells[:cap(s.cells)] // use the allocation's full size class
	s.histories, s.keyCount = nil, 0
	for i, c := range cells {
		if c.id == 0 || !s.owns(c.id) {
			continue
		}
		if at := s.insertCell(c); histories != nil && histories[i] != nil {
			s.setHistory(at, histories[i])
		}
	}
	s.updateByteCount()
}

func (s *shard) updateByteCount() {
	bytes := cellBytes*int64(len(s.cells)) + pointerBytes*int64(len(s.histories))
	s.table.addBytes(bytes - s.bytes)
	s.bytes = bytes
}

// historyCost returns the bytes that one more history would add.
func (s *shard) historyCost() int64 {
	return historyBytes + pointerBytes*int64(len(s.cells)-len(s.histories))
}

func (s *shard) setHistory(i int, h *history) {
	if s.histories == nil {
		s.histories = make([]*history, len(s.cells))
	}
	s.histories[i] = h
}

// addHistory allocates a history for cell i. It returns nil if the memory budget is exhausted.
func (s *shard) addHistory(now time.Duration, i int) *history {
	if !s.table.reserveMemory(now, s.historyCost(), forKnownKey) {
		return nil
	}
	s.setHistory(i, newHistory())
	s.table.addBytes(historyBytes)
	s.updateByteCount()
	return s.histories[i]
}

func (s *shard) freeHistory(i int) {
	if s.histories != nil {
		s.table.addBytes(-s.histories[i].bytes())
		s.histories[i] = nil
	}
}
