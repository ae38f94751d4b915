package replay

import "time"

// maxSteps is the most steps in a timeline.
const maxSteps = 30

// ticks count requests before the span of the log, and so the length of a step, is known.
type ticks []tick

type tick struct {
	start            int64
	allowed, refused int
}

// at returns the tick for a time. Ticks grow with the span so far, and always divide a step.
func (t *ticks) at(now int64, span time.Duration) *tick {
	length := int64(time.Second)
	if span > 48*time.Hour {
		length = int64(15 * time.Minute)
	} else if span > time.Hour {
		length = int64(time.Minute)
	}
	if n := len(*t); n == 0 || now-now%length > (*t)[n-1].start {
		*t = append(*t, tick{start: now - now%length})
	}
	return &(*t)[len(*t)-1]
}

func (t ticks) addTo(steps []Step) {
	i := 0
	for _, tick := range t {
		for i+1 < len(steps) && tick.start >= steps[i+1].Start.UnixNano() {
			i++
		}
		steps[i].Allowed += tick.allowed
		steps[i].Refused += tick.refused
	}
}

// newTimeline covers from and to with steps of a round length, which start at round times.
func newTimeline(from, to time.Time) ([]Step, time.Duration) {
	const day = 24 * time.Hour
	span := to.Sub(from)
	step := (span/(maxSteps-2)/day + 1) * day
	for _, seconds := range []time.Duration{43200, 21600, 10800, 7200, 3600, 1800, 900, 600, 300, 120, 60, 30, 10, 5, 2, 1} {
		if span/(seconds*time.Second) < maxSteps-1 {
			step = seconds * time.Second
		}
	}
	midnight := time.Date(from.Year(), from.Month(), from.Day(), 0, 0, 0, 0, from.Location())
	var steps []Step
	for start := midnight.Add(from.Sub(midnight).Truncate(step)); !start.After(to); {
		steps = append(steps, Step{Start: start})
		if step >= day {
			start = start.AddDate(0, 0, int(step/day))
		} else {
			start = start.Add(step)
		}
	}
	return steps, step
}
