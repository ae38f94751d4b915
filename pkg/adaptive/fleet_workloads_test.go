//go:build !race

package adaptive

import (
	"testing"
	"time"
)

// timingOut outlasts the clients' timeout.
var timingOut = unbounded(nearlyConstant(1100 * ms))

// surgeWithMinority is a surge in which a twentieth of the requests go to another service.
func surgeWithMinority(minority service) func(*simulator) {
	return func(s *simulator) {
		s.offerStep(440, 2600, Request{}, mixture(0.05, minority, newPool(32, 40*ms).serve))
	}
}

// offerBursts sends about count requests within 5 ms, once in each period from a time on.
func (s *simulator) offerBursts(from, period time.Duration, count float64, svc service) {
	for at := from; at < fleetEnd; at += period {
		s.offer(at, at+5*ms, count/(5*ms).Seconds(), Request{}, svc)
	}
}

// sendWithRetries sends a request again as soon as it fails, up to retryCount times.
func (s *simulator) sendWithRetries(retryCount int, svc service) {
	s.send(Request{}, svc)
	c := s.calls[len(s.calls)-1]
	c.onEnd = func() {
		if !c.served && retryCount > 0 {
			s.after(ms, func() { s.sendWithRetries(retryCount-1, svc) })
		}
	}
	if c.shed {
		c.onEnd()
	}
}

// workloadScenarios have no counterpart in bench/overload. Each differs from a plain surge in its arrivals, its clients or its service.
var workloadScenarios = []fleetScenario{
	{"a tenth over capacity", 12, 200 * ms, 800, 93, func(s *simulator) {
		s.offerStep(400, 900, Request{}, newPool(32, 40*ms).serve)
	}},
	{"ten times the capacity", 12, 200 * ms, 800, 93, func(s *simulator) {
		s.offerStep(400, 8000, Request{}, newPool(32, 40*ms).serve)
	}},
	{"clients that retry at once", 12, 200 * ms, 800, 93, func(s *simulator) {
		p := newPool(32, 40*ms)
		s.offer(0, fleetOnset, 400, Request{}, p.serve)
		s.schedulePoisson(fleetOnset, fleetEnd, 1200, func() { s.sendWithRetries(3, p.serve) })
	}},
	{"requests with deadlines", 1, 250 * ms, 800, 97, func(s *simulator) {
		p := newPool(32, 40*ms)
		s.offer(0, fleetOnset, 400, Request{}, p.serve)
		s.schedulePoisson(fleetOnset, fleetEnd, 2400, func() { s.send(Request{Deadline: s.now + 250*ms}, p.serve) })
	}},
	{"a surge that arrives in bursts", 1, 250 * ms, 800, 92, func(s *simulator) {
		p := newPool(32, 40*ms)
		s.offer(0, fleetOnset, 400, Request{}, p.serve)
		s.offerBursts(fleetOnset, 100*ms, 240, p.serve)
	}},
	{"a surge with a minority that times out", 4, 250 * ms, 800, 85, surgeWithMinority(timingOut)},
	{"a surge with a minority of long polls", 12, 250 * ms, 800, 85, surgeWithMinority(unbounded(nearlyConstant(900 * ms)))},
	{"a collapse that ends", 30, 250 * ms, (300*5 + 1200*10) / 15, 88, func(s *simulator) {
		p := newPool(64, 40*ms)
		s.after(fleetOnset, func() { p.slots = 12 })
		s.after(2*fleetOnset, func() { p.slots = 64 })
		s.offerStep(1200, 1200, Request{}, p.serve)
	}},
	{"nothing but bursts", 1, time.Second, 0, 99, func(s *simulator) {
		s.offerBursts(0, time.Second, 400, newPool(32, 40*ms).serve)
	}},
	{"a shard that fails slowly", 1, time.Second, 0, 88, func(s *simulator) {
		healthy := unbounded(logNormal(20*ms, 0.3))
		down := func(s *simulator, _ *call, done func(Outcome)) { s.after(800*ms, func() { done(Failure) }) }
		s.offerStep(1000, 1000, Request{}, switchAt(fleetOnset, healthy, mixture(0.1, down, healthy)))
	}},
}

func TestFleetServesAFastRouteBesideASlowOneThatSurges(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		s, p := newFleet(seed, 4), &pool{slots: 32}
		s.offerStep(600, 600, Request{Path: "/fast"}, p.serveWith(logNormal(10*ms, 0.3)))
		s.offerStep(300, 1500, Request{Path: "/slow"}, p.serveWith(logNormal(60*ms, 0.3)))
		s.runEvents(fleetEnd + s.timeout)
		fast := s.score(fleetOnset, fleetEnd, 300*ms, func(c *call) bool { return c.Path == "/fast" })
		slow := s.score(fleetOnset, fleetEnd, 300*ms, func(c *call) bool { return c.Path == "/slow" })
		// The fast route needs 6 of the slots, which leaves 6,500 responses for the slow one.
		if fast.good < 0.85*fast.sent || slow.good < 0.9*6500 {
			t.Errorf("seed %d: %v of %v fast requests were served, and %v slow ones", seed, fast.good, fast.sent, slow.good)
		}
	}
}

// getMeanPercent averages the result of run over several fleets.
func getMeanPercent(replicaCount int, run func(*simulator) float64) (percent float64) {
	const runCount = 8
	for seed := range uint64(runCount) {
		percent += 100 * run(newFleet(seed, replicaCount)) / runCount
	}
	return percent
}

func TestFleetRarelyShedsAServiceThatIsUnsteady(t *testing.T) {
	const end = time.Minute
	normal := unbounded(logNormal(10*ms, 0.3))
	for name, c := range map[string]struct {
		newService     func(*simulator) service
		maxShedPercent float64
	}{
		"group commit":                    {func(*simulator) service { return committing(100*ms, 0) }, 0.5},
		"group commit at a random offset": {func(s *simulator) service { return committing(100*ms, s.wallStart) }, 20},
		"latency that wanders":            {func(*simulator) service { return unbounded(wandering(logNormal(30*ms, 0.25), 0.4, 300*ms)) }, 1.5},
		"a sixth turns slow": {func(*simulator) service {
			return switchAt(fleetOnset, normal, mixture(1.0/6, unbounded(nearlyConstant(200*ms)), normal))
		}, 1.5},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, replicaCount := range []int{1, 4, 12} {
				percent := getMeanPercent(replicaCount, func(s *simulator) float64 {
					s.offer(0, end, 500, Request{}, c.newService(s))
					s.runEvents(end + s.timeout)
					result := s.score(0, end, 0, nil)
					return result.shed / result.sent
				})
				if t.Logf("%d replicas shed %.2f %%", replicaCount, percent); percent > c.maxShedPercent {
					t.Errorf("expected %v %% at most", c.maxShedPercent)
				}
			}
		})
	}
}

func TestFleetFollowsAPoolThatSlowsWhileItIsOverloaded(t *testing.T) {
	t.Parallel()
	for _, replicaCount := range []int{1, 3, 8} {
		percent := getMeanPercent(replicaCount, func(s *simulator) float64 {
			p := newPool(32, 25*ms)
			s.after(fleetOnset, func() { p.latency = logNormal(50*ms, 0.3) })
			s.offer(0, 2*time.Second, 600, Request{}, p.serve)
			s.offer(2*time.Second, fleetEnd, 2400, Request{}, p.serve)
			s.runEvents(fleetEnd + s.timeout)
			return s.score(fleetOnset, fleetEnd, 300*ms, nil).good / (640 * (fleetEnd - fleetOnset).Seconds())
		})
		if t.Logf("%d replicas have a goodput of %.1f %%", replicaCount, percent); percent < 90 {
			t.Error("expected 90 %")
		}
	}
}
