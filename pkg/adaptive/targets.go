package adaptive

import (
	"math"
	"time"
)

// target indexes the fields of Signals.
type target int

const (
	p99Target target = iota
	latencyTarget
	errorRateTarget
	cpuTarget
	loadTarget
	targetCount
)

func (t target) String() string {
	return [targetCount]string{"p99", "latency", "error_rate", "cpu", "load"}[t]
}

// canExhaust reports whether a miss that load does not cause is a fault of the service.
func (t target) canExhaust() bool { return t <= errorRateTarget }

type targetValues [targetCount]float64

func (s Signals) values() targetValues {
	return targetValues{s.P99.Seconds(), s.Latency.Seconds(), s.ErrorRate, s.CPU, s.Load}
}

// targetController enforces Config.Targets with one limit on all routes. It cuts
// the limit in each review that finds a target missed, and raises it while all
// are met. A target that the least limit does not improve is suspended.
type targetController struct {
	configured targetValues
	// thresholds are the configured targets, or higher ones while they are suspended.
	thresholds targetValues
	// lastMissed is when each configured target was last missed, while it is suspended.
	lastMissed [targetCount]time.Duration

	// limit is 0 while there is none.
	limit              float64
	ramping, exhausted bool
	// missed is the target that cut the limit last.
	missed target
	// ratio is that of the last review's worst signal to its threshold.
	ratio    float64
	evidence evidence
	cuts     cutHistory
	// lastGood is the last limit that met the targets, and lastBad the last that a raise found too high.
	lastGood, lastBad float64
	nextLoadReview    time.Duration
}

// cutHistory describes the consecutive cuts for one miss.
type cutHistory struct {
	// signal is its value at the last cut, and 0 before the first.
	signal float64
	// improved reports that any of the cuts lowered the signal.
	improved bool
	// futileCount counts the cuts since the last improvement, and floorCount those of them at the least limit.
	futileCount, floorCount int
	// skipReview discards one review, which would still see the requests from before a cut.
	skipReview bool
}

// evidence accumulates over reviews until it shows a target missed or met.
type evidence struct {
	successes               moments
	slowCount, failureCount float64
	elapsed                 time.Duration
}

func newTargetController(targets Signals) targetController {
	return targetController{configured: targets.values(), thresholds: targets.values()}
}

// isUnconfirmed reports that the limit was cut for a target, and has not been seen to help.
func (c *targetController) isUnconfirmed() bool {
	return c.limit > 0 && c.cuts.signal > 0 && !c.cuts.improved
}

// findSuspended returns a target that is suspended.
func (c *targetController) findSuspended() (target, bool) {
	for t := range targetCount {
		if c.thresholds[t] != c.configured[t] {
			return t, true
		}
	}
	return 0, false
}

// review moves the limit, and returns the factor of a cut, or 1.
func (c *targetController) review(o observation, floor float64) (cut float64) {
	defer c.reviewSuspensions(o)
	if c.cuts.skipReview {
		c.cuts.skipReview, c.ratio = false, 1
		return 1
	}
	e := &c.evidence
	e.successes.merge(o.successes)
	e.slowCount, e.failureCount, e.elapsed = e.slowCount+o.slowCount, e.failureCount+o.failureCount, e.elapsed+o.elapsed
	var worst target
	worst, c.ratio = findWorstTarget(*e, o.signals, c.thresholds, o.now >= c.nextLoadReview)
	if e.successes.count+e.failureCount == 0 && e.elapsed < evidenceTimeout && c.limit > 0 && !c.ramping {
		c.ratio = max(c.ratio, 1) // Silence does not show a target met.
	}
	signal := e.measure(worst, o.signals)
	if c.ratio != 1 || e.elapsed >= evidenceTimeout {
		*e = evidence{}
	}
	switch {
	case c.ratio > 1:
		return c.lowerLimit(o, worst, signal, floor)
	case c.ratio <= maxTargetCut:
		c.raiseLimit(o)
	}
	return 1
}

// findWorstTarget returns the target that is furthest from met, and its signal's
// ratio to its threshold. A miss by no more than chance has a ratio of exactly 1.
func findWorstTarget(e evidence, signals Signals, thresholds targetValues, isLoadDue bool) (worst target, worstRatio float64) {
	exceeds := func(count, allowed float64) bool { return count > allowed+targetSignificance*math.Sqrt(allowed)+1 }
	count := e.successes.count
	for t, threshold := range thresholds {
		if threshold == 0 {
			continue
		}
		ratio, significant := e.measure(target(t), signals)/threshold, true
		switch target(t) {
		case p99Target:
			ratio, significant = math.Pow(e.slowCount/(max(count, 1)*tailShare), percentileExponent), exceeds(e.slowCount, count*tailShare)
		case latencyTarget:
			significant = count > 1 && e.successes.mean()-threshold > targetSignificance*math.Sqrt(e.successes.variance()/count)
		case errorRateTarget:
			significant = exceeds(e.failureCount, (count+e.failureCount)*threshold)
		case loadTarget:
			significant = isLoadDue
		}
		if !significant {
			ratio = min(ratio, 1)
		}
		if ratio > worstRatio {
			worst, worstRatio = target(t), ratio
		}
	}
	return worst, worstRatio
}

// measure returns the signal that shows whether a cut helps t. For P99 that is the mean, which takes fewer samples.
func (e evidence) measure(t target, signals Signals) float64 {
	switch t {
	case p99Target, latencyTarget:
		return e.successes.mean()
	case errorRateTarget:
		return e.failureCount / max(e.failureCount+e.successes.count, 1)
	}
	return signals.values()[t]
}

func (c *targetController) lowerLimit(o observation, t target, signal, floor float64) (cut float64) {
	isAtFloor := c.limit > 0 && c.limit < floor+1
	if t != c.missed {
		c.cuts = cutHistory{}
	}
	c.cuts.record(signal, isAtFloor)
	c.missed, c.ramping = t, false
	if t == loadTarget {
		c.nextLoadReview = o.now + loadReviewInterval
	}
	if c.cuts.floorCount >= futileReviews {
		c.thresholds[t] = suspensionFactor * max(c.thresholds[t], signal, o.signals.values()[t])
		c.lastMissed[t] = o.now
		c.limit, c.ramping, c.cuts = max(restartLimit, floor), true, cutHistory{}
		return 1
	}

	cut = clamp(1/c.ratio, minTargetCut, maxTargetCut)
	if c.cuts.futileCount > 1 {
		cut = minTargetCut // Reach the least limit, and so the answer, before the queue sheds.
	}
	if c.limit == 0 || c.limit > o.concurrency+1 {
		c.limit = o.concurrency + 1
	}
	if c.lastGood < c.limit && c.lastGood > cut*c.limit {
		cut, c.lastBad = c.lastGood/c.limit, math.Floor(c.limit) // Undo the last raise first.
	}
	c.limit, c.lastGood = max(c.limit*cut, floor), 0
	return cut
}

func (h *cutHistory) record(signal float64, isAtFloor bool) {
	h.skipReview = !isAtFloor
	switch {
	case h.signal == 0:
		h.signal = signal
	case signal < improvementRatio*h.signal:
		h.signal, h.improved, h.futileCount, h.floorCount = signal, true, 0, 0
	case isAtFloor:
		h.floorCount++
	default:
		h.futileCount++
	}
}

// raiseLimit raises the limit, faster the further the signals are from their targets, and removes it once it is unused.
func (c *targetController) raiseLimit(o observation) {
	c.cuts = cutHistory{}
	isUsed := c.limit < unusedLimitFactor*(o.concurrency+1)
	switch {
	case c.limit == 0:
	case !isUsed && (o.overloaded || !o.binding):
		c.limit, c.ramping = 0, false
	case c.ramping:
		c.limit *= rampGrowth
	default:
		next := c.limit*(1+targetGrowth*(1-c.ratio)) + targetIncrease
		if c.limit < c.lastBad && next >= c.lastBad {
			next = c.limit * cautiousGrowth
		}
		if math.Floor(next) > math.Floor(c.limit) {
			c.lastGood = math.Floor(c.limit)
		}
		c.limit = next
	}
}

// reviewSuspensions restores the targets that are met again, and sets exhausted.
func (c *targetController) reviewSuspensions(o observation) {
	c.exhausted = o.stalled && c.configured[p99Target]+c.configured[latencyTarget] > 0
	for t, signal := range o.signals.values() {
		switch {
		case c.thresholds[t] == c.configured[t]:
		case signal > c.configured[t]:
			c.lastMissed[t] = o.now
			c.exhausted = c.exhausted || target(t).canExhaust()
		case o.now-c.lastMissed[t] > resumeDelay:
			c.thresholds[t] = c.configured[t]
		}
	}
}
