package adaptive

import (
	"math"
	"time"
)

// slots counts the requests in flight against a limit that may be fractional: a
// replica's share of a bottleneck can be 2.5 requests, or 0.1.
type slots struct {
	// Requests are counted in two generations, by their start time. Older ones have expired.
	current, previous           int
	currentStart, previousStart time.Duration
	// credit is the integral of the limit minus the count, in request-seconds.
	credit    float64
	updatedAt time.Duration
	// nextStart is the earliest start of the next request, while a probe paces them.
	nextStart time.Duration
	// lastEnd is when a request last ended.
	lastEnd time.Duration
}

func (s *slots) count() int { return s.current + s.previous }

// hasRoom allows the fractional part of limit while the credit lasts, so that the count
// averages limit. If idleTime is set and limit is 1 or less, requests instead run one at a time, idleTime apart.
func (s *slots) hasRoom(limit float64, idleTime time.Duration) bool {
	count := float64(s.count())
	if idleTime > 0 && limit <= 1 {
		return count == 0 && s.updatedAt >= max(s.nextStart, s.lastEnd+idleTime)
	}
	return s.updatedAt >= s.nextStart && (count+1 <= limit || count < limit && s.credit >= 0)
}

func (s *slots) release(start time.Duration) {
	s.lastEnd = s.updatedAt
	switch {
	case start >= s.currentStart:
		s.current = max(s.current-1, 0)
	case start >= s.previousStart:
		s.previous = max(s.previous-1, 0)
	}
}

// advance integrates the credit, and expires requests that are one to two times lifetime old.
func (s *slots) advance(now time.Duration, limit, maxDebt, maxCredit float64, lifetime time.Duration) {
	if !math.IsInf(limit, 1) {
		s.credit += (limit - float64(s.count())) * (now - s.updatedAt).Seconds()
		s.credit = clamp(s.credit, -maxDebt, maxCredit)
	}
	s.updatedAt = now
	if now-s.currentStart >= lifetime {
		s.previous, s.previousStart = s.current, s.currentStart
		s.current, s.currentStart = 0, now
	}
}
