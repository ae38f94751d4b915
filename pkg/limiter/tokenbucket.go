package limiter

import "time"

// A token bucket's usage is used minus the amount refilled since timestamp. A take
// adds to used and does not change timestamp, which advances only by whole periods
// or when the bucket is full. Fractions of a token are therefore never lost to
// rounding.
//
// When the rate changes, the elapsed time is credited at the old rate. A higher
// rate then applies immediately. A lower rate applies from the next admission;
// otherwise usage accumulated at 1,000 per second would lock the key out for most
// of a day after a change to 1 per minute.

// effectiveRate returns the counter's refill rate: t's exact rate, unless the
// counter was last charged under a different rate.
func (s *state) effectiveRate(t *resolvedLimit) exactRate {
	if s.rateOrLength == t.rateOrLength {
		return t.exactRate
	}
	return rateFromFloat(s.rateOrLength)
}

func (s *state) takeTokens(now time.Duration, t *resolvedLimit, cost Amount, maxWait time.Duration) (wait time.Duration) {
	f, elapsed := s.effectiveRate(t), max(now-s.timestamp, 0)
	switch {
	case f.covers(elapsed, s.used):
		s.used, s.timestamp, s.rateOrLength, s.limited = 0, s.timestamp+elapsed, t.rateOrLength, false
		f, elapsed = t.exactRate, 0
	case s.rateOrLength < t.rateOrLength:
		s.changeRate(now, t)
		f, elapsed = t.exactRate, max(now-s.timestamp, 0)
	case s.rateOrLength == t.rateOrLength && elapsed >= t.period:
		periods := elapsed / t.period
		s.used -= Amount(periods) * t.amount
		s.timestamp += periods * t.period
		elapsed -= periods * t.period
	}

	excess := s.used + cost - t.capacity
	if excess > 0 && !f.covers(elapsed, excess) {
		wait = s.timestamp + f.durationOf(excess) - now
	}
	if wait > maxWait {
		return wait
	}
	if excess+cost > 0 && !f.covers(elapsed, excess+cost) {
		s.limited = true
	}
	if s.rateOrLength != t.rateOrLength {
		s.changeRate(now, t)
		if wait > 0 {
			// Preserve the wait that was computed under the old rate.
			s.used = (t.capacity - cost).addClamped(t.amountIn(wait))
		}
	}
	s.used = min(s.used+cost, maxUsed)
	return wait
}

// changeRate credits the elapsed time at the old rate and stores t's rate. The
// refill below one millionth is carried over as time. Otherwise a rate that
// changes on every request, as during warm-up, could round the whole refill to
// zero.
func (s *state) changeRate(now time.Duration, t *resolvedLimit) {
	if now > s.timestamp {
		old := rateFromFloat(s.rateOrLength)
		refilled := min(old.amountIn(now-s.timestamp), s.used)
		remainder := float64(now-s.timestamp-old.durationOf(refilled)) * float64(s.rateOrLength) / float64(t.rateOrLength)
		s.used, s.timestamp = s.used-refilled, now-min(time.Duration(remainder), t.durationOf(1)-1)
	}
	s.rateOrLength = t.rateOrLength
}

// level returns the bucket's usage and the time until it is full.
func (s *state) level(now time.Duration, f exactRate) (Amount, time.Duration) {
	used := s.used
	if now > s.timestamp {
		used -= f.amountIn(now - s.timestamp)
	}
	if used <= 0 {
		return 0, 0
	}
	refill := f.durationOf(s.used)
	if refill == infiniteWait {
		return used, infiniteWait
	}
	return used, s.timestamp + refill - now
}

func (s *state) adjustTokens(now time.Duration, t *resolvedLimit, delta Amount) {
	if delta > 0 && s.rateOrLength != t.rateOrLength {
		if used, _ := s.level(now, rateFromFloat(s.rateOrLength)); used <= t.capacity {
			s.changeRate(now, t)
		}
	}
	s.used = s.used.addClamped(delta)
}

// refundTokens refunds at most the usage that would remain if nothing had been
// taken since the charge. The rest has been refilled, and may have been spent
// again.
func (s *state) refundTokens(now time.Duration, t *resolvedLimit, r Receipt) {
	untilFull := r.chargeTime - now
	if untilFull <= 0 {
		return
	}
	if untilFull < infiniteWait-maxDuration {
		r.Cost = min(r.Cost, r.effectiveRate(t).amountIn(untilFull)+1)
	}
	s.used = s.used.addClamped(-r.Cost)
}
