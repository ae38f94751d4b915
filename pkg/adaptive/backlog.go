package adaptive

import (
	"math"
	"slices"
	"time"
)

// isSlow reports whether samples are slower than backlogRatio allows, beyond
// chance. Their own variance counts, so that a few outliers are not enough.
func isSlow(samples moments, b baseline) bool {
	noise := math.Hypot(logError(max(samples.cv(), b.maxCV()), samples.count), logError(b.maxCV(), b.weight))
	return samples.count >= minBacklogSamples && samples.mean() > slowThreshold(b)*math.Exp(significance*noise)
}

// slowThreshold is the mean latency, in seconds, above which a route may have a backlog.
func slowThreshold(b baseline) float64 {
	return b.mean*backlogRatio + schedulingDelay + b.noise
}

// isOverdue reports whether overdue requests are too many for chance, when
// expected are in flight in a healthy route.
func isOverdue(overdue, expected, cv, standardErrors float64) bool {
	chance := standardErrors * math.Sqrt((expected+1)*overdueVariance*min(cv, 1))
	return overdue > overdueShare*expected+chance+overdueCount
}

// getOverdueSignificance returns the standard errors that overdue requests must pass, on a route that had calmRate requests a second.
func getOverdueSignificance(b baseline, inFlight int, calmRate float64) float64 {
	switch calm := calmRate * b.mean; {
	case b.isNew():
		return newBaselineSignificance
	case b.verified && b.cv < lightTailCV && float64(inFlight) > surgeConcurrencyRatio*(calm+1)+significance*math.Sqrt(calm):
		return surgeSignificance
	}
	return significance
}

// isUnusualRun reports that chance does not explain runLength consecutive timeouts, given the route's
// earlier requests. On a route of long polls, for example, many clients leave before a response.
func isUnusualRun(runLength float64, t totals) bool {
	earlierCount := max(float64(t.finished)-runLength, 0)
	share := (max(earlierCount-float64(t.successes), 0) + 0.5) / (earlierCount + 1)
	return math.Pow(share, runLength) < unusualRunProbability
}

// schedulingNoise is the wait for a CPU, in seconds, that a route leaves to the CPU gate. On full cores
// it is several times the delay, so that the route's limit rises until the gate takes over. A handler
// whose CPU time may outlast a time slice may cause that wait itself, so its allowance is bounded.
func schedulingNoise(maxCPUTime float64, delay time.Duration, isCPUFull, isLimited bool) float64 {
	noise := schedulingNoiseFactor * delay.Seconds()
	if isCPUFull {
		noise = fullCPUNoiseFactor * delay.Seconds()
	}
	if !isLimited {
		noise = max(noise, delay.Seconds()*(1+float64(delay)/float64(contendedDelay)))
	}
	if maxCPUTime > heavyBackgroundTime.Seconds() {
		return min(noise, maxSchedulingNoise.Seconds())
	}
	return noise
}

// isCPUBound reports that a baseline may have been learned from handlers that share
// the CPU. They slow each other evenly, so nothing else shows their backlog.
func isCPUBound(b baseline, inFlight int, cpuBoundLimit float64) bool {
	return !b.verified && b.times(1) > heavyBackgroundTime && float64(inFlight) > cpuBoundLimit
}

// overdueDetector finds a backlog before its requests finish, and so finds a
// hang too. By Little's law, a healthy route has about as many requests in flight
// as it admitted in the last baseline. Any more are overdue.
type overdueDetector struct {
	// history has the admission count at recent ticks, oldest first.
	history [2 * ticksPerBaseline]struct {
		// spacing is the least time to the next entry. It follows the baseline, which may have changed since.
		at, spacing time.Duration
		admitted    int64
	}
	// standing is the average number of overdue requests, such as long polls.
	standing float64
	// contribution is this route's part of siblings.overdue.
	contribution overdueLoad
}

// overdueLoad has a number of overdue requests, and of those expected in flight.
type overdueLoad struct{ overdue, expected float64 }

// start fills the history as if the admissions up to t had come evenly over elapsed.
func (d *overdueDetector) start(t tick, elapsed time.Duration) {
	for i := range d.history {
		share := float64(i) / float64(len(d.history)-1)
		d.history[i].spacing = elapsed
		d.history[i].at, d.history[i].admitted = t.now-time.Duration((1-share)*float64(elapsed)), int64(share*float64(t.totals.admitted))
	}
}

// countAdmittedSince estimates the admissions from an earlier time to t. Admissions cause
// ticks, so those after an entry came within twice its spacing.
func (d *overdueDetector) countAdmittedSince(at time.Duration, t tick) float64 {
	nextAt, nextAdmitted := t.now, t.totals.admitted
	for _, entry := range slices.Backward(d.history[:]) {
		if entry.at <= at {
			share := min(float64(at-entry.at)/float64(max(min(nextAt-entry.at, 2*entry.spacing), 1)), 1)
			return float64(t.totals.admitted-entry.admitted) - share*float64(nextAdmitted-entry.admitted)
		}
		nextAt, nextAdmitted = entry.at, entry.admitted
	}
	// The baseline has grown beyond the history, so the rate is extrapolated.
	return float64(t.totals.admitted-nextAdmitted) * float64(t.now-at) / float64(max(t.now-nextAt, 1))
}

// update reports whether the number of overdue requests has just grown significantly.
func (d *overdueDetector) update(t tick, b baseline, effectiveConcurrency, standardErrors float64, shared *overdueLoad) bool {
	window := toDuration(max(b.mean*(1+b.standardError()/2), minBaseline+schedulingDelay) + b.noise)
	spacing := window / ticksPerBaseline
	last := len(d.history) - 1
	if t.now-d.history[last].at >= spacing {
		copy(d.history[:], d.history[1:])
		d.history[last].at, d.history[last].spacing, d.history[last].admitted = t.now, spacing, t.totals.admitted
	}
	expected := d.countAdmittedSince(t.now-window, t)
	overdue := float64(t.totals.inFlight()) - expected

	// A queue delays every request. If later ones have overtaken the overdue ones, those are stragglers, or a new baseline has missed them.
	if (!b.verified || t.hasStragglers) && t.successes.count > 0 && b.ratio(t.successes) < 1 {
		d.standing = max(d.standing, overdue)
	}
	growth := overdue - d.standing
	rate := min(t.elapsed.Seconds()/(overdueBaselines*window.Seconds()), float64(t.admitted)/overdueAdmissions)
	d.standing += (max(overdue, 0) - d.standing) * (1 - math.Exp(-rate))
	expected = max(expected, effectiveConcurrency)
	d.contribute(shared, overdueLoad{growth, expected})

	return isOverdue(growth, expected, b.cv, standardErrors) ||
		math.Round(d.contribution.overdue) >= 1 && isOverdue(shared.overdue, max(shared.expected, 0), 1, significance)
}

// contribute replaces this route's part of shared. A busy route has none: it would mask the quiet ones.
func (d *overdueDetector) contribute(shared *overdueLoad, load overdueLoad) {
	if load.expected >= quietConcurrency {
		load = overdueLoad{}
	}
	shared.overdue += load.overdue - d.contribution.overdue
	shared.expected += load.expected - d.contribution.expected
	d.contribution = load
}
