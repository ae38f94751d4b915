package limiter

import (
	"errors"
	"fmt"
	"time"
)

// Algorithm is a rate limiting algorithm. Its numeric values are stored in
// Redis, and must not change.
type Algorithm uint8

const (
	// TokenBucket admits up to Burst at once and refills evenly.
	TokenBucket Algorithm = iota
	// LeakyBucket admits requests one at a time, evenly spaced. Other requests queue
	// for up to MaxWait.
	LeakyBucket
	// FixedWindow admits Rate in each period, aligned to the wall clock.
	FixedWindow
	// SlidingWindow is a fixed window that also counts the previous window, weighted
	// by the fraction of it that lies within the last period.
	SlidingWindow
	// SlidingLog admits Rate in any span of one period, exactly.
	SlidingLog

	// Concurrency slots and strikes use the same cells, and so the same memory
	// budget, as the algorithms. New algorithms go above this line.
	slotCount
	strikeCount

	algorithmCount = int(slotCount)
)

// algorithmNames is indexed by Algorithm. The assignment below does not compile
// unless it has one name per algorithm.
var (
	algorithmNames = [...]string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_window", "sliding_log"}

	_ [algorithmCount]string = algorithmNames
)

// Algorithms returns every algorithm, in numeric order.
func Algorithms() []Algorithm {
	all := make([]Algorithm, algorithmCount)
	for i := range all {
		all[i] = Algorithm(i)
	}
	return all
}

// String returns the algorithm's name in a rule, such as "token_bucket".
func (a Algorithm) String() string {
	if int(a) < algorithmCount {
		return algorithmNames[a]
	}
	return fmt.Sprintf("Algorithm(%d)", a)
}

// HasBurst reports whether the algorithm uses Limit.Burst.
func (a Algorithm) HasBurst() bool { return a == TokenBucket || a == LeakyBucket }

func (a Algorithm) isWindow() bool     { return a == FixedWindow || a == SlidingWindow }
func (a Algorithm) needsHistory() bool { return a == SlidingWindow || a == SlidingLog }

// Limit is the rate limit of a key. It is a plain value that is cheap to build per
// request. A table clamps a field that is out of range; [Limit.Validate] reports
// it as an error.
type Limit struct {
	Algorithm Algorithm
	// Calendar, if set, replaces Period.
	Calendar Calendar
	// Rate is the amount per period. Zero refuses every request.
	Rate Amount
	// Burst is the maximum amount that a token bucket admits at once, or the maximum
	// cost in a leaky bucket. Zero means max(Rate, One).
	Burst Amount
	// Period is at most 40 years. Zero means a second.
	Period time.Duration
	// MaxWait is how long a request may be delayed before it is refused instead.
	MaxWait time.Duration
	// Location is the time zone of Calendar. Nil means UTC.
	Location *time.Location
}

// Capacity returns the maximum admissible cost: the burst of a bucket, or else the rate.
func (l *Limit) Capacity() Amount {
	switch {
	case l.Rate <= 0:
		return 0
	case !l.Algorithm.HasBurst():
		return min(l.Rate, MaxAmount)
	case l.Burst > 0:
		return min(l.Burst, MaxAmount)
	}
	return min(max(l.Rate, One), MaxAmount)
}

// Validate reports the first field that is out of range or has no effect.
func (l *Limit) Validate() error {
	switch {
	case l.Algorithm >= slotCount:
		return fmt.Errorf("limiter: unknown %v", l.Algorithm)
	case l.Calendar > Month:
		return fmt.Errorf("limiter: unknown %v", l.Calendar)
	case l.Rate < 0 || l.Rate > MaxAmount:
		return fmt.Errorf("limiter: Rate is %v; it must be from 0 to %v", l.Rate, MaxAmount)
	case l.Rate > 0 && l.Rate <= One/100:
		return fmt.Errorf("limiter: Rate is in millionths, so its value is only %v: write %d * limiter.One, or use a longer Period", l.Rate, int64(l.Rate))
	case l.Burst < 0 || l.Burst > MaxAmount:
		return fmt.Errorf("limiter: Burst is %v; it must be from 0 to %v", l.Burst, MaxAmount)
	case l.Period < 0 || l.Period > maxDuration:
		return fmt.Errorf("limiter: Period is %v; it must be from 0 to 40 years", l.Period)
	case l.MaxWait < 0 || l.MaxWait > maxDuration:
		return fmt.Errorf("limiter: MaxWait is %v; it must be from 0 to 40 years", l.MaxWait)
	case l.Burst != 0 && !l.Algorithm.HasBurst():
		return fmt.Errorf("limiter: Burst has no effect on a %v", l.Algorithm)
	case l.Calendar != 0 && l.Period != 0:
		return errors.New("limiter: set Period or Calendar, not both")
	case l.Calendar == 0 && l.Location != nil:
		return errors.New("limiter: Location has no effect without Calendar")
	}
	return nil
}

// resolvedLimit is a Limit with defaults applied and fields clamped to their ranges.
type resolvedLimit struct {
	exactRate    // the amount per period
	capacity     Amount
	maxWait      time.Duration
	rateOrLength float32 // the value that a counter stores for this limit; see state
	algorithm    Algorithm
	calendar     Calendar
	location     *time.Location
}

func (t *resolvedLimit) resolve(l *Limit) {
	t.algorithm, t.calendar, t.location = min(l.Algorithm, slotCount-1), min(l.Calendar, Month), l.Location
	t.amount, t.capacity = min(max(l.Rate, 0), MaxAmount), l.Capacity()
	t.maxWait = min(max(l.MaxWait, 0), maxDuration)
	switch {
	case t.calendar != 0:
		t.period = t.calendar.nominalLength()
	case l.Period > 0:
		t.period = min(l.Period, maxDuration)
	default:
		t.period = time.Second
	}
	switch {
	case !t.algorithm.isWindow():
		t.rateOrLength = float32(float64(t.amount) / float64(t.period))
	case t.calendar != 0:
		t.rateOrLength = float32(t.calendar.maxLength())
	default:
		t.rateOrLength = float32(t.period)
	}
}

// toTokenBucket returns the token bucket limit that approximates t.
func (t *resolvedLimit) toTokenBucket() (bucket resolvedLimit) {
	bucket.resolve(&Limit{Rate: t.amount, Burst: t.capacity, Period: t.period, MaxWait: t.maxWait})
	return bucket
}
