package adaptive

import (
	"math"
	"time"
)

// fluctuation measures how far a route's latency moves by itself, beyond what independent samples explain. A
// dependency may have other users, or answer in batches. No limit can reduce that, so the route tolerates it.
type fluctuation struct {
	// seconds is the time observed, decayed over baselineMemory. mean is the latency in that time, in seconds.
	seconds, mean float64
	// below and above are the relative semivariances. A queue or a shift adds to only one of them. chance is the variance of a sample.
	below, above, chance float64
	// batch has the successes of batchTime on a quiet route.
	batch     moments
	batchTime time.Duration
	// resumeAt is when the limit has had no effect on latency for long enough.
	resumeAt time.Duration
}

// update follows a tick with admittedCount admissions in the last baseline. isFree reports that no limit affected it.
func (f *fluctuation) update(t tick, b baseline, admittedCount float64, isFree bool) {
	f.seconds *= decay(t.elapsed, baselineMemory)
	if !isFree {
		f.resumeAt = t.now + b.times(fluctuationDelay)
	}
	f.batch.merge(t.successes)
	f.batchTime += t.elapsed
	switch {
	case t.now <= f.resumeAt:
	case admittedCount >= fluctuationConcurrency: // Little's law also sees requests that finish together.
		latency := b.mean * float64(t.totals.inFlight()) / admittedCount
		f.add(min(t.elapsed, b.times(1)), latency, overdueVariance*min(b.cv, 1)/admittedCount)
	case f.batch.count >= fluctuationBatchSize:
		f.add(f.batchTime, f.batch.mean(), square(b.cv)/f.batch.count)
	default:
		return
	}
	f.batch, f.batchTime = moments{}, 0
}

// add takes a latency that lasted for elapsed, and its relative variance.
func (f *fluctuation) add(elapsed time.Duration, latency, variance float64) {
	if f.mean == 0 {
		f.mean = max(latency, minBaseline)
	}
	f.seconds += elapsed.Seconds()
	gain, deviation := elapsed.Seconds()/max(f.seconds, f.mean), min(latency/f.mean-1, maxFluctuationStep)
	f.mean = max(f.mean*(1+gain*deviation), minBaseline)
	f.below += gain * (square(min(deviation, 0)) - f.below)
	f.above += gain * (square(max(deviation, 0)) - f.above)
	f.chance += gain * (variance - f.chance)
}

// peakRatio is the multiple of its mean that latency reaches by itself, and 1 if it is steady.
func (f *fluctuation) peakRatio() float64 {
	if f.mean == 0 {
		return 1
	}
	variance := 2*min(f.below, f.above) - f.chance - square(minFluctuation) - fluctuationUncertainty*f.mean/f.seconds
	return min(1+fluctuationDeviations*math.Sqrt(max(variance, 0)), maxFluctuationRatio)
}

// allowance is the latency above b, in seconds, that shows no queue. The samples of a heavy tail cannot show fluctuation.
func (f *fluctuation) allowance(b baseline) float64 {
	if ratio := f.peakRatio(); ratio > 1 && b.cv <= heavyTailCV {
		return max(ratio*f.mean-b.mean, 0)
	}
	return 0
}
