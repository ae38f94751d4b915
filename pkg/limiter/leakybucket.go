package limiter

import "time"

// A leaky bucket assigns each request a departure time. A request delays the next
// departure by cost / rate. A future departure never moves or shrinks, so a refund
// from the middle of the queue leaves a gap of known length that a new request can
// fill. The history holds the gaps: each entry is a gap's end time and its length
// in nanoseconds.

func newGap(start, end time.Duration) entry { return entry{end, Amount(end - start)} }
func (e entry) gapStart() time.Duration     { return e.timestamp - time.Duration(e.amount) }

func (c *counter) reserveDeparture(now time.Duration, t *resolvedLimit, cost Amount, maxWait time.Duration) (wait, departure time.Duration) {
	if c.timestamp <= now {
		c.rateOrLength = max(c.rateOrLength, t.rateOrLength)
	}
	departure = c.timestamp + c.effectiveRate(t).durationOf(c.used)
	if departure <= now {
		departure = now
		c.used, c.timestamp, c.rateOrLength, c.limited = 0, now, t.rateOrLength, false
	}
	if i, start, end := c.history.findGap(now, t, cost); i >= 0 {
		if start-now <= maxWait {
			c.history.fillGap(i, end)
		}
		return start - now, start
	}
	wait = departure - now
	switch {
	case wait <= maxWait:
		c.used, c.timestamp, c.rateOrLength = cost, departure, t.rateOrLength
		c.limited = c.limited || !t.covers(t.maxWait, cost)
	case wait > t.maxWait && c.rateOrLength < t.rateOrLength:
		// The higher rate applies after the last queued request has departed.
		wait = min(wait, c.timestamp+max(t.maxWait, t.durationOf(c.used))-now)
	}
	return wait, departure
}

// findGap returns the index of the first gap that cost fits in, or -1, and the
// interval that it would occupy.
func (h *history) findGap(now time.Duration, t *resolvedLimit, cost Amount) (i int, start, end time.Duration) {
	if len(h.liveEntries()) == 0 {
		return -1, 0, 0
	}
	h.head += h.search(now + 1)
	length := t.durationOf(cost)
	for i, g := range h.liveEntries() {
		start = max(g.gapStart(), now)
		if start+length <= g.timestamp {
			return i, start, start + length
		}
	}
	return -1, 0, 0
}

func (h *history) fillGap(i int, until time.Duration) {
	g := &h.liveEntries()[i]
	switch {
	case until < g.timestamp:
		*g = newGap(until, g.timestamp)
	case i == 0:
		h.head++
	default:
		h.remove(i)
	}
}

// addGap records a gap, and merges it with adjacent or overlapping gaps.
func (h *history) addGap(start, end time.Duration) {
	i := h.search(start)
	for i < len(h.liveEntries()) && h.liveEntries()[i].gapStart() <= end {
		start, end = min(start, h.liveEntries()[i].gapStart()), max(end, h.liveEntries()[i].timestamp)
		h.remove(i)
	}
	h.insert(i, newGap(start, end))
}

func (c *counter) refundDeparture(now time.Duration, t *resolvedLimit, r Receipt) {
	switch {
	case r.chargeTime == c.timestamp:
		c.used = c.used.addClamped(-r.Cost)
	case now < r.chargeTime && r.chargeTime < c.timestamp && c.reserveEntry(now):
		c.history.addGap(r.chargeTime, min(r.chargeTime+r.effectiveRate(t).durationOf(r.Cost), c.timestamp))
	}
	// A gap at the end of the queue shortens it.
	if gaps := c.history.liveEntries(); c.used == 0 && len(gaps) > 0 && gaps[len(gaps)-1].timestamp >= c.timestamp {
		c.timestamp = gaps[len(gaps)-1].gapStart()
		c.history.remove(len(gaps) - 1)
	}
}

func (s *state) adjustQueue(now time.Duration, delta Amount) {
	if delta > 0 || s.timestamp <= now {
		s.used = s.used.addClamped(delta)
	}
}

// queuedAmount returns the amount that must drain before the queue is empty.
func (s *state) queuedAmount(now time.Duration, f exactRate) Amount {
	if now >= s.timestamp {
		return s.used.addClamped(-f.amountIn(now - s.timestamp))
	}
	return s.used.addClamped(max(f.amountIn(s.timestamp-now), 1))
}

// fillQueueResult sets r.Remaining to the number of one-unit requests that could
// still be queued within maxWait.
func (c *counter) fillQueueResult(now time.Duration, t *resolvedLimit, r *Result) {
	f, latest := c.effectiveRate(t), now+t.maxWait
	r.Used, r.Reset = c.queuedAmount(now, f), max(c.timestamp+f.durationOf(c.used)-now, 0)
	if r.Reset <= t.maxWait {
		r.Remaining = t.amountIn(t.maxWait-r.Reset) + One
	}
	for _, g := range c.history.liveEntries() {
		start := max(g.gapStart(), now)
		if r.Remaining >= t.capacity || start > latest {
			break
		}
		r.Remaining += min(t.amountIn(g.timestamp-start), t.amountIn(latest-start)+One) / One * One
	}
	r.Remaining = min(r.Remaining, t.capacity)
}
