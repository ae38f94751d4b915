package fleet

import (
	"cmp"
	"slices"
	"time"
	"unique"

	"github.com/spillway-go/spillway/internal/protocol/report"
)

// MaxWindow is the retention period of metrics.
const MaxWindow = 24 * time.Hour

// tiers lists each resolution's frame length and retention, in seconds.
var tiers = [...]struct{ step, retention int64 }{{1, 300}, {10, 3600}, {300, int64(MaxWindow / time.Second)}}

// timeline has a service's or a rule's frames in each tier, oldest first. A
// step in which nothing was reported has no frame.
type timeline [len(tiers)][]frame

type frame struct {
	start int64
	// covered estimates how many seconds of the frame reports have covered.
	covered float64
	counts  []decisionCount
	gauges  *gauges
	breaker int8
}

type decisionKind struct {
	outcome, reason string
	shadow          bool
}

func kindOf(c report.Count) decisionKind { return decisionKind{c.Outcome, c.Reason, c.Shadow} }

type decisionCount struct {
	decisionKind unique.Handle[decisionKind]
	n            float64
}

// gauges holds time-weighted sums over the agents, and the maximum of each signal.
type gauges struct {
	limit, inFlight, queued float64
	signals                 report.Signals
}

// span is the interval that one report covers, and the number of live agents in it.
type span struct {
	end     time.Time
	seconds float64
	agents  int
}

// sample is the part of a report that belongs to one timeline.
type sample struct {
	decisions  []report.Count
	controller *report.Controller
	signals    *report.Signals
	breaker    string
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// add distributes sample over the frames that s overlaps, in proportion to the overlap. Reports are not
// aligned to frames, so adding it to one frame would turn a constant rate into spikes.
func (t *timeline) add(s span, sample sample) {
	end := unixSeconds(s.end)
	begin := end - max(s.seconds, 0.001)
	for i, tier := range tiers {
		oldest := int64(end) - tier.retention - tier.step
		expired, _ := findFrame(t[i], oldest)
		t[i] = slices.Delete(t[i], 0, expired)
		for start := max(int64(begin), oldest) / tier.step * tier.step; float64(start) < end; start += tier.step {
			index, found := findFrame(t[i], start)
			if !found {
				t[i] = slices.Insert(t[i], index, frame{start: start})
			}
			overlap := min(end, float64(start+tier.step)) - max(begin, float64(start))
			t[i][index].covered += overlap / float64(s.agents)
			t[i][index].add(sample, overlap, overlap/(end-begin))
		}
		// Remove frames in the future, which remain after the clock steps back.
		future, _ := findFrame(t[i], int64(end)+2*tier.step)
		t[i] = slices.Delete(t[i], future, len(t[i]))
	}
}

func findFrame(frames []frame, start int64) (int, bool) {
	return slices.BinarySearchFunc(frames, start, func(f frame, start int64) int { return cmp.Compare(f.start, start) })
}

func (f *frame) add(s sample, seconds, share float64) {
	for _, c := range s.decisions {
		k, n := kindOf(c), float64(c.N)*share
		if index := slices.IndexFunc(f.counts, func(t decisionCount) bool { return t.decisionKind.Value() == k }); index >= 0 {
			f.counts[index].n += n
		} else if len(f.counts) < maxKinds {
			f.counts = append(f.counts, decisionCount{unique.Make(k), n})
		}
	}
	f.breaker = max(f.breaker, severity(s.breaker))
	if f.gauges == nil && (s.signals != nil || s.controller != nil) {
		f.gauges = &gauges{}
	}
	if s.signals != nil {
		f.gauges.signals = worstSignals(f.gauges.signals, *s.signals)
	}
	if c := s.controller; c != nil {
		f.gauges.limit += float64(c.Limit) * seconds
		f.gauges.inFlight += float64(c.InFlight) * seconds
		f.gauges.queued += float64(c.Queued) * seconds
		f.gauges.signals = worstSignals(f.gauges.signals, c.Signals)
	}
}

// grid is the range of frames that a window covers.
type grid struct {
	tier        int
	first, step int64
	length      int
}

func newGrid(window time.Duration, now time.Time) grid {
	seconds := int64(window / time.Second)
	g := grid{}
	for seconds > tiers[g.tier].retention && g.tier < len(tiers)-1 {
		g.tier++
	}
	g.step = tiers[g.tier].step
	g.length = int((seconds + g.step - 1) / g.step)
	// Exclude the current second, which is incomplete.
	last := (now.Unix() - 1) / g.step * g.step
	g.first = last - int64(g.length-1)*g.step
	return g
}

// frames yields each frame of t that is on the grid, with its index.
func (g grid) frames(t *timeline) func(func(int, *frame) bool) {
	return func(yield func(int, *frame) bool) {
		frames := t[g.tier]
		from, _ := findFrame(frames, g.first)
		for i := from; i < len(frames); i++ {
			if index := int((frames[i].start - g.first) / g.step); index >= g.length || !yield(index, &frames[i]) {
				return
			}
		}
	}
}

// times returns the start of every nth frame.
func (g grid) times(n int) []int64 {
	var times []int64
	for i := 0; i < g.length; i += n {
		times = append(times, g.first+int64(i)*g.step)
	}
	return times
}
