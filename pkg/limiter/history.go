package limiter

import (
	"slices"
	"sort"
	"time"
	"unsafe"
)

// history is the variable-size part of a counter. The sliding algorithms always
// have one. A fixed window or a leaky bucket gets one when requests wait.
type history struct {
	entries []entry // sorted by timestamp; entries before head have expired
	head    int

	start    time.Duration // sliding window: start of the current window
	previous Amount        // sliding window: usage of the previous window
	period   time.Duration // sliding log
	expired  Amount        // sliding log: the running total before head

	inline [2]entry // backing array of entries until it grows
}

type entry struct {
	timestamp time.Duration
	amount    Amount
}

const (
	historyBytes = int64(unsafe.Sizeof(history{}))
	entryBytes   = int64(unsafe.Sizeof(entry{}))
)

func newHistory() *history {
	h := new(history)
	h.entries = h.inline[:0]
	return h
}

func (h *history) bytes() int64 {
	switch {
	case h == nil:
		return 0
	case cap(h.entries) == len(h.inline):
		return historyBytes
	}
	return historyBytes + entryBytes*int64(cap(h.entries))
}

func (h *history) clear() { *h = history{entries: h.entries[:0]} }

func (h *history) liveEntries() []entry {
	if h == nil {
		return nil
	}
	return h.entries[h.head:]
}

// search returns the index of the first live entry that is not before at.
func (h *history) search(at time.Duration) int {
	live := h.liveEntries()
	if len(live) == 0 || live[0].timestamp >= at {
		return 0
	}
	return sort.Search(len(live), func(i int) bool { return live[i].timestamp >= at })
}

// push and insert require a preceding call to counter.reserveEntry.
func (h *history) push(e entry)          { h.entries = append(h.entries, e) }
func (h *history) insert(i int, e entry) { h.entries = slices.Insert(h.entries, h.head+i, e) }
func (h *history) remove(i int)          { h.entries = slices.Delete(h.entries, h.head+i, h.head+i+1) }

// resize moves the live entries to an array of the given size, and returns the
// change in bytes.
func (h *history) resize(size int) int64 {
	before := h.bytes()
	h.entries, h.head = append(slices.Grow([]entry(nil), size), h.liveEntries()...), 0
	return h.bytes() - before
}

// shrink frees most of an array that is mostly unused, and returns the change in bytes.
func (h *history) shrink() int64 {
	if h == nil || cap(h.entries) <= 4*(len(h.liveEntries())+2) {
		return 0
	}
	return h.resize(2 * (len(h.liveEntries()) + 2))
}

// ensureHistory allocates the counter's history if it has none. It returns false
// if the memory budget is exhausted or the counter is transient.
func (c *counter) ensureHistory(now time.Duration) bool {
	switch {
	case c.history != nil, c.transient:
	case c.shard == nil:
		c.history = newHistory()
	default:
		c.history = c.shard.addHistory(now, c.index)
	}
	return c.history != nil
}

func (c *counter) freeHistory() {
	if c.history != nil && c.shard != nil {
		c.shard.freeHistory(c.index)
	}
	c.history = nil
}

// reserveEntry ensures capacity for one more entry. It returns false if the memory
// budget is exhausted.
func (c *counter) reserveEntry(now time.Duration) bool {
	if !c.ensureHistory(now) {
		return false
	}
	h := c.history
	size := cap(h.entries)
	switch {
	case len(h.entries) < size:
	case h.head > size/4:
		h.entries, h.head = slices.Delete(h.entries, 0, h.head), 0
	case c.shard == nil:
		h.resize(2 * size)
	case c.shard.table.reserveMemory(now, entryBytes*int64(size), forKnownKey):
		c.shard.table.addBytes(h.resize(2 * size))
	default:
		return false
	}
	return true
}
