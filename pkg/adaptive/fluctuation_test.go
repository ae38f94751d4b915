package adaptive

import (
	"testing"
	"time"
)

func TestFluctuationAllowance(t *testing.T) {
	sawtooth := func(index int) int64 { return 10 + 20*int64(index%10) }
	heavyTail := knownBaseline
	heavyTail.cv = 2
	for name, c := range map[string]struct {
		// getInFlight is for the tick with an index. The baseline explains 100 requests.
		getInFlight func(index int) int64
		baseline    baseline
		isFree      bool
		// The bounds are in seconds.
		lower, upper float64
	}{
		"steady":          {func(int) int64 { return 100 }, knownBaseline, true, 0, 0},
		"slight":          {func(index int) int64 { return 90 + 20*int64(index%2) }, knownBaseline, true, 0, 0},
		"a shift":         {func(index int) int64 { return 100 + 200*int64(index/900) }, knownBaseline, true, 0, 0},
		"batches":         {sawtooth, knownBaseline, true, 0.07, 0.09},
		"under a limit":   {sawtooth, knownBaseline, false, 0, 0},
		"on a heavy tail": {sawtooth, heavyTail, true, 0, 0},
	} {
		var f fluctuation
		for index := range 1000 {
			current := tick{now: time.Duration(index+1) * 10 * ms, elapsed: 10 * ms, totals: totals{admitted: c.getInFlight(index)}}
			f.update(current, c.baseline, 100, c.isFree)
		}
		if actual := f.allowance(c.baseline); actual < c.lower || actual > c.upper {
			t.Errorf("%s: %.3f s, expected %v to %v", name, actual, c.lower, c.upper)
		}
	}
}
