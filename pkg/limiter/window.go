package limiter

import "time"

// A fixed window is a sliding window that ignores the previous window, so the two
// share this code. The state holds the current window. The history holds the
// previous window's usage, and one entry (end time and usage) for each future
// window in which waiting requests have a reservation.

type window struct {
	start, end     time.Duration
	previous, used Amount
}

// decayRate is the rate at which the previous window's usage stops counting.
func (w window) decayRate() exactRate { return exactRate{w.previous, w.end - w.start} }

// usageAt returns the weighted usage at now, which must be within the window.
func (w window) usageAt(now time.Duration) Amount {
	if w.previous == 0 {
		return w.used
	}
	return w.used.addClamped(w.previous - w.decayRate().amountIn(max(now-w.start, 0)))
}

// earliestAdmission returns the first instant in the window at which the usage is
// at most allowed, or the window's end if there is none.
func (w window) earliestAdmission(allowed Amount) time.Duration {
	headroom := allowed - w.used
	switch {
	case headroom < 0:
		return w.end
	case w.previous > headroom:
		return w.start + w.decayRate().durationOf(w.previous-headroom)
	}
	return w.start
}

func (c *counter) currentWindow() window {
	if c.algorithm == FixedWindow {
		return window{start: c.timestamp - 1, end: c.timestamp, used: c.used}
	}
	return window{start: min(c.history.start, c.timestamp-1), end: c.timestamp, previous: c.history.previous, used: c.used}
}

// nextWindow returns the window that follows w and is described by e.
func (c *counter) nextWindow(w window, e entry) window {
	next := window{start: w.end, end: e.timestamp, used: e.amount}
	if c.algorithm == SlidingWindow {
		next.previous = w.used
	}
	return next
}

// lastWindow returns the latest reserved window, or else the current window.
func (c *counter) lastWindow() window {
	w, reserved := c.currentWindow(), c.history.liveEntries()
	for _, e := range reserved[max(len(reserved)-2, 0):] {
		w = c.nextWindow(w, e)
	}
	return w
}

// advanceWindow makes the window that contains now the current window.
func (c *counter) advanceWindow(now Time, t *resolvedLimit) {
	for c.timestamp <= now.Elapsed {
		var w window
		if reserved := c.history.liveEntries(); len(reserved) > 0 {
			w = c.nextWindow(c.currentWindow(), reserved[0])
			c.history.head++
		} else {
			w = c.nextWindow(c.currentWindow(), entry{timestamp: t.nextWindowEnd(now, c.timestamp)})
			if w.end <= now.Elapsed {
				w = window{start: now.Elapsed, end: t.windowEnd(now, now.Elapsed)}
			}
		}
		c.used, c.timestamp = w.used, w.end
		if c.history != nil {
			c.history.start, c.history.previous = w.start, w.previous
		}
		c.limited = c.limited && (w.used > 0 || w.previous > 0)
	}
}

func (c *counter) takeFromWindow(now Time, t *resolvedLimit, cost Amount, maxWait time.Duration) (wait, end time.Duration) {
	if c.rateOrLength != t.rateOrLength {
		c.convert(now, t)
	}
	c.advanceWindow(now, t)
	allowed := t.capacity - cost
	w := c.currentWindow()
	// Charging an earlier sliding window would raise the usage of the reserved window after it.
	if c.algorithm == SlidingWindow || w.used > allowed {
		w = c.lastWindow()
	}
	admitTime := w.earliestAdmission(allowed)
	if admitTime == w.end {
		return c.reserveNextWindow(now, t, w, cost, maxWait)
	}
	if w.end != c.timestamp || admitTime > w.start {
		wait = max(admitTime-now.Elapsed, 0)
	}
	switch {
	case wait > maxWait:
	case w.end == c.timestamp:
		c.used += cost
		c.limited = c.limited || c.currentWindow().usageAt(now.Elapsed) > allowed
	default:
		reserved := c.history.liveEntries()
		reserved[len(reserved)-1].amount += cost
	}
	return wait, w.end
}

// reserveNextWindow charges cost to a new window after full, which is the last window.
func (c *counter) reserveNextWindow(now Time, t *resolvedLimit, full window, cost Amount, maxWait time.Duration) (wait, end time.Duration) {
	wait = full.end - now.Elapsed
	if c.algorithm == FixedWindow && wait > maxWait {
		return wait, 0 // a refusal skips the calendar computation
	}
	w := c.nextWindow(full, entry{timestamp: t.nextWindowEnd(now, full.end)})
	admitTime := w.earliestAdmission(t.capacity - cost)
	wait = admitTime - now.Elapsed
	if wait > maxWait {
		return wait, 0
	}
	// A cost equal to the whole limit must wait for one empty window.
	if admitTime == w.end && c.reserveEntry(now.Elapsed) {
		c.history.push(entry{timestamp: w.end})
		w = c.nextWindow(w, entry{timestamp: t.nextWindowEnd(now, w.end)})
	}
	if admitTime == w.end || !c.reserveEntry(now.Elapsed) {
		return maxWait + wait, 0 // no memory for a reservation: refuse until admitTime
	}
	c.history.push(entry{w.end, cost})
	return wait, w.end
}

func (c *counter) windowStatus(now Time, t *resolvedLimit) (used Amount, reset time.Duration) {
	used = c.currentWindow().usageAt(now.Elapsed)
	last := c.lastWindow()
	switch {
	case c.algorithm == FixedWindow:
	case last.used > 0:
		if last.end != c.timestamp {
			used = max(used, t.capacity) // new requests queue behind the waiting ones
		}
		last.end = t.nextWindowEnd(now, last.end)
	case used == 0:
		return 0, 0
	}
	return used, last.end - now.Elapsed
}

func (c *counter) refundWindow(r Receipt) {
	reserved := c.history.liveEntries()
	switch {
	case r.chargeTime == c.timestamp:
		c.used = c.used.addClamped(-r.Cost)
	case c.history == nil:
	case r.chargeTime == c.history.start:
		c.history.previous = c.history.previous.addClamped(-r.Cost)
	default:
		if i := c.history.search(r.chargeTime); i < len(reserved) && reserved[i].timestamp == r.chargeTime {
			reserved[i].amount = reserved[i].amount.addClamped(-r.Cost)
		}
		for i := len(reserved) - 1; i >= 0 && reserved[i].amount == 0; i-- {
			c.history.remove(i)
		}
	}
}

func (c *counter) windowUsage(now time.Duration) Amount {
	w, reserved := c.currentWindow(), c.history.liveEntries()
	for ; w.end <= now && len(reserved) > 0; reserved = reserved[1:] {
		w = c.nextWindow(w, reserved[0])
	}
	if w.end <= now {
		w = c.nextWindow(w, entry{timestamp: w.end + time.Duration(c.rateOrLength)})
		if w.end <= now {
			return 0
		}
	}
	used := w.usageAt(now)
	for _, e := range reserved {
		used = used.addClamped(e.amount)
	}
	return used
}
