package adaptive

import (
	"cmp"
	"slices"
	"time"
)

// Bottleneck is a route that has a concurrency limit.
type Bottleneck struct {
	Route string
	// State is probing, limiting or stalled. Signal is as in Status.
	State, Signal string
	// Limit may be fractional: under a limit of 0.5, one request is in flight for half of the time.
	Limit    float64
	InFlight int
	// Baseline is the route's latency without queueing, and Throughput its successes a second.
	Baseline   time.Duration
	Throughput float64
}

// Bottlenecks returns the routes that have a limit of their own, by descending throughput. A limit on
// all routes together, for Config.Max or a target, is only in Status.
func (l *Limiter) Bottlenecks() (bottlenecks []Bottleneck) {
	l.queues.mu.Lock()
	defer l.queues.mu.Unlock()
	for _, r := range l.routes.all {
		c := &r.controller
		b := Bottleneck{Route: r.name, InFlight: r.counters.read().inFlight(), Baseline: toDuration(c.baseline.mean), Throughput: c.throughput.rate()}
		switch {
		case r.isLimitedByDownstream():
			b.State, b.Signal, b.Limit = stateLimiting.String(), "downstream", float64(int(c.downstream.limit))
		case c.state() >= stateProbing:
			b.State, b.Signal, b.Limit = c.state().String(), c.signal, c.steadyLimit()
		default:
			continue
		}
		bottlenecks = append(bottlenecks, b)
	}
	slices.SortStableFunc(bottlenecks, func(a, b Bottleneck) int { return cmp.Compare(b.Throughput, a.Throughput) })
	return bottlenecks
}

// RouteName returns the name that Status and Bottlenecks use for the route of req, or "" if Admit has
// not seen that route. It takes no lock.
func (l *Limiter) RouteName(now time.Duration, req *Request) string {
	if r := l.routes.find(now, req); r != nil {
		return r.name
	}
	return ""
}
