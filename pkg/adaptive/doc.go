// Package adaptive keeps a service responding when it is offered more than it
// can do. It needs no configuration, and no communication between replicas.
//
// A [Limiter] guards work that waits: for a pool, a lock or another service. Each
// route is unlimited while it is healthy. When a route has a backlog, a probe
// finds out whether requests are queueing or the service has only become slower.
// In the first case a feedback controller holds the route's latency a small
// margin above its baseline, and in the second the baseline is raised.
//
// A [Process] guards the CPU. A CPU-bound Go server queues its requests in the
// kernel and the scheduler, where no handler can see them. The Process measures
// that delay, and admits requests in small batches while it is long.
//
// Both hold the excess in a queue, which serves higher priorities first and
// tenants that flood last, and sheds only once it has stood for a while.
//
// # Terms
//
//   - A route is the requests with one method and one path pattern.
//   - A route's baseline is its mean latency when nothing queues.
//   - The latency ratio is latency divided by the baseline.
//   - The effective concurrency is the requests in flight divided by that ratio:
//     by Little's law, those that are being served and are not waiting.
//
// # Time and locks
//
// Methods that take now expect the time elapsed on one monotonic clock since any
// fixed start. [Limiter.Acquire] reads a clock of its own instead. The wall clock
// is read only to choose when to probe.
//
// A healthy route's requests touch only atomics, except that one of them runs the
// controller every 1 to 25 ms. Each Limiter has one mutex, as has the CPU gate,
// and neither takes the other's.
package adaptive
