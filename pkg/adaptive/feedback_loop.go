package adaptive

import (
	"math"
	"time"
)

// feedbackLoop moves a route's limit, once in each round, toward a setpoint.
type feedbackLoop struct {
	algorithm algorithm
	strategy  Strategy
	current   float64
	// setpointLatency is in seconds.
	setpointLatency float64
	// reference is the highest that the limit has lately been, smoothed.
	reference float64
	round     roundSamples
	// recent has the latencies of the last few rounds.
	recent moments
}

// roundSamples accumulates a round.
type roundSamples struct {
	start     time.Duration
	latencies moments
	// intervals sums the time between requests that each sample shows, under the limit that it was admitted with.
	intervals float64
	binding   bool
}

// newFeedbackLoop begins with a limit for rate requests a second.
func newFeedbackLoop(now time.Duration, rate float64, b baseline) feedbackLoop {
	effective := rate * b.mean
	limit := max(effective*(1+startMarginShare*margin(effective, b)), minLimit)
	return feedbackLoop{current: limit, reference: limit, setpointLatency: b.mean * (1 + margin(limit, b)), round: roundSamples{start: now}}
}

// idleTime returns the seconds between requests that make limit the average in flight at the setpoint, or 0 unless limit is small.
//
// It does not follow each request's latency. Such a replica hears of the queue only many
// latencies later, and a fleet that answered each sample in proportion would oscillate.
func (l *feedbackLoop) idleTime(limit float64) float64 {
	if limit >= maxIdleLimit {
		return 0
	}
	return l.setpointLatency * (1/limit - 1)
}

// addSample takes the latency, in seconds, of a request that was admitted under limit.
func (l *feedbackLoop) addSample(latency, limit float64) {
	l.round.latencies.add(latency)
	if idleTime := l.idleTime(limit); idleTime > 0 {
		l.round.intervals += latency + idleTime
	} else {
		l.round.intervals += latency / limit
	}
}

// postponeRound restarts a round that has no samples. After a window, it would end with the first and fastest request.
func (l *feedbackLoop) postponeRound(now time.Duration) {
	if l.round.latencies.count == 0 {
		l.round.start = now
	}
}

// completeRound returns the samples of a round that has lasted for length. isBinding reports that half of the limit is in use.
func (l *feedbackLoop) completeRound(now, length time.Duration, isBinding bool) (samples roundSamples, ok bool) {
	l.round.binding = l.round.binding || isBinding
	if l.round.latencies.count == 0 || now-l.round.start < length {
		return samples, false
	}
	samples, l.round = l.round, roundSamples{start: now}
	l.recent = l.recent.slide(recentRounds, recentSamples, samples.latencies)
	return samples, true
}

// applyRound sets the limit from a round's samples.
func (l *feedbackLoop) applyRound(strategy Strategy, samples roundSamples, b baseline, target setpoint) {
	if l.strategy != strategy {
		l.strategy, l.algorithm = strategy, newAlgorithm(strategy)
	}
	ratio := b.ratio(samples.latencies)
	next := l.algorithm.nextLimit(round{
		limit: l.current, ratio: ratio, margin: target.margin, binding: samples.binding,
		effective:        samples.latencies.sum / samples.intervals / ratio,
		gain:             min(loopGain(samples.latencies.count, l.recent, b, target.margin)*clamp(idleGainLimit/l.current, 1, maxFractionalGain), 1),
		hasSpareCapacity: target.hasSpareCapacity && ratio < 1+lastSpareShare*target.margin,
	})
	l.current = max(min(next, target.maxRise*l.current), minLimit)
	l.setpointLatency = b.mean * (1 + target.margin)
	l.reference += max(l.current-l.reference, 0) * referenceGain
}

// loopGain is lower for a round of few samples, and while the recent error is within chance.
func loopGain(sampleCount float64, recent moments, b baseline, margin float64) float64 {
	squaredError := square(math.Log(b.ratio(recent) / (1 + margin)))
	errorShare := squaredError / (squaredError + square(logError(b.cv, recent.count)))
	return limitGain * sampleCount / (sampleCount + min(square(b.cv/gainCV), maxGainSamples)) * max(errorShare, minGainShare)
}

// rebase follows a probe that multiplied the baseline by factor. The limit falls with
// the baseline, which leaves the throughput unchanged.
func (l *feedbackLoop) rebase(factor float64) {
	factor = min(factor, 1)
	l.current, l.reference = factor*l.current, factor*(l.reference+min(l.current, l.reference))/2
}
