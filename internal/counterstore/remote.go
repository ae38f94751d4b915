package counterstore

import (
	"time"

	"github.com/spillway-go/spillway/internal/limiterhook"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// Remote has the arithmetic of package limiter for counters that are stored outside the process.
var Remote = limiterhook.RemoteOperations.(RemoteOperations)

// RemoteOperations is implemented in pkg/limiter/remote.go. Its methods take values, because a
// pointer that is passed to an interface's method escapes to the heap.
type RemoteOperations interface {
	// GetPeriod returns the length of one period, or the nominal length of a calendar period.
	GetPeriod(limit limiter.Limit) time.Duration
	// GetWindowEnd returns the end of the window that contains wall. Both are in Unix nanoseconds.
	GetWindowEnd(limit limiter.Limit, wall int64) int64
	// DescribeState returns the result that a table would return for a request with the given cost
	// and wait that left the counter in state at now. The result has no receipt.
	DescribeState(state limiterhook.State, now limiter.Time, limit limiter.Limit, cost limiter.Amount, wait time.Duration) limiter.Result
	// MirrorResult overwrites key's counter with the usage in result, which comes from the store,
	// so that local counting can continue from that usage.
	MirrorResult(table *limiter.Table, now limiter.Time, key limiter.Key, limit limiter.Limit, result limiter.Result)
	// TakeShare is Table.Take for one of instanceCount instances that each count the whole limit
	// locally. It charges cost * instanceCount, so that each instance gets an equal share of the
	// remaining amount and of the rate. A cost that fits is admitted even if the multiplied charge
	// causes debt, so no share rounds to zero.
	TakeShare(table *limiter.Table, now limiter.Time, key limiter.Key, limit limiter.Limit, cost limiter.Amount, instanceCount int) limiter.Result
}
