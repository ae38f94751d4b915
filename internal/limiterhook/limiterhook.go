// Package limiterhook carries the operations of package limiter that only a counter store needs, so
// that they are not part of its public API. Use them through package counterstore.
package limiterhook

import "time"

// RemoteOperations is set when package limiter is initialized. Its type is unnamed here, because its
// methods refer to that package's types; package counterstore declares them.
var RemoteOperations any

// State is the state of a counter in a remote store. Amounts are in the units of limiter.Amount.
type State struct {
	// Rate and Period are those under which a bucket was last charged.
	Rate   int64
	Period time.Duration
	// Used is a token bucket's usage at At, a leaky bucket's last cost, the current
	// window's usage, or the sum of a log.
	Used int64
	// At is a token bucket's reference time, a leaky bucket's last departure, the
	// current window's end, or the time of a log's last entry.
	At time.Duration
	// Start is the start of a sliding window, and Previous is the previous window's usage.
	Start    time.Duration
	Previous int64
	// Entries is in timestamp order.
	Entries []Entry
}

// Entry is the end and usage of a reserved future window, or the end and length in nanoseconds of a
// gap in a leaky bucket's queue.
type Entry struct {
	At     time.Duration
	Amount int64
}
