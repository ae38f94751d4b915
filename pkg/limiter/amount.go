package limiter

import (
	"fmt"
	"math"
	"math/bits"
	"strings"
	"time"
)

// Amount is a rate, burst or cost in millionths of a unit.
type Amount int64

const (
	// One is one unit, the default cost of a request.
	One Amount = 1_000_000
	// MaxAmount is the largest rate, burst or cost: 1e12 units.
	MaxAmount = 1e12 * One

	// maxUsed caps debt, so that adding a few amounts to it cannot overflow an int64.
	maxUsed = 4 * MaxAmount
)

const (
	year = 365 * 24 * time.Hour
	// maxDuration is the maximum Period and MaxWait. Computed waits saturate at
	// infiniteWait, which exceeds it by enough that a saturated wait is always
	// refused.
	maxDuration  = 40 * year
	infiniteWait = 100 * year
)

// Units converts units to the nearest Amount, saturating at ±MaxAmount. NaN is 0.
func Units(units float64) Amount {
	if math.IsNaN(units) {
		return 0
	}
	// Scaling the whole value as one float64 would lose the low digits of a large amount.
	whole, fraction := math.Modf(min(max(units, -1e12), 1e12))
	return Amount(whole)*One + Amount(math.Round(fraction*float64(One)))
}

// Float returns a in units.
func (a Amount) Float() float64 {
	// One division rounds once, so that 1.86 prints as 1.86.
	if -1<<53 < a && a < 1<<53 {
		return float64(a) / float64(One)
	}
	return float64(a/One) + float64(a%One)/float64(One)
}

// Whole returns the whole units in a.
func (a Amount) Whole() int64 { return int64(a / One) }

// Times returns n times a, saturating at ±MaxAmount. n must be positive.
func (a Amount) Times(n int) Amount {
	if maximum := MaxAmount / Amount(n); a > maximum || a < -maximum {
		return MaxAmount * min(max(a, -1), 1)
	}
	return a * Amount(n)
}

// String returns a in units, exactly.
func (a Amount) String() string {
	sign, size := "", uint64(a)
	if a < 0 {
		sign, size = "-", -size
	}
	text := fmt.Sprintf("%s%d.%06d", sign, size/uint64(One), size%uint64(One))
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
}

// addClamped returns a+delta, clamped to the range 0 to maxUsed.
func (a Amount) addClamped(delta Amount) Amount { return min(max(a+delta, 0), maxUsed) }

// An exactRate is the rational rate amount/period. Its methods require non-negative arguments.
type exactRate struct {
	amount Amount
	period time.Duration
}

// rateFromFloat converts rate, in millionths per nanosecond and rounded to a
// float32 for storage in a counter, to an exactRate. It rounds up, so that a retry
// time computed from the unrounded rate remains valid.
func rateFromFloat(rate float32) exactRate {
	next := math.Float32bits(rate) + 1
	mantissa, exponent := Amount(next&(1<<23-1)|1<<23), int(next>>23)-150
	switch {
	case exponent >= 0:
		return exactRate{mantissa << exponent, 1}
	case exponent >= -62:
		return exactRate{mantissa, 1 << -exponent}
	}
	// The exponent does not fit in a Duration, so scale both the amount and the period.
	amount := max(mantissa>>(-62-exponent), 1)
	return exactRate{amount, time.Duration(min(float64(amount)/float64(math.Float32frombits(next)), 1<<62))}
}

// covers reports whether d * rate >= a, without a division.
func (f exactRate) covers(d time.Duration, a Amount) bool {
	passedHi, passedLo := bits.Mul64(uint64(d), uint64(f.amount))
	neededHi, neededLo := bits.Mul64(uint64(a), uint64(f.period))
	_, borrow := bits.Sub64(passedLo, neededLo, 0)
	_, borrow = bits.Sub64(passedHi, neededHi, borrow)
	return borrow == 0
}

// amountIn returns d * rate, rounded down.
func (f exactRate) amountIn(d time.Duration) Amount {
	hi, lo := bits.Mul64(uint64(d), uint64(f.amount))
	if hi >= uint64(f.period) {
		return maxUsed
	}
	amount, _ := bits.Div64(hi, lo, uint64(f.period))
	return Amount(min(amount, uint64(maxUsed)))
}

// durationOf returns a / rate, rounded up.
func (f exactRate) durationOf(a Amount) time.Duration {
	hi, lo := bits.Mul64(uint64(a), uint64(f.period))
	if hi >= uint64(f.amount) {
		return infiniteWait
	}
	d, remainder := bits.Div64(hi, lo, uint64(f.amount))
	if d >= uint64(infiniteWait) {
		return infiniteWait
	}
	return time.Duration(d + min(remainder, 1))
}
