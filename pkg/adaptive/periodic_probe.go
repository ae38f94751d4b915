package adaptive

import (
	"math"
	"time"
)

// periodicProbe lowers the limit in short windows, and checks the baseline
// there. One replica alone cannot drain a shared queue, so the windows lie on
// wall-clock boundaries, where replicas meet with no communication.
type periodicProbe struct {
	window probeWindow
	// active reports that the limit is lowered, and isMeasuring that the samples are averaged into the baseline.
	active, isMeasuring bool
	// isFleetMeasuring reports a window in which every replica measures.
	isFleetMeasuring bool
	// rate is the throughput before the window, in requests a second, and gain the share of it that is admitted.
	rate, gain float64
	cohort     cohort
	// recent pools the samples of the steadyCount windows since the baseline was replaced, since one may have very few.
	recent      moments
	steadyCount int
}

// probeWindow is on the monotonic clock. The requests admitted from sampleStart to sampleEnd are measured.
type probeWindow struct {
	start, sampleStart, sampleEnd, end time.Duration
	// index counts the periods since the Unix epoch.
	index int64
}

// nextProbeWindow returns the first window after now, at which time the wall clock reads wallTime,
// for requests that take span seconds. The period holds periodSpans of those.
// A step of the wall clock moves a window by less than a period.
//
// Periods are powers of two, so routes and services with different baselines
// all probe at the start of the longest one's window.
func nextProbeWindow(now, wallTime time.Duration, span, periodSpans float64) probeWindow {
	period := minProbePeriod
	for period < toDuration(periodSpans*span) {
		period *= 2
	}
	delay := getTimeToBoundary(wallTime, period)
	start := now + delay
	end := start + max(minProbeWindow, toDuration(windowSpans*span))
	return probeWindow{
		start: start, sampleStart: start + maxClockOffset + toDuration(span), sampleEnd: end - maxClockOffset/2, end: end,
		index: int64((wallTime + delay) / period),
	}
}

// getTimeToBoundary returns the time from wallTime to the next multiple of period.
func getTimeToBoundary(wallTime, period time.Duration) time.Duration {
	return period - (wallTime%period+period)%period
}

// windowGain is the share of the throughput that a window admits. Most windows only drain the standing queue,
// which costs nothing. That shows a new replica the baseline, and shows the others whether theirs is wrong.
func windowGain(margin float64, isMeasuring, isVerified, hasQueue bool) float64 {
	switch {
	case !isVerified && hasQueue:
		return unverifiedProbeGain
	case isMeasuring:
		return probeGain // A deeper probe would delay a healthy service for long.
	}
	return 1 + max(minDrainedMargin, drainedMarginShare*margin)
}

// prepare plans the next window of a route whose recent latency is in seconds.
// It skips one that would only drain a queue, if there is hardly any.
func (p *periodicProbe) prepare(now time.Duration, c *controller, loop *feedbackLoop, latency float64) {
	b := c.baseline
	demandRate := c.arrivals.rate()
	if c.episode.queueLength > 0 && c.episode.isDraining() { // The queue outlasts its arrivals.
		demandRate = max(demandRate, c.throughput.rate())
	}
	p.rate = min(demandRate, max(loop.current, c.floor())/max(latency, b.mean))
	p.isFleetMeasuring = p.window.index%measurementInterval == 0
	p.isMeasuring = !b.verified || p.isFleetMeasuring
	p.gain = windowGain(margin(loop.current, b), p.isMeasuring, b.verified, c.episode.hasQueue())
	if now >= p.window.start && p.gain > 1 && latency < minDrainRatio*p.gain*b.mean {
		p.window = probeWindow{}
	}
}

func (p *periodicProbe) admit(t ticket) ticket {
	if t.start >= p.window.sampleStart && t.start < p.window.sampleEnd {
		return p.cohort.admit(t)
	}
	return t
}

// advance returns a window's latencies once they are complete.
func (p *periodicProbe) advance(c *controller, now time.Duration, span float64) (samples moments, ok bool) {
	periodSpans := burstPeriodSpans
	if c.episode.isFleetOverloaded() {
		periodSpans = overloadPeriodSpans
	}
	isComplete := now >= p.window.end && p.cohort.isComplete(now, c.slotLifetime())
	if isComplete {
		samples, ok, p.cohort = p.cohort.lowerBound(now), p.cohort.successes > 0, c.newCohort()
	}
	// The span may have changed since the window was chosen. Just before its start, the wall clock may already have passed it.
	if isComplete || now < p.window.start-maxClockOffset {
		p.window = nextProbeWindow(now, c.settings.wallClock(), span, periodSpans)
	}
	if p.active = now >= p.window.start && now < p.window.end; !p.active {
		c.slots.nextStart = 0 // Only a window is paced.
	}
	return samples, ok
}

// updateBaseline returns b after a window's samples. Where there is a queue it rises slowly, since a replica
// that probes alone measures the others' queue.
func (p *periodicProbe) updateBaseline(b baseline, samples moments, hasQueue bool) baseline {
	if !p.isMeasuring {
		if contradictsDrain(samples, b, max(p.gain, 1+minDrainedMargin)) {
			return b.invalidate()
		}
		return b
	}
	if hasQueue && !p.isFleetMeasuring && p.rate*b.mean < quietConcurrency {
		// The replicas with a verified baseline leave a queue in this window. Learning it would ratchet the fleet's
		// baselines upward. A busy route is seldom unverified by chance, and may have no fleet.
		samples = samples.multiply(1 / clamp(b.ratio(samples), 1, 1+minDrainedMargin))
	}
	p.recent = p.recent.slide(probeMemory, 0, samples)
	next := p.estimateBaseline(b, samples)
	if maxMean := b.mean * maxBaselineRise * math.Exp(square(next.cv)/2); hasQueue && next.mean > maxMean {
		next.mean, next.verified, p.steadyCount = maxMean, false, 0
	}
	return next
}

// contradictsDrain reports that samples are under b, or well above the gain times b that a window should have left.
func contradictsDrain(samples moments, b baseline, gain float64) bool {
	if b.ratio(samples) < 1 {
		return b.differsFrom(samples)
	}
	b.mean *= gain
	return b.ratio(samples) > undrainedRatio && b.differsFrom(samples)
}

// disprovesQueue reports that the latency inside a window was within levelRatio of that outside it, by a standard error.
func disprovesQueue(inside, outside moments, b baseline) bool {
	return levelRatio*inside.mean() > outside.mean()*chanceRatio(1, b.cv, inside.count, outside.count)
}

// estimateBaseline replaces b with samples that differ from it, and verifies it once enough agree.
func (p *periodicProbe) estimateBaseline(b baseline, samples moments) baseline {
	for _, pool := range [...]moments{samples, p.recent} {
		// One outlier does not replace a verified baseline.
		if b.differsFrom(pool) && (!b.verified || math.Abs(b.deviation(pool)) > significance) {
			p.recent, p.steadyCount = moments{}, 0
			return b.replace(pool)
		}
	}
	if b.verified {
		return b.merge(samples, max(square(b.cv/baselinePrecision), probeMemory*samples.count))
	}
	b = b.merge(samples, max(p.recent.count-samples.count, samples.count))
	p.steadyCount++
	b.verified = p.steadyCount >= verifyingProbes || p.recent.count >= verifyingSamples
	return b
}
