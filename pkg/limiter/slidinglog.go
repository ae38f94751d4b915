package limiter

import (
	"sort"
	"time"
)

// A sliding log has an entry for each instant at which something was admitted.
// Its amount is a running total, so that expiry and the retry time are binary
// searches. Totals may wrap around; only their differences are used.

// totalBefore returns the running total before the i-th live entry.
func (h *history) totalBefore(i int) Amount {
	if i == 0 {
		return h.expired
	}
	return h.liveEntries()[i-1].amount
}

// sumFrom returns the sum of the live entries from the i-th on.
func (h *history) sumFrom(i int) Amount {
	return h.totalBefore(len(h.liveEntries())) - h.totalBefore(i)
}

func (h *history) logUsage(now time.Duration) Amount {
	return h.sumFrom(h.search(now - h.period + 1))
}

func (h *history) expire(now time.Duration) {
	n := h.search(now - h.period + 1)
	h.expired = h.totalBefore(n)
	h.head += n
}

func (c *counter) takeFromLog(now time.Duration, t *resolvedLimit, cost Amount, maxWait time.Duration) (wait, at time.Duration) {
	h := c.history
	h.expire(now)
	if h.period != t.period {
		h.period = t.period
		h.expire(now)
	}
	log := h.liveEntries()
	c.limited = c.limited && len(log) > 0
	excess := h.sumFrom(0) + cost - t.capacity
	if excess > 0 {
		i := sort.Search(len(log), func(i int) bool { return log[i].amount-h.expired >= excess })
		wait = log[i].timestamp + h.period - now
	}
	if wait > maxWait {
		return wait, 0
	}
	c.limited = c.limited || excess+cost > 0
	return wait, c.appendToLog(now, now+wait, cost)
}

// appendToLog adds cost to the log at the time at, or to the last entry if that is
// not earlier. It returns the entry's timestamp.
func (c *counter) appendToLog(now, at time.Duration, cost Amount) time.Duration {
	h := c.history
	log := h.liveEntries()
	total := h.expired + h.sumFrom(0).addClamped(cost)
	if last := len(log) - 1; last >= 0 && log[last].timestamp >= at {
		log[last].amount = total
		return log[last].timestamp
	}
	if !c.reserveEntry(now) {
		h.mergeEntries()
	}
	h.push(entry{at, total})
	return at
}

// mergeEntries halves a log that cannot grow, by merging every other entry into
// its successor. Charges then expire later, so the log never admits too much.
func (h *history) mergeEntries() {
	log, kept := h.liveEntries(), h.entries[:0]
	for i := (len(log) + 1) % 2; i < len(log); i += 2 {
		kept = append(kept, log[i])
	}
	h.entries, h.head = kept, 0
}

func (c *counter) adjustLog(now time.Duration, delta Amount) {
	if delta > 0 {
		c.appendToLog(now, now, delta)
	}
	for h := c.history; delta < 0 && len(h.liveEntries()) > 0; {
		delta += h.deduct(len(h.liveEntries())-1, -delta)
	}
}

func (h *history) refundLog(r Receipt) {
	if i := h.search(r.chargeTime); i < len(h.liveEntries()) && h.liveEntries()[i].timestamp == r.chargeTime {
		h.deduct(i, r.Cost)
	}
}

// deduct subtracts up to amount from the i-th live entry, and returns the amount subtracted.
func (h *history) deduct(i int, amount Amount) Amount {
	log := h.liveEntries()
	entryAmount := log[i].amount - h.totalBefore(i)
	amount = min(amount, entryAmount)
	for j := i; j < len(log); j++ {
		log[j].amount -= amount
	}
	if amount == entryAmount {
		h.remove(i)
	}
	return amount
}

func (h *history) logStatus(now time.Duration) (used Amount, reset time.Duration) {
	log := h.liveEntries()
	if len(log) == 0 {
		return 0, 0
	}
	return h.sumFrom(0), log[len(log)-1].timestamp + h.period - now
}
