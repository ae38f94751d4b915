package adaptive

import (
	"math"
	"time"
)

// surgeDetector compares the recent arrivals with the number that the calm rate would have brought.
type surgeDetector struct {
	arrivals, expected float64
	updatedAt          time.Duration
}

func (d *surgeDetector) add(t tick, calmRate float64, memory time.Duration) {
	if calmRate == 0 {
		return
	}
	weight := decay(t.now-d.updatedAt, memory)
	d.arrivals = d.arrivals*weight + float64(t.demand.arrivals)
	d.expected = d.expected*weight + calmRate*t.elapsed.Seconds()
	d.updatedAt = t.now
}

// isSurge reports that the arrival rate has risen by more than Poisson noise.
func (d *surgeDetector) isSurge() bool {
	return d.arrivals > surgeRatio*d.expected+surgeRateSignificance*math.Sqrt(d.expected/2)+1
}
