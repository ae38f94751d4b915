package adaptive

import (
	"math"
	"time"
)

// backlogPeak measures the last requests that were admitted before a probe.
type backlogPeak struct {
	start, end time.Duration
	// lastStart is the latest start of a sample.
	lastStart time.Duration
	// inFlight is the number of requests in flight at end.
	inFlight  float64
	latencies moments
	// backlog has the slow requests that started the probe, and all that were in flight then.
	backlog moments
}

func newBacklogPeak(t tick, b baseline, arrivalRate float64) backlogPeak {
	return backlogPeak{start: t.now - toDuration(max(b.mean, minPeakSamples/arrivalRate)), end: t.now, inFlight: float64(t.totals.inFlight())}
}

func (p *backlogPeak) finish(s sample, b baseline) {
	if s.start > p.end || s.cohort != 0 || !s.isEvidence(b.mean) {
		return
	}
	p.backlog.add(s.latency)
	if p.lastStart < p.start && s.start > p.lastStart { // A quiet route may have admitted none since start.
		p.latencies = moments{}
	}
	if p.lastStart = max(p.lastStart, s.start); s.start >= min(p.start, p.lastStart) {
		p.latencies.add(s.latency)
	}
}

// explainsSamples reports that samples may have the backlog's latency, and not that of b. It is
// a sequential probability ratio test, since one fast request is likely under either.
func (p *backlogPeak) explainsSamples(samples moments, b baseline, isSurge bool) bool {
	if p.backlog.count == 0 || !b.differsFrom(p.backlog) {
		return false
	}
	distance := math.Log(max(b.ratio(p.backlog), backlogRatio))
	logOdds := distance * (samples.count*(distance/2-math.Log(b.ratio(samples)))/square(logError(b.cv, 1)) - 0.5)
	return logOdds < probeLogOdds || !isSurge && logOdds < calmProbeLogOdds
}

// poolSamples returns level with the backlog's samples if they agree, since a probe has few. They do not lower
// its mean: on a service that is still slowing, they are the older ones.
// The mean of a queue that grew may agree, but its peak does not.
func (p *backlogPeak) poolSamples(level moments, b baseline) moments {
	if p.backlog.count == 0 || isDifferent(level, p.backlog, b.cv, levelSignificance) || p.latencies.mean() > maxUnchangedRatio*level.mean() {
		return level
	}
	pooled := level
	pooled.merge(p.backlog)
	return pooled.multiply(max(level.mean()/pooled.mean(), 1))
}

// isSlowerThan reports whether peak is slower than latencies and b by standardErrors.
// The requests that are still in flight when a probe begins are the longer ones.
func isSlowerThan(peak, latencies moments, b baseline, standardErrors float64) bool {
	cv := max(b.cv, peak.cv(), latencies.cv())
	expected := max(latencies.mean(), b.mean) * (1 + cv*cv/2)
	return peak.mean() > expected*chanceRatio(standardErrors, cv, latencies.count, peak.count)+b.noise
}

// isLevelWith reports that the peak's latency is known to be about that of level. The queue of a surge would have grown or drained.
func (p *backlogPeak) isLevelWith(level moments, b baseline) bool {
	return getMeanRatio(p.latencies, level)*chanceRatio(levelSignificance, b.cv, p.latencies.count, level.count) < maxUnchangedRatio
}

// maxRate is an upper bound of the throughput at the peak, by Little's law, and 0 if there are no samples.
func (p *backlogPeak) maxRate(b baseline) float64 {
	if p.latencies.count == 0 {
		return 0
	}
	return p.inFlight / p.latencies.mean() * math.Exp(levelSignificance*logError(b.cv, p.latencies.count))
}

// latencyLevels pools consecutive cohorts for as long as their latencies agree.
type latencyLevels struct {
	// current pools the last currentCount of cohortCount cohorts.
	first, current, lowest    moments
	currentCount, cohortCount int
}

func (l *latencyLevels) add(latencies moments, b baseline) {
	if isDifferent(latencies, l.current, b.cv, levelSignificance) {
		l.current, l.currentCount = moments{}, 0
	}
	l.current.merge(latencies)
	l.currentCount++
	if l.cohortCount++; l.cohortCount == 1 {
		l.first = latencies
	}
	// Latency rises again when other replicas end their probes first.
	if l.cohortCount == 1 || l.current.mean() < l.lowest.mean()*max(levelRatio, chanceRatio(significance, b.cv, l.current.count, l.lowest.count)) {
		l.lowest = l.current
	}
}

// isSettled reports that levelCohorts and extraCohorts more agree over enough samples, or that the probe has taken too long.
func (l *latencyLevels) isSettled(extraCohorts int) bool {
	return l.currentCount >= levelCohorts+extraCohorts && l.current.count >= minLevelSamples || l.cohortCount >= maxProbeCohorts+extraCohorts
}
