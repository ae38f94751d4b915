package adaptive

import (
	"sync/atomic"
	"time"
)

// counters record a route's requests without a lock. Each stripe fills one cache line.
type counters [stripeCount]struct {
	admitted, shadow atomic.Int64
	// finished counts every outcome, and unsuccessful all but Success.
	finished, unsuccessful atomic.Int64
	// The latencies of the successes since takeLatencies, in ns and µs².
	nanoseconds, squares atomic.Uint64
	_                    [16]byte
}

// totals is a reading of counters.
type totals struct{ admitted, shadow, finished, successes int64 }

func (t totals) inFlight() int { return int(t.admitted - t.finished) }

func (c *counters) recordAdmission(req *Request) {
	s := &c[req.Core%stripeCount]
	s.admitted.Add(1)
	if req.Shadow {
		s.shadow.Add(1)
	}
}

func (c *counters) recordOutcome(stripe uint8, latency time.Duration, outcome Outcome) {
	s := &c[stripe%stripeCount]
	if outcome == Success {
		microseconds := uint64(min(latency, maxSampleLatency)) / uint64(time.Microsecond)
		s.nanoseconds.Add(uint64(latency))
		s.squares.Add(microseconds * microseconds)
	} else {
		s.unsuccessful.Add(1)
	}
	s.finished.Add(1)
}

// read loads finished first, so that neither inFlight nor successes is too high by a race.
func (c *counters) read() (t totals) {
	for i := range c {
		s := &c[i]
		finished := s.finished.Load()
		t.finished += finished
		t.successes += finished - s.unsuccessful.Load()
		t.admitted += s.admitted.Load()
		t.shadow += s.shadow.Load()
	}
	return t
}

// takeLatencies returns, in seconds, the latencies of the count successes since it was last called.
func (c *counters) takeLatencies(count int64) moments {
	latencies := moments{count: float64(count)}
	for i := range c {
		s := &c[i]
		if s.nanoseconds.Load() != 0 {
			latencies.sum += time.Duration(s.nanoseconds.Swap(0)).Seconds()
			latencies.squares += float64(s.squares.Swap(0)) * square(time.Microsecond.Seconds())
		}
	}
	return latencies
}
