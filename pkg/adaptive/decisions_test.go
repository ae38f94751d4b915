package adaptive

import (
	"math"
	"testing"
	"time"
)

// knownBaseline is 40 ms, from many samples.
var knownBaseline = baseline{mean: 0.04, weight: 1000, cv: 0.3, cvWeight: 1000, verified: true}

func newSamples(milliseconds ...float64) (m moments) {
	for _, x := range milliseconds {
		m.add(x / 1000)
	}
	return m
}

func TestMargin(t *testing.T) {
	fast := knownBaseline
	fast.mean = 0.001
	for _, c := range []struct {
		limit    float64
		baseline baseline
		expected float64
	}{
		{400, knownBaseline, 0.2},
		{16, knownBaseline, 0.28},
		{1, knownBaseline, 0.58},
		{0.01, knownBaseline, maxMargin},
		{400, fast, 2},
	} {
		if actual := margin(c.limit, c.baseline); math.Abs(actual-c.expected) > 0.005 {
			t.Errorf("margin(%v, %+v) is %.3f, expected %v", c.limit, c.baseline, actual, c.expected)
		}
	}
}

func TestIsSlow(t *testing.T) {
	for name, c := range map[string]struct {
		samples  moments
		expected bool
	}{
		"normal":         {constantSamples(0.04, 100), false},
		"a little slow":  {constantSamples(0.055, 1000), false},
		"twice as slow":  {constantSamples(0.08, 100), true},
		"too few":        {constantSamples(1, 2), false},
		"a few, slower":  {newSamples(200, 220, 240), true},
		"single outlier": {newSamples(40, 38, 42, 45, 35, 40, 900), false},
	} {
		if actual := isSlow(c.samples, knownBaseline); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestLatencyLevels(t *testing.T) {
	for name, c := range map[string]struct {
		// Each cohort has eight samples of one latency, in ms.
		cohorts        []float64
		isSettled      bool
		expectedLowest float64
	}{
		"one cohort":             {[]float64{240}, false, 240},
		"level":                  {[]float64{240, 250}, true, 245},
		"still draining":         {[]float64{400, 200, 100}, false, 100},
		"level after draining":   {[]float64{400, 100, 104}, true, 102},
		"others ended the probe": {[]float64{100, 300, 310}, true, 100},
		"never level":            {[]float64{100, 300, 100, 300, 900}, true, 100},
	} {
		var l latencyLevels
		for _, latency := range c.cohorts {
			l.add(constantSamples(latency/1000, 8), knownBaseline)
		}
		if l.isSettled(0) != c.isSettled || math.Abs(1000*l.lowest.mean()-c.expectedLowest) > 0.1 {
			t.Errorf("%s: settled %v at %v s, expected %v at %v ms", name, l.isSettled(0), l.lowest.mean(), c.isSettled, c.expectedLowest)
		}
	}
}

func TestProbedBaseline(t *testing.T) {
	unverified := newBaseline(constantSamples(0.04, 2))
	for name, c := range map[string]struct {
		baseline            baseline
		level, rate         float64
		isReduced, mayRaise bool
		expected            float64
	}{
		"confirmed":                 {knownBaseline, 42, 2, true, true, 40},
		"slower":                    {knownBaseline, 240, 2, false, true, 240},
		"slower and overloaded":     {knownBaseline, 160, 2, true, true, 100},
		"the same, and busy":        {knownBaseline, 160, 100, true, true, 125},
		"high in a surge":           {knownBaseline, 240, 2, false, false, 40},
		"new, and with no queue":    {unverified, 240, 2, false, true, 240},
		"new, and behind a queue":   {unverified, 240, 2, true, true, 47},
		"new, and included a queue": {unverified, 10, 2, true, true, 14},
	} {
		actual := 1000 * probedBaseline(c.baseline, constantSamples(c.level/1000, 12), c.rate, c.isReduced, c.mayRaise).mean
		if math.Abs(actual-c.expected) > 1 {
			t.Errorf("%s: %.1f ms, expected %v", name, actual, c.expected)
		}
	}
}

func TestBacklogExplainsAProbesSamples(t *testing.T) {
	for name, c := range map[string]struct {
		backlog, samples moments
		expected         bool
	}{
		"no backlog":                     {moments{}, newSamples(60), false},
		"a backlog that was chance":      {newSamples(42, 45, 38), newSamples(60), false},
		"one sample between the two":     {constantSamples(0.08, 20), newSamples(55), true},
		"one normal sample":              {constantSamples(0.08, 20), newSamples(40), true},
		"several normal samples":         {constantSamples(0.08, 20), newSamples(40, 36, 45), false},
		"one, after a very long backlog": {constantSamples(0.4, 20), newSamples(40), false},
	} {
		if actual := (&backlogPeak{backlog: c.backlog}).explainsSamples(c.samples, knownBaseline, true); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestAProbeNeedsMoreEvidenceWithoutASurge(t *testing.T) {
	peak, samples := backlogPeak{backlog: constantSamples(0.08, 20)}, newSamples(40, 38)
	if peak.explainsSamples(samples, knownBaseline, true) || !peak.explainsSamples(samples, knownBaseline, false) {
		t.Error("expected two normal samples to confirm the baseline only in a surge")
	}
}

func TestThePeakHasTheLastRequestsBeforeAProbe(t *testing.T) {
	for name, c := range map[string]struct {
		starts   []time.Duration
		expected float64
	}{
		"two in its span":  {[]time.Duration{500 * ms, 940 * ms, 600 * ms, 960 * ms}, 0.95},
		"none in its span": {[]time.Duration{500 * ms, 700 * ms, 600 * ms}, 0.7},
	} {
		peak := backlogPeak{start: 900 * ms, end: time.Second}
		for _, start := range c.starts { // Each latency equals its start, which identifies it.
			peak.finish(sample{ticket: ticket{start: start}, latency: start.Seconds(), outcome: Success}, knownBaseline)
		}
		if actual := peak.latencies.mean(); math.Abs(actual-c.expected) > 1e-9 {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestContradictsRaise(t *testing.T) {
	for name, c := range map[string]struct {
		latency               float64
		isSaturated, expected bool
	}{
		"shedding at the new baseline": {0.042, true, false},
		"shedding well above it":       {0.06, true, true},
		"well above it":                {0.06, false, false},
		"far above it":                 {0.08, false, true},
	} {
		if actual := contradictsRaise(constantSamples(c.latency, 10), knownBaseline, c.isSaturated); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestBacklogIsPooledWithALevelThatItAgreesWith(t *testing.T) {
	level := constantSamples(0.2, 3)
	for backlogMean, expected := range map[float64]moments{
		0.24: constantSamples(0.23, 12),
		0.17: constantSamples(0.2, 12),
		0.8:  level,
	} {
		actual := (&backlogPeak{backlog: constantSamples(backlogMean, 9)}).poolSamples(level, knownBaseline)
		if actual.count != expected.count || math.Abs(actual.mean()-expected.mean()) > 1e-6 {
			t.Errorf("a backlog of %v s gives %v samples of %v s, expected %v of %v", backlogMean, actual.count, actual.mean(), expected.count, expected.mean())
		}
	}
}

func TestCorrectCensoring(t *testing.T) {
	finished := constantSamples(0.01, 100)
	for name, c := range map[string]struct {
		occupancy    occupancy
		expectedMean float64
	}{
		"a steady state":            {occupancy{seconds: 0.9, finished: 100, inFlight: 2}, 0.01},
		"slow requests in flight":   {occupancy{seconds: 3, finished: 100, inFlight: 10}, 0.03},
		"as many failures":          {occupancy{seconds: 2, finished: 200, inFlight: 4}, 0.01},
		"long polls that never end": {occupancy{seconds: 500, finished: 100, inFlight: 100}, 0.1},
	} {
		if actual := c.occupancy.correctCensoring(finished).mean(); math.Abs(actual-c.expectedMean) > 1e-6 {
			t.Errorf("%s: %v s, expected %v", name, actual, c.expectedMean)
		}
	}
}

func TestASurgeLowersTheSignificanceOfOverdueRequests(t *testing.T) {
	heavyTailed := knownBaseline
	heavyTailed.cv = 1.5
	for name, c := range map[string]struct {
		baseline baseline
		inFlight int
		expected float64
	}{
		"chance":         {knownBaseline, 12, significance},
		"a surge":        {knownBaseline, 20, surgeSignificance},
		"a heavy tail":   {heavyTailed, 20, significance},
		"a new baseline": {newBaseline(newSamples(40, 40)), 20, newBaselineSignificance},
	} {
		if actual := getOverdueSignificance(c.baseline, c.inFlight, 100); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestAWindowDoesNotVerifyABaselineThatItCannotRaiseEnough(t *testing.T) {
	for latency, expected := range map[float64]bool{45: true, 120: false} {
		probe := periodicProbe{isMeasuring: true, steadyCount: verifyingProbes - 1}
		b := probe.updateBaseline(baseline{mean: 0.04, weight: 1, cv: 0.5, cvWeight: 1000}, newSamples(latency), true)
		if b.verified != expected {
			t.Errorf("a sample of %v ms gives %+v", latency, b)
		}
	}
}

func TestSpareCapacity(t *testing.T) {
	const margin = 0.3
	for name, c := range map[string]struct {
		recent moments
		// The expected results in an overload, and in a burst with and without a proven queue.
		expected [3]bool
	}{
		"at the baseline":            {constantSamples(0.04, 100), [3]bool{true, true, true}},
		"at the baseline, by chance": {constantSamples(0.04, 1), [3]bool{false, true, true}},
		"on target":                  {constantSamples(0.052, 100), [3]bool{false, false, false}},
		"on target, by chance":       {constantSamples(0.052, 2), [3]bool{false, false, true}},
	} {
		actual := [3]bool{
			overloadSetpoint(margin, c.recent, knownBaseline).hasSpareCapacity,
			burstSetpoint(margin, c.recent, knownBaseline).hasSpareCapacity,
			unprovenSetpoint(margin, c.recent, knownBaseline, 0).hasSpareCapacity,
		}
		if actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestLatencyThatDoesNotRiseWithTheLimitShowsSpareCapacity(t *testing.T) {
	for name, c := range map[string]struct {
		firstRatio, ratio float64
		expected          bool
	}{
		"as in the first round": {2, 2.1, true},
		"above the first round": {2, 2.6, false},
		"level, but far higher": {5, 5, false},
	} {
		s := unprovenSetpoint(burstMargin, constantSamples(c.ratio*knownBaseline.mean, 100), knownBaseline, c.firstRatio)
		if isRising := s.hasSpareCapacity && 1+s.margin > c.ratio; isRising != c.expected {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

func TestDisprovesQueue(t *testing.T) {
	outside := constantSamples(0.06, 100)
	for name, c := range map[string]struct {
		inside   moments
		expected bool
	}{
		"the same latency":           {constantSamples(0.06, 30), true},
		"the same, in a few samples": {constantSamples(0.06, 2), false},
		"a dip":                      {constantSamples(0.045, 30), false},
	} {
		if actual := disprovesQueue(c.inside, outside, knownBaseline); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestAQuietRouteDoesNotLearnTheQueueThatItsFleetLeavesInAWindow(t *testing.T) {
	unverified := baseline{mean: 0.04, weight: 4, cv: 0.3, cvWeight: 1000}
	for isFleetMeasuring, expected := range map[bool]float64{false: 40, true: 43} {
		probe := periodicProbe{isMeasuring: true, isFleetMeasuring: isFleetMeasuring, rate: 25}
		if actual := 1000 * probe.updateBaseline(unverified, constantSamples(0.046, 4), true).mean; math.Abs(actual-expected) > 0.01 {
			t.Errorf("isFleetMeasuring %v: %.2f ms, expected %v", isFleetMeasuring, actual, expected)
		}
	}
}

func TestPeriodicProbeLowersABaselineAtOnceAndRaisesItSlowly(t *testing.T) {
	for latency, expected := range map[float64]float64{20: 20, 40: 40, 160: 47} {
		actual := 1000 * (&periodicProbe{isMeasuring: true}).updateBaseline(knownBaseline, constantSamples(latency/1000, 40), true).mean
		if math.Abs(actual-expected) > 1 {
			t.Errorf("after a probe at %v ms: %.1f ms, expected %v", latency, actual, expected)
		}
	}
}

func TestStartRate(t *testing.T) {
	surge := surgeDetector{arrivals: 300, expected: 100}
	for name, c := range map[string]struct {
		episode              episode
		followsHang          bool
		throughput, expected float64
	}{
		"a surge":                       {episode{calmRate: 50, surgeDetector: surge}, false, 90, 100},
		"a surge that thrashed":         {episode{calmRate: 400, surgeDetector: surge}, false, 90, 400},
		"a pause":                       {episode{calmRate: 400, isReduced: true}, true, 90, 400},
		"less capacity":                 {episode{calmRate: 400, isReduced: true}, false, 60, 70},
		"a backlog that drained faster": {episode{calmRate: 400}, false, 250, 250},
	} {
		if actual := getStartRate(100, c.throughput, &c.episode, c.followsHang); math.Abs(actual-c.expected) > 1e-9 {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestRoundNoise(t *testing.T) {
	b := baseline{mean: 0.020, noise: 0.030}
	for name, c := range map[string]struct{ previousNoise, latency, expected float64 }{
		"a pause that delayed no request": {0.001, 0.020, 0.001},
		"a pause that delayed requests":   {0.001, 0.028, 0.008},
		"a queue as well":                 {0.001, 0.100, 0.030},
		"a wait that has lasted":          {0.040, 0.020, 0.030},
	} {
		if actual := getRoundNoise(b, c.previousNoise, constantSamples(c.latency, 10)); math.Abs(actual-c.expected) > 1e-9 {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestWindowGain(t *testing.T) {
	for name, c := range map[string]struct {
		margin                            float64
		isMeasuring, isVerified, hasQueue bool
		expected                          float64
	}{
		"drains":                       {0.3, false, true, true, 1.2},
		"drains a wide margin":         {1.5, false, true, true, 1.3},
		"measures":                     {0.3, true, true, true, 0.88},
		"unverified":                   {0.3, true, false, true, 0.6},
		"unverified and with no queue": {0.3, true, false, false, 0.88},
	} {
		if actual := windowGain(c.margin, c.isMeasuring, c.isVerified, c.hasQueue); math.Abs(actual-c.expected) > 0.001 {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestContradictsDrain(t *testing.T) {
	for latency, expected := range map[float64]bool{25: true, 38: false, 48: false, 55: false, 70: true} {
		if actual := contradictsDrain(constantSamples(latency/1000, 40), knownBaseline, 1.2); actual != expected {
			t.Errorf("at %v ms: %v, expected %v", latency, actual, expected)
		}
	}
}

func TestIsDip(t *testing.T) {
	for name, c := range map[string]struct {
		inside, outside moments
		expected        bool
	}{
		"a dip":           {constantSamples(0.04, 30), constantSamples(0.06, 100), true},
		"too few":         {constantSamples(0.04, 1), constantSamples(0.06, 100), false},
		"one cache hit":   {newSamples(6), newSamples(6, 60, 60, 60).scale(25), false},
		"no samples":      {moments{}, constantSamples(0.06, 100), false},
		"too small":       {constantSamples(0.055, 3000), constantSamples(0.06, 10000), false},
		"a slow minority": {constantSamples(0.01, 3000), newSamples(10, 10, 10, 10, 250).scale(1000), false},
	} {
		if actual := isDip(c.inside, c.outside, knownBaseline); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestResidualErrorShowsSlowerService(t *testing.T) {
	const target = 0.06
	// Each round has four samples of one latency, in ms, and the rounds are 500 ms apart.
	for name, c := range map[string]struct {
		latencies     []float64
		queueEvidence int
		expected      bool
	}{
		"on target":                   {[]float64{60, 62, 58, 65}, 0, false},
		"two slow rounds":             {[]float64{120, 120}, 0, false},
		"three slow rounds":           {[]float64{120, 120, 120}, 0, true},
		"falling":                     {[]float64{400, 200, 100}, 0, false},
		"evidence of a queue":         {[]float64{120, 120, 120}, 1, false},
		"longer than evidence allows": {[]float64{120, 120, 120, 120, 120}, 1, true},
	} {
		var r residualError
		var now time.Duration
		var last moments
		for _, latency := range c.latencies {
			now, last = now+500*ms, constantSamples(latency/1000, 4)
			r.add(now, last, target)
		}
		if actual := r.showsSlowerService(now, last, target, knownBaseline, c.queueEvidence); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestAlgorithms(t *testing.T) {
	for name, c := range map[string]struct {
		algorithm algorithm
		ratio     float64
		binding   bool
		expected  float64
	}{
		"auto on target":        {new(autoAlgorithm), 1.2, true, 100},
		"auto over its target":  {new(autoAlgorithm), 4.8, true, 40},
		"auto with spare":       {&autoAlgorithm{growth: 1}, 1, true, 240},
		"auto unused":           {&autoAlgorithm{growth: 1}, 1, false, 100},
		"aimd under twice":      {aimdAlgorithm{}, 1.9, true, 105},
		"aimd over twice":       {aimdAlgorithm{}, 2.1, true, 70},
		"bbr in its first gain": {new(bbrAlgorithm), 1.2, true, 125},
	} {
		actual := c.algorithm.nextLimit(round{
			limit: 100, ratio: c.ratio, effective: 100 / c.ratio, margin: 0.2, gain: limitGain, binding: c.binding, hasSpareCapacity: c.ratio == 1,
		})
		if math.Abs(actual-c.expected) > 0.1 {
			t.Errorf("%s: %.1f, expected %v", name, actual, c.expected)
		}
	}
}

func TestProbeWindowsMeetOnTheWallClock(t *testing.T) {
	const wallTime, period = 1000 * time.Second, minProbePeriod
	for _, now := range []time.Duration{0, 77 * ms, time.Hour} {
		for _, mean := range []float64{0.001, 0.04, 0.3, 10} {
			window := nextProbeWindow(now, wallTime, mean, overloadPeriodSpans)
			length, delay := window.end-window.start, window.start-now
			if (wallTime+delay)%period != 0 || delay <= 0 || delay > 4*length || window.sampleStart >= window.sampleEnd {
				t.Errorf("now %v, baseline %v s: %+v", now, mean, window)
			}
		}
	}
}

func TestFractionalLimitIsMetOnAverage(t *testing.T) {
	for _, limit := range []float64{0.4, 1.5, 2.7} {
		var s slots
		var ends []time.Duration
		total := 0
		for now := time.Duration(0); now < time.Minute; now += ms {
			s.advance(now, limit, 0.12, 0.04, time.Hour)
			for ; len(ends) > 0 && ends[0] <= now; ends = ends[1:] {
				s.release(0)
			}
			for ; s.hasRoom(limit, 0); s.current++ {
				ends = append(ends, now+40*ms)
			}
			total += s.count()
		}
		if mean := float64(total) / 60000; math.Abs(mean-limit) > 0.02 {
			t.Errorf("%.2f in flight on average, expected %v", mean, limit)
		}
	}
}

func TestIdleTimeSeparatesRequestsOfAnyLatency(t *testing.T) {
	for _, latency := range []time.Duration{40 * ms, 400 * ms} {
		s := slots{current: 1}
		s.advance(latency, 0.1, 0.12, 0.04, time.Hour)
		s.release(0)
		for _, idle := range []time.Duration{499 * ms, 500 * ms} {
			s.advance(latency+idle, 0.1, 0.12, 0.04, time.Hour)
			if actual := s.hasRoom(0.1, 500*ms); actual != (idle == 500*ms) {
				t.Errorf("%v after a request of %v, hasRoom is %v", idle, latency, actual)
			}
		}
	}
}

func TestFeedbackLoopIdleTime(t *testing.T) {
	loop := feedbackLoop{setpointLatency: 0.1}
	for limit, expected := range map[float64]float64{4: 0, 0.5: 0, 0.25: 0.3, 0.1: 0.9} {
		if actual := loop.idleTime(limit); math.Abs(actual-expected) > 1e-9 {
			t.Errorf("under a limit of %v: %v s, expected %v", limit, actual, expected)
		}
	}
}

func TestIsPause(t *testing.T) {
	for name, c := range map[string]struct {
		gap      time.Duration
		calmRate float64
		expected bool
	}{
		"a busy route":             {200 * ms, 200, true},
		"a quiet route":            {200 * ms, 20, false},
		"requests that are slower": {100 * ms, 2000, false},
		"a new route":              {time.Second, 0, false},
	} {
		if actual := isPause(c.gap, knownBaseline, c.calmRate); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestNextProbeIdleTime(t *testing.T) {
	for name, c := range map[string]struct{ idleTime, latency, expected time.Duration }{
		"at the baseline":    {0, 40 * ms, 0},
		"the first step":     {0, 240 * ms, 160 * ms},
		"the second step":    {160 * ms, 140 * ms, 240 * ms},
		"the largest step":   {0, 4 * time.Second, 320 * ms},
		"the longest of all": {time.Second, 100 * ms, 400 * ms},
	} {
		if actual := nextProbeIdleTime(c.idleTime, c.latency.Seconds(), knownBaseline).Round(ms); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestThroughputFollowsASurge(t *testing.T) {
	for _, factor := range []float64{2, 10, 100} {
		var estimate throughput
		for tick := range 200 {
			estimate.add(5*math.Pow(factor, float64(tick/100)), 10*ms, knownBaseline)
		}
		if actual := estimate.rate(); math.Abs(actual/(500*factor)-1) > 0.01 {
			t.Errorf("%.0f a second, expected %v", actual, 500*factor)
		}
	}
}

func TestThroughputOfAServiceThatAnswersInBatches(t *testing.T) {
	var estimate throughput
	for tick := range 200 {
		estimate.add(80*float64(countTrue(tick%8 == 0)), 10*ms, knownBaseline)
		if actual := estimate.rate(); tick > 40 && (actual < 500 || actual > 2500) {
			t.Fatalf("%.0f a second at tick %d, expected about 1000", actual, tick)
		}
	}
}

func TestNothingIsOverdueWhenTheBaselineFalls(t *testing.T) {
	// A request arrives each millisecond, and takes 40 ms. The baseline is 25 times too high at first.
	var detector overdueDetector
	for now := 10 * ms; now < 5*time.Second; now += 10 * ms {
		b, admitted := knownBaseline, int64(now/ms)
		if now < 3200*ms {
			b.mean = 1
		}
		current := tick{now: now, elapsed: 10 * ms, admitted: 10, totals: totals{admitted: admitted, finished: max(admitted-40, 0)}}
		if detector.update(current, b, 40, significance, new(overdueLoad)) {
			t.Fatalf("at %v, expected no backlog", now)
		}
	}
}

func TestGetRetryInterval(t *testing.T) {
	for name, c := range map[string]struct {
		timeout, duration time.Duration
		share             float64
		expected          time.Duration
	}{
		"a share of one request": {time.Second, time.Minute, 1, 0},
		"no timeout yet":         {0, time.Minute, 0.5, 0},
		"half a request":         {time.Second, time.Minute, 0.5, 2 * time.Second},
		"a short stall":          {time.Second, 1500 * ms, 0.5, 1500 * ms},
		"a long timeout":         {time.Minute, time.Hour, 0.5, 3200 * ms},
	} {
		if actual := getRetryInterval(c.timeout, c.duration, c.share, knownBaseline).Round(ms); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestIncludesFleetQueue(t *testing.T) {
	for fleetBaseline, expected := range map[time.Duration]bool{0: false, 5 * ms: false, 25 * ms: true, 36 * ms: false, 80 * ms: false} {
		if actual := includesFleetQueue(knownBaseline, fleetBaseline); actual != expected {
			t.Errorf("with a fleet baseline of %v: %v, expected %v", fleetBaseline, actual, expected)
		}
	}
}

func TestIsUnusualRun(t *testing.T) {
	for name, c := range map[string]struct {
		runLength float64
		totals    totals
		expected  bool
	}{
		"after only successes":     {3, totals{finished: 103, successes: 100}, true},
		"with little history":      {3, totals{finished: 5, successes: 2}, false},
		"where most clients leave": {10, totals{finished: 110, successes: 20}, false},
		"a long run there":         {60, totals{finished: 160, successes: 20}, true},
	} {
		if actual := isUnusualRun(c.runLength, c.totals); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}
