package adaptive

import (
	"math"
	"time"
)

// baseline estimates a route's latency when nothing queues.
type baseline struct {
	// mean is in seconds, and is the average of weight samples.
	mean, weight float64
	// cv is the coefficient of variation, from cvWeight samples.
	cv, cvWeight float64
	// noise is the delay, in seconds, that no limit would remove: the current wait for a CPU, and the route's fluctuation.
	noise float64
	// verified reports that mean was measured with no backlog.
	verified bool
}

func newBaseline(samples moments) baseline {
	return baseline{mean: max(samples.mean(), minBaseline), cv: initialCV, cvWeight: initialCVWeight}.merge(samples, 0)
}

// standardError is relative to the mean.
func (b baseline) standardError() float64 { return b.cv / math.Sqrt(max(b.weight, 1)) }

// span is the time, in seconds, in which most of the work in flight finishes. A heavy tail makes it longer than the mean.
func (b baseline) span() float64 { return b.mean * (1 + spanVariance*square(b.cv)) }

// ratio returns the samples' mean divided by the baseline.
func (b baseline) ratio(samples moments) float64 { return max(samples.mean(), minBaseline) / b.mean }

// differsFrom reports whether samples differ from b by more than chance and levelRatio.
func (b baseline) differsFrom(samples moments) bool {
	return math.Abs(math.Log(b.ratio(samples))) > math.Log(levelRatio) && math.Abs(b.deviation(samples)) > levelSignificance
}

// isConfirmedBy reports that a probe has enough samples, and that they agree with b.
func (b baseline) isConfirmedBy(samples moments) bool {
	return samples.count >= verifyingSamples && !b.differsFrom(samples)
}

// isAbove reports that samples, however few, suggest that b includes a queue. Most samples of a heavy tail are below its mean.
func (b baseline) isAbove(samples moments) bool {
	return b.ratio(samples)*fallingRatio*(1+square(b.cv)) < 1
}

// hasMissedTail reports that samples have a slow minority, and b was learned without one.
func (b baseline) hasMissedTail(samples moments) bool {
	return b.cv < lightTailCV && samples.cv() > heavyTailCV && samples.count >= minBacklogSamples
}

// widen returns b with the tail of samples.
func (b baseline) widen(samples moments) baseline {
	b.mean, b.cv, b.weight = max(b.mean, missedTailShare*samples.mean()), samples.cv(), min(b.weight, widenedWeight)
	return b
}

// probeGain is the share of the throughput that a probe admits.
func (b baseline) probeGain() float64 {
	if b.verified {
		return probeGain
	}
	return unverifiedProbeGain
}

// isNew reports that b has few samples, and may be from a backlog.
func (b baseline) isNew() bool { return !b.verified && b.weight < verifyingSamples }

// maxCV is an upper confidence bound. A few samples usually miss the tail.
func (b baseline) maxCV() float64 { return b.cv * (1 + cvSignificance/math.Sqrt(b.cvWeight)) }

// times returns a multiple of the mean.
func (b baseline) times(factor float64) time.Duration { return toDuration(b.mean * factor) }

// deviation returns the distance of the samples' mean from b, in standard errors.
func (b baseline) deviation(samples moments) float64 {
	mean := max(samples.mean(), minBaseline)
	cv := max(b.cv, samples.cv())
	// Latencies are skewed to the right, so this takes the smaller of the relative and the logarithmic difference.
	difference := mean/b.mean - 1
	if difference > 0 {
		difference = math.Log(mean / b.mean)
	}
	return difference / math.Hypot(cv/math.Sqrt(samples.count), b.standardError())
}

// merge averages samples into b, which counts as maxWeight samples at most.
func (b baseline) merge(samples moments, maxWeight float64) baseline {
	mean := max(samples.mean(), minBaseline)
	oldWeight := min(b.weight, maxWeight)
	b.weight = oldWeight + samples.count
	shift := mean - b.mean
	b.mean += shift * samples.count / b.weight

	// The pooled variance: that within the samples, and that between them and b.
	squares, degreesOfFreedom := samples.variance()*(samples.count-1), max(samples.count-1, 0)
	if samples.count < minVarianceSamples && oldWeight > 0 {
		squares += square(shift) * samples.count * oldWeight / b.weight
		degreesOfFreedom++
	}
	if samples.count >= minVarianceSamples {
		squares *= square(b.mean / mean)
	}
	oldCVWeight := min(b.cvWeight, minBaselineWeight)
	b.cvWeight = oldCVWeight + degreesOfFreedom
	b.cv = max(math.Sqrt((square(b.cv)*oldCVWeight+squares/square(b.mean))/b.cvWeight), minCV)
	return b
}

// invalidate returns b as a first estimate, which probes soon outweigh.
func (b baseline) invalidate() baseline {
	b.verified, b.weight = false, min(b.weight, max(square(b.cv/invalidatedPrecision), 1))
	return b
}

// lower returns b moved most of the way to samples. They are faster because b included a queue, so they say nothing of the CV.
func (b baseline) lower(samples moments) baseline {
	b.mean, b.weight = b.merge(samples, loweredWeightShare*samples.count).mean, min(b.weight, widenedWeight)
	return b
}

// replace returns the baseline of samples from a service that has changed.
func (b baseline) replace(samples moments) baseline {
	b.cvWeight = min(b.cvWeight, verifyingSamples)
	b = b.merge(samples, 0)
	b.verified = false
	return b
}
