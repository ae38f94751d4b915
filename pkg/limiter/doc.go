// Package limiter counts each key's usage of a rate limit, with one of five
// algorithms, in bounded memory.
//
// [New] creates a single limiter, and [NewKeyed] creates one limiter per key. Both
// wrap a lower layer: a [Store] owns a memory budget, and each [Table] in it holds
// the counters of one rule. Every call to a table receives the time and the
// [Limit]. A table never reads a clock, sleeps or starts a goroutine, so it can
// replay a log as well as serve live traffic.
//
// Amounts are integer millionths and times are nanoseconds. They are multiplied in
// 128 bits, so rounding errors do not accumulate while a limit is unchanged.
//
// Lock order: a shard, then its table's directory or the store's table list. A
// second shard is only acquired with TryLock.
package limiter
