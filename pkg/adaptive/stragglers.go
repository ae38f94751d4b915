package adaptive

import (
	"sync/atomic"
	"time"
)

// stragglerFilter finds a minority of requests that take far longer than the rest of their route, such as those for
// a shard that is down. A queue would have delayed the requests that overtake them, and shedding would not help them.
type stragglerFilter struct {
	// A request that takes longer than threshold is slow. It is a straggler if it also began before noQueueUntil,
	// which is 0 unless slow requests are a minority. Both are durations.
	threshold, noQueueUntil atomic.Int64
	// slowCount and hasStraggler are since the last tick.
	slowCount    atomic.Int64
	hasStraggler atomic.Bool

	// The Limiter's lock guards the rest.
	slowShare float64
	// lastLatency is the mean of the last tick that had successes, and usualLatency the lower of the last two. Both are in seconds.
	lastLatency, usualLatency float64
	// isActive reports that there have been stragglers lately.
	isActive bool
}

// isStraggler counts a request that has ended.
func (f *stragglerFilter) isStraggler(start, latency time.Duration) bool {
	if int64(latency) <= f.threshold.Load() {
		return false
	}
	f.slowCount.Add(1)
	if int64(start) >= f.noQueueUntil.Load() {
		return false
	}
	f.hasStraggler.Store(true)
	return true
}

// update follows a tick of a route whose recent latency is in seconds.
func (f *stragglerFilter) update(t tick, b baseline, latency float64, isLimited bool) {
	if t.successes.count > 0 {
		f.lastLatency, f.usualLatency = t.successes.mean(), min(t.successes.mean(), f.lastLatency)
	}
	isCacheHit := f.usualLatency < cacheHitRatio*b.mean
	if !isCacheHit { // latency includes any straggler that was a sample.
		latency = min(latency, f.usualLatency)
	}
	// A minority that the baseline includes, such as cache misses, takes about 1 + CV² times the mean.
	f.threshold.Store(int64(toDuration(stragglerRatio*(1+square(b.cv))*max(b.mean, latency) + schedulingDelay + b.noise)))
	if t.finished == 0 {
		return
	}
	slowCount := f.slowCount.Swap(0)
	f.slowShare = updateShare(f.slowShare, slowCount, t.finished, stragglerMemory)
	isMinority := f.slowShare < maxStragglerShare
	f.isActive = (f.hasStraggler.Swap(false) || f.isActive) && isMinority && f.slowShare > minStragglerShare
	switch {
	case !isMinority:
		f.noQueueUntil.Store(0)
	case t.successes.count == 0:
	case isLimited && !isCacheHit && slowCount == 0 && b.ratio(t.successes) < maxNormalRatio:
		// A small limit lets nothing overtake, but no limit lets a queue form at once.
		f.noQueueUntil.Store(int64(t.now + b.times(1)))
	default:
		f.noQueueUntil.Store(max(f.noQueueUntil.Load(), int64(t.now-toDuration(overtakingLatencies*t.successes.mean()))))
	}
}
