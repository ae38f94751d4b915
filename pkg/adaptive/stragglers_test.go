package adaptive

import (
	"testing"
	"time"
)

func TestStragglers(t *testing.T) {
	const now = 10 * time.Second
	withCacheMisses := knownBaseline
	withCacheMisses.cv = 3
	for name, c := range map[string]struct {
		baseline       baseline
		slowCount      int64
		start, latency time.Duration
		expected       bool
	}{
		"slow and overtaken":        {knownBaseline, 10, now - time.Second, time.Second, true},
		"overtaken, but not slow":   {knownBaseline, 10, now - 100*ms, 100 * ms, false},
		"slow, but not overtaken":   {knownBaseline, 10, now - 40*ms, time.Second, false},
		"one of a slow majority":    {knownBaseline, 70, now - time.Second, time.Second, false},
		"one that the baseline has": {withCacheMisses, 10, now - time.Second, time.Second, false},
	} {
		var f stragglerFilter
		f.slowCount.Store(c.slowCount)
		f.update(tick{now: now, finished: 100, successes: constantSamples(0.04, 30)}, c.baseline, 0.04, false)
		if actual := f.isStraggler(c.start, c.latency); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

// Under a limit of one request, a slow one follows a normal one, and nothing overtakes it.
func TestStragglersOfARouteThatServesOneRequestAtOnce(t *testing.T) {
	const now = 10 * time.Second
	for name, c := range map[string]struct {
		// previous is the latency of the successes before the slow request, and recent the route's recent latency. Both are in seconds.
		previous, recent    float64
		isLimited, expected bool
	}{
		"after normal successes":       {0.04, 0.04, true, true},
		"after an earlier straggler":   {0.04, 0.5, true, true},
		"after successes in a queue":   {0.1, 0.1, true, false},
		"after cache hits":             {0.004, 0.04, true, false},
		"on a route that has no limit": {0.04, 0.04, false, false},
	} {
		var f stragglerFilter
		for range 2 {
			f.update(tick{now: now, finished: 1, successes: constantSamples(c.previous, 1)}, knownBaseline, c.recent, c.isLimited)
		}
		if actual := f.isStraggler(now, 800*ms); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestAStragglersSuccessCountsTowardTheMeanLatency(t *testing.T) {
	s := newSimulator(0, Config{})
	permit, _ := s.Admit(0, &Request{})
	f := &permit.route.controller.stragglers
	f.threshold.Store(int64(10 * ms))
	f.noQueueUntil.Store(int64(ms))
	if outcome := s.classifyOutcome(&permit.ticket, time.Second, Success); outcome != Ignored || s.monitor.successes.mean() != 1 {
		t.Errorf("the outcome is %v and the mean is %v s, expected Ignored and 1 s", outcome, s.monitor.successes.mean())
	}
}
