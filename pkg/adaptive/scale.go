package adaptive

import (
	"math"
	"time"
)

// scaler derives Limiter.Scale, which moves a rate limit toward the capacity.
type scaler struct {
	scale   float64
	lastCut time.Duration
	// ramping doubles the scale in each review, after a restart or a suspension.
	ramping bool
}

// review follows a review of the targets, which multiplied their limit by cut.
func (s *scaler) review(o observation, cut float64, targets *targetController, floor float64) {
	s.scale = max(s.scale, floor)
	s.ramping = s.ramping && s.scale < 1 || targets.ramping
	served := o.successes.count
	switch {
	case cut < 1 && targets.missed == loadTarget:
		s.lower(o.now, cut, loadReviewInterval)
	case cut < 1:
		s.lower(o.now, cut, 2*o.elapsed) // The next review is skipped.
	case targets.ratio > maxTargetCut:
	case o.overloaded && o.excess > scaleShedShare*served+math.Sqrt(served)/significance:
		s.lower(o.now, max(served/(served+o.excess), minScaleCut), o.elapsed)
	case s.ramping:
		s.scale = min(s.scale*rampGrowth, 1)
	default:
		growth := scaleGrowth + scaleAcceleration*square((o.now-s.lastCut).Seconds())
		s.scale = min(s.scale*math.Pow(growth, o.elapsed.Seconds()), 1)
	}
}

// lower multiplies the scale by factor for each second, up to one. A bucket holds
// about a second of its rate, so a faster cut would close it for a while.
func (s *scaler) lower(now time.Duration, factor float64, elapsed time.Duration) {
	s.scale, s.lastCut, s.ramping = s.scale*math.Pow(factor, min(elapsed.Seconds(), 1)), now, false
}
