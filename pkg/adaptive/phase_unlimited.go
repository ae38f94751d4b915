package adaptive

import (
	"math"
	"time"
)

// unlimited is the phase of a healthy route. It learns the baseline and watches for a backlog.
type unlimited struct {
	passive
	since time.Duration
	// suspect has the latest successes, for as long as their mean is above slowThreshold.
	suspect moments
	// timeouts has the slow requests that have not succeeded, since the last that did or that failed promptly.
	timeouts moments
	// batch has the successes since batchStart that are not suspect.
	batch      moments
	batchStart time.Duration
	occupancy  occupancy
	dips       dipDetector
	// isFirst reports that the route has never had a limit.
	isFirst bool
}

func startUnlimited(c *controller, now time.Duration, signal string) phase {
	next := &unlimited{since: now, batchStart: now, dips: newDipDetector(&c.episode), isFirst: c.signal == ""}
	c.signal, c.episode = signal, episode{}
	return next
}

func (p *unlimited) finish(c *controller, s sample) {
	switch {
	case s.outcome == Success || s.outcome == Ignored:
	case s.latency > max(slowThreshold(c.baseline), minStallTime.Seconds()):
		p.timeouts.add(s.latency)
	case s.outcome == Failure:
		p.timeouts = moments{}
	}
}

func (p *unlimited) advance(c *controller, t tick) phase {
	if p.dips.update(c, t) {
		return joinFleet(c, t.now, c.baseline.replace(p.dips.inside))
	}
	if p.isFirst && p.dips.remainingWindows > 0 && includesFleetQueue(c.baseline, t.fleetBaseline) {
		return joinFleet(c, t.now, c.baseline.adopt(t.fleetBaseline))
	}
	if c.baseline.verified && p.batch.count+p.suspect.count == 0 {
		p.batchStart = t.now // A time without successes does not lengthen a batch.
	}
	p.suspect.merge(t.successes)
	p.occupancy.add(t)
	// A fast success after slow ones shows a slow minority. A queue would delay it too.
	if b := c.baseline; t.successes.count > 0 && b.ratio(t.successes) < levelRatio && b.hasMissedTail(p.suspect) {
		c.baseline, p.suspect = b.widen(p.suspect), moments{}
		p.startBatch(t)
	}
	if t.successes.count > 0 {
		p.timeouts = moments{}
	}
	if t.overdue || isSlow(p.suspect, c.baseline) || isSlow(p.timeouts, c.baseline) && isUnusualRun(p.timeouts.count, t.totals) {
		c.startEpisode()
		next := startProbing(c, t, "backlog")
		next.peak.backlog = p.suspect
		return next
	}
	c.calmRate.add(float64(t.finished), t.elapsed, max(c.baseline.times(calmRateBaselines), minCalmRateMemory))

	// The less certain the baseline, the more is learned from.
	threshold := slowThreshold(c.baseline) * math.Exp(levelSignificance*logError(c.baseline.maxCV(), c.baseline.weight))
	if p.suspect.mean() <= threshold || p.suspect.count > maxSuspectRatio*c.baseline.weight {
		p.batch.merge(p.suspect)
		p.suspect = moments{}
		p.learn(c, t)
		c.baseline.verified = c.baseline.verified || t.now-p.since > max(c.baseline.times(verifiedBaselines), minVerifiedTime)
	}
	return p
}

func (p *unlimited) learn(c *controller, t tick) {
	b, age := &c.baseline, t.now-p.batchStart
	// An imprecise baseline needs samples soon. Otherwise a batch must be long, since the first requests of a burst to finish are its fastest.
	length, isImprecise := b.times(learningBaselines), true
	switch {
	case !b.verified:
	case b.cv > lightTailCV && b.standardError() > maxBaselineError:
		length = toDuration(learningBaselines * b.span())
	default:
		length, isImprecise = max(b.times(verifiedBaselines*(1+square(b.cv))), minVerifiedTime), false
	}
	if p.batch.count == 0 || age < length {
		return
	}
	if isImprecise {
		p.batch = p.occupancy.correctCensoring(p.batch)
	}
	weight := max(minBaselineWeight, b.weight*decay(age, baselineMemory))
	if p.batch.mean()*backlogRatio < b.mean && b.deviation(p.batch) < -significance {
		weight = 0
	}
	*b = b.merge(p.batch, weight)
	p.startBatch(t)
}

func (p *unlimited) startBatch(t tick) {
	p.batch, p.batchStart, p.occupancy = moments{}, t.now, occupancy{inFlight: t.totals.inFlight()}
}
