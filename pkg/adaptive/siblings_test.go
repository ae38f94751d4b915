package adaptive

import (
	"math"
	"testing"
	"time"
)

func TestProtectedLimit(t *testing.T) {
	const calmRate = 100
	for name, c := range map[string]struct {
		surge             surgingRoute
		priority          Priority
		latency, expected float64
	}{
		"within the slower route's delay": {surgingRoute{0.2, 0.06, time.Hour}, Normal, 0.08, 10},
		"beyond that delay":               {surgingRoute{0.2, 0.06, time.Hour}, Normal, 0.5, 12.5},
		"beside a route as fast":          {surgingRoute{0.045, 0.06, time.Hour}, Normal, 0.08, 0},
		"after the surge":                 {surgingRoute{0.2, 0.06, ms}, Normal, 0.08, 0},
		"at a lower priority":             {surgingRoute{0.2, 0.06, time.Hour}, Low, 0.08, 0},
	} {
		s := siblings{slowestSurge: c.surge}
		s.waitingUntil[Normal.index()] = time.Hour
		if actual := s.getProtectedLimit(time.Second, c.priority, knownBaseline, c.latency, calmRate); math.Abs(actual-c.expected) > 1e-9 {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}
