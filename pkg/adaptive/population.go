package adaptive

import "time"

// populationTracker follows the number of a route's requests that wait or are in flight.
// Random arrivals make it drift. A fixed number of callers that each wait for their response keep it constant.
type populationTracker struct {
	peak int
	// since is when the number last passed peak, or fell well below it.
	since time.Duration
}

func (p *populationTracker) update(now time.Duration, count int) {
	if count > p.peak || float64(count+1) < (1-closedLoopTolerance)*float64(p.peak) {
		p.peak, p.since = count, now
	}
}

func (p *populationTracker) isConstant(now, burstTimeout time.Duration) bool {
	return p.peak > 0 && (now-p.since).Seconds() > closedLoopTimeoutShare*burstTimeout.Seconds()
}
