package limiter

import (
	"fmt"
	"time"
)

// Verdict is the outcome of a rate limit check.
type Verdict uint8

const (
	// Allowed means that the request can proceed immediately.
	Allowed Verdict = iota
	// Delayed means that the request is charged, and can proceed after Result.Wait.
	Delayed
	// Exhausted means that the request is refused, and can be retried after Result.Retry.
	Exhausted
	// TooLarge means that the cost exceeds the limit's capacity, so no retry can succeed.
	TooLarge
	// ZeroRate means that the limit refuses everything.
	ZeroRate
)

var verdictNames = [...]string{"allowed", "delayed", "exhausted", "too_large", "zero_rate"}

// String returns the verdict's name.
func (v Verdict) String() string {
	if int(v) < len(verdictNames) {
		return verdictNames[v]
	}
	return fmt.Sprintf("Verdict(%d)", v)
}

// Result is a verdict and the state of the key after it.
type Result struct {
	Verdict Verdict
	// Used is the key's usage. Debt and waiting requests can raise it above the limit.
	Used Amount
	// Remaining is what the key could still take. It is never negative.
	Remaining Amount
	// Reset is the time until the key's full limit is available again.
	Reset time.Duration
	// Retry is set for Exhausted. It is the minimum delay after which the same request
	// would not be refused, if no other request is charged first.
	Retry time.Duration
	// Wait is set for Delayed. It is how long the caller must wait before proceeding.
	Wait time.Duration
	// Receipt refunds the charge. It is zero if there was none.
	Receipt Receipt
}

// OK reports whether the request is admitted, immediately or after Wait.
func (r Result) OK() bool { return r.Verdict <= Delayed }

// setVerdict sets the verdict for a request whose required delay is wait.
func (r *Result) setVerdict(t *resolvedLimit, wait time.Duration) {
	switch {
	case r.Verdict == TooLarge:
	case wait > t.maxWait:
		r.Verdict, r.Retry = Exhausted, wait-t.maxWait
	case wait > 0:
		r.Verdict, r.Wait = Delayed, wait
	}
}

// Receipt identifies a charge, so that a refund applies only to the window, log
// entry or departure that was charged. Use it at most once.
type Receipt struct {
	// Cost is the amount to refund. Lower it for a partial refund.
	Cost Amount

	chargeTime   time.Duration // the bucket's full-refill time, the departure, the window's end or the entry's timestamp
	rateOrLength float32
	kind         Algorithm
	overflow     bool
}

// effectiveRate returns the rate under which the charge was made.
func (r Receipt) effectiveRate(t *resolvedLimit) exactRate {
	return (&state{rateOrLength: r.rateOrLength}).effectiveRate(t)
}
