package adaptive

import (
	"math"
	"time"
)

// toDuration saturates at a year, so that sums and small multiples do not overflow.
func toDuration(seconds float64) time.Duration {
	return time.Duration(min(seconds, (365*24*time.Hour).Seconds()) * float64(time.Second))
}

func clamp(x, lower, upper float64) float64 { return min(max(x, lower), upper) }

func square(x float64) float64 { return x * x }

func countTrue(conditions ...bool) (count int) {
	for _, condition := range conditions {
		if condition {
			count++
		}
	}
	return count
}

// decay returns the weight that an exponential average with time constant memory keeps after elapsed.
func decay(elapsed, memory time.Duration) float64 {
	return math.Exp(-float64(elapsed) / float64(memory))
}

// updateShare returns a share that is averaged over memory events, after count more of which matchCount match.
func updateShare(share float64, matchCount, count int64, memory float64) float64 {
	return share + (float64(matchCount)/float64(count)-share)*(1-math.Exp(-float64(count)/memory))
}

// moments summarises samples by their count, sum and sum of squares.
type moments struct{ count, sum, squares float64 }

// constantSamples returns count samples that all equal x.
func constantSamples(x, count float64) moments { return moments{1, x, x * x}.scale(count) }

func (m *moments) add(x float64) { m.merge(moments{1, x, x * x}) }

func (m *moments) merge(other moments) {
	m.count += other.count
	m.sum += other.sum
	m.squares += other.squares
}

func (m moments) scale(factor float64) moments {
	return moments{m.count * factor, m.sum * factor, m.squares * factor}
}

// multiply returns m with each sample multiplied by factor.
func (m moments) multiply(factor float64) moments {
	return moments{m.count, m.sum * factor, m.squares * square(factor)}
}

// slide returns m with batch added. It remembers about batchCount batches, or sampleCount samples if that is more.
func (m moments) slide(batchCount, sampleCount float64, batch moments) moments {
	m = m.scale(1 - 1/max(batchCount, sampleCount/batch.count))
	m.merge(batch)
	return m
}

func (m moments) mean() float64 {
	if m.count == 0 {
		return 0
	}
	return m.sum / m.count
}

func (m moments) variance() float64 {
	return max(m.squares-m.sum*m.mean(), 0) / max(m.count-1, 1)
}

// cv returns the coefficient of variation. Deviations are relative to minBaseline at least.
func (m moments) cv() float64 { return math.Sqrt(m.variance()) / max(m.mean(), minBaseline) }

// logError returns the standard error of the logarithm of a mean of count samples.
// Latencies are skewed, so their means are compared as logarithms.
func logError(cv, count float64) float64 { return math.Sqrt(math.Log1p(cv * cv / count)) }

// chanceRatio returns the ratio, between the means of two sets of samples, that is standardErrors from 1.
func chanceRatio(standardErrors, cv, countA, countB float64) float64 {
	return math.Exp(standardErrors * math.Hypot(logError(cv, countA), logError(cv, countB)))
}

// getMeanRatio returns the higher mean of a and b, divided by the lower.
func getMeanRatio(a, b moments) float64 { return max(a.mean()/b.mean(), b.mean()/a.mean()) }

// isDifferent reports whether the means of a and b differ by more than standardErrors and levelRatio.
func isDifferent(a, b moments, cv, standardErrors float64) bool {
	return getMeanRatio(a, b) > max(levelRatio, chanceRatio(standardErrors, max(cv, a.cv()), a.count, b.count))
}
