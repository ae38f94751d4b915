package adaptive

import "math"

// dipDetector finds the periodic probes of other replicas. A new replica of an
// overloaded fleet learns a baseline that includes the fleet's queue, and would
// never limit. Its latency dips in the probes' windows.
type dipDetector struct {
	remainingWindows int
	window           probeWindow
	// inside has the latencies of the requests that began in the windows, and outside the others.
	inside, outside moments
}

// newDipDetector watches no windows after a burst that began with a verified baseline.
func newDipDetector(e *episode) dipDetector {
	return dipDetector{remainingWindows: dipWindowCount * countTrue(e.calmRate == 0 || e.isFleetOverloaded())}
}

// update reports a dip, whose samples are then in d.inside.
func (d *dipDetector) update(c *controller, t tick) bool {
	if d.remainingWindows == 0 || t.successes.count == 0 {
		return false
	}
	switch start := t.now - toDuration(t.successes.mean()); {
	case start < d.window.start:
		d.outside.merge(t.successes)
	case start < d.window.sampleStart: // The queue is draining.
	case start < d.window.end:
		d.inside.merge(t.successes)
	case t.now < d.window.end+toDuration(d.outside.mean()*(1+significance*c.baseline.cv)): // The window's slowest requests are still in flight.
	case isDip(d.inside, d.outside, c.baseline) && d.outside.mean() > d.inside.mean()*c.fluctuation.peakRatio():
		return true
	default:
		d.remainingWindows = max(d.remainingWindows-1-int(d.inside.count/dipWindowSamples), 0)
		d.window = nextProbeWindow(t.now, c.settings.wallClock(), max(c.baseline.mean, d.outside.mean())/typicalRatio, overloadPeriodSpans)
		d.inside, d.outside = d.inside.scale(dipDecay), d.outside.scale(dipDecay)
	}
	return false
}

// isDip is false for a heavy tail, whose slow requests finish after their window has been judged.
func isDip(inside, outside moments, b baseline) bool {
	cv := max(b.cv, outside.cv())
	// Cache hits are far faster than a log-normal distribution allows, so the relative difference must be significant too.
	return cv < lightTailCV && 1-inside.mean()/outside.mean() > significance*cv/math.Sqrt(inside.count) &&
		outside.mean() > inside.mean()*max(levelRatio, chanceRatio(significance, cv, inside.count, outside.count))
}
