package limiter

import "time"

// state is the fixed-size part of a key's counter. It is self-describing, so that
// a sweep can compute a key's usage without the key's limit.
//
//	              used                timestamp              rateOrLength
//	token bucket  usage at timestamp  reference time         refill rate
//	leaky bucket  last cost           last departure         drain rate
//	windows       current usage       current window's end   window length
//	sliding log   (all of its state is in the history)
//	slots         slots held          last acquisition
//	strikes       refusal count       end of count or block
//
// The zero state is a token bucket that is full.
type state struct {
	used            Amount
	timestamp       time.Duration
	rateOrLength    float32
	algorithm       Algorithm
	limited         bool   // the key reached its limit since it was last idle, and must not be evicted
	fingerprintHigh uint16 // 16 more bits of the key's fingerprint, stored in the struct's padding
}

// A counter is a handle to one key's state. It is valid while the shard's lock is held.
type counter struct {
	*state
	history   *history // nil until needed
	shard     *shard   // nil if the counter is not in a table
	index     int      // cell index in shard
	transient bool     // a placeholder for a key without a counter; changes are discarded
}

// unimplementedError is the panic value of a switch that has no case for an
// algorithm. Limits are clamped to Algorithms(), and the tests run every one of
// those, so only an incompletely added algorithm can cause it.
type unimplementedError Algorithm

func (e unimplementedError) Error() string {
	return "limiter: algorithm " + Algorithm(e).String() + " is not implemented for this operation"
}

// noCharge is a negative maxWait: take computes the delay and does not charge the counter.
const noCharge time.Duration = -1

// take returns the delay before cost can be admitted, and charges cost if that
// delay is at most maxWait. cost must not exceed t.capacity. chargeTime identifies
// the charge in a Receipt.
func (c *counter) take(now Time, t *resolvedLimit, cost Amount, maxWait time.Duration) (wait, chargeTime time.Duration) {
	if c.algorithm != t.algorithm && !c.convert(now, t) {
		bucket := t.toTokenBucket()
		return c.take(now, &bucket, cost, maxWait)
	}
	switch c.algorithm {
	case TokenBucket:
		wait = c.takeTokens(now.Elapsed, t, cost, maxWait)
	case LeakyBucket:
		wait, chargeTime = c.reserveDeparture(now.Elapsed, t, cost, maxWait)
	case SlidingLog:
		wait, chargeTime = c.takeFromLog(now.Elapsed, t, cost, maxWait)
	case FixedWindow, SlidingWindow:
		wait, chargeTime = c.takeFromWindow(now, t, cost, maxWait)
	default:
		panic(unimplementedError(c.algorithm))
	}
	if wait > 0 && maxWait != noCharge {
		c.limited = true
	}
	return wait, chargeTime
}

// allow takes one unit with a maxWait of 0.
func (c *counter) allow(now Time, t *resolvedLimit) bool {
	if t.capacity < One {
		return false
	}
	wait, _ := c.take(now, t, One, 0)
	return wait == 0
}

// decide calls take and fills in every field of r.
func (c *counter) decide(now Time, t *resolvedLimit, cost Amount, charge bool, r *Result) {
	if t.amount == 0 {
		r.Verdict, r.Used = ZeroRate, c.usage(now.Elapsed)
		return
	}
	if cost > t.capacity {
		r.Verdict, cost = TooLarge, 0
	}
	cost = max(cost, 0)
	maxWait := noCharge
	if charge && cost > 0 {
		maxWait = t.maxWait
	}
	wait, chargeTime := c.take(now, t, cost, maxWait)
	c.fillResult(now, t, r)
	r.setVerdict(t, wait)
	if r.Verdict > Delayed || maxWait == noCharge {
		return
	}
	r.Receipt = Receipt{Cost: cost, chargeTime: chargeTime, rateOrLength: t.rateOrLength, kind: c.algorithm}
	if c.algorithm == TokenBucket {
		r.Receipt.chargeTime, r.Receipt.rateOrLength = now.Elapsed+r.Reset, c.rateOrLength
	}
}

// fillResult sets r.Used, r.Remaining and r.Reset. take must already have advanced
// the counter to now.
func (c *counter) fillResult(now Time, t *resolvedLimit, r *Result) {
	switch c.algorithm {
	case TokenBucket:
		if t.algorithm != TokenBucket {
			bucket := t.toTokenBucket()
			t = &bucket
		}
		r.Used, r.Reset = c.level(now.Elapsed, c.effectiveRate(t))
	case LeakyBucket:
		c.fillQueueResult(now.Elapsed, t, r)
		return
	case SlidingLog:
		r.Used, r.Reset = c.history.logStatus(now.Elapsed)
	case FixedWindow, SlidingWindow:
		r.Used, r.Reset = c.windowStatus(now, t)
	default:
		panic(unimplementedError(c.algorithm))
	}
	r.Remaining = max(t.capacity-r.Used, 0)
}

// adjust adds delta to the usage, even if that exceeds the limit.
func (c *counter) adjust(now Time, t *resolvedLimit, delta Amount, r *Result) {
	if t.amount == 0 {
		c.decide(now, t, 0, false, r)
		return
	}
	delta = min(max(delta, -MaxAmount), MaxAmount)
	c.take(now, t, 0, noCharge)
	switch c.algorithm {
	case TokenBucket:
		bucket := t.toTokenBucket()
		c.adjustTokens(now.Elapsed, &bucket, delta)
	case LeakyBucket:
		c.adjustQueue(now.Elapsed, delta)
	case SlidingLog:
		c.adjustLog(now.Elapsed, delta)
	case FixedWindow, SlidingWindow:
		c.used = c.used.addClamped(delta)
	default:
		panic(unimplementedError(c.algorithm))
	}
	c.decide(now, t, 0, false, r)
	if delta > 0 && r.Remaining < max(delta, One) {
		c.limited = true
	}
}

// refund subtracts the part of a charge that still counts against the key.
func (c *counter) refund(now time.Duration, t *resolvedLimit, r Receipt) {
	if r.Cost <= 0 || r.kind != c.algorithm {
		return
	}
	r.Cost = min(r.Cost, MaxAmount)
	switch c.algorithm {
	case TokenBucket:
		c.refundTokens(now, t, r)
	case LeakyBucket:
		c.refundDeparture(now, t, r)
	case SlidingLog:
		c.history.refundLog(r)
	case FixedWindow, SlidingWindow:
		c.refundWindow(r)
	default:
		panic(unimplementedError(c.algorithm))
	}
}

// usage computes the key's current usage from its state only. A key with zero
// usage is idle and can be removed without losing information.
func (c *counter) usage(now time.Duration) Amount {
	switch c.algorithm {
	case TokenBucket:
		return max(c.used-rateFromFloat(c.rateOrLength).amountIn(max(now-c.timestamp, 0)), 0)
	case LeakyBucket:
		return c.queuedAmount(now, rateFromFloat(c.rateOrLength))
	case FixedWindow, SlidingWindow:
		return c.windowUsage(now)
	case SlidingLog:
		return c.history.logUsage(now)
	case strikeCount:
		if now >= c.timestamp {
			return 0
		}
		return c.used
	case slotCount:
		return c.used
	}
	panic(unimplementedError(c.algorithm))
}

// convert migrates the usage to t's algorithm or window length. It returns false
// if that requires a history and the memory budget is exhausted. The caller then
// falls back to a token bucket, which needs no history.
func (c *counter) convert(now Time, t *resolvedLimit) bool {
	used := c.usage(now.Elapsed)
	if !t.algorithm.needsHistory() {
		c.freeHistory()
	} else {
		if !c.ensureHistory(now.Elapsed) {
			return false
		}
		c.history.clear()
	}
	*c.state = state{timestamp: now.Elapsed, rateOrLength: t.rateOrLength, algorithm: t.algorithm, limited: c.limited && used > 0, fingerprintHigh: c.fingerprintHigh}
	switch t.algorithm {
	case TokenBucket, LeakyBucket:
		// Without the cap, a large window's usage could take years to drain from a slow bucket.
		c.used = min(used, t.capacity)
	case SlidingLog:
		c.history.period = t.period
		c.adjustLog(now.Elapsed, used)
	case FixedWindow, SlidingWindow:
		c.used, c.timestamp = used, t.windowEnd(now, now.Elapsed)
	default:
		panic(unimplementedError(c.algorithm))
	}
	return true
}
