//go:build !race

package adaptive

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// The scenarios of this file are those of bench/overload, on virtual time: 5 s of calm, then 15 s measured.
const (
	fleetOnset = 5 * time.Second
	fleetEnd   = 20 * time.Second
)

func newFleet(seed uint64, replicaCount int) *simulator {
	s := newSimulator(seed, Config{})
	for range replicaCount - 1 {
		s.addReplica(1, 0)
	}
	return s
}

// offerStep offers one rate until fleetOnset, and another until fleetEnd.
func (s *simulator) offerStep(before, after float64, req Request, svc service) {
	if before > 0 {
		s.offer(0, fleetOnset, before, req, svc)
	}
	s.offer(fleetOnset, fleetEnd, after, req, svc)
}

func newPool(slots int, latency time.Duration) *pool {
	return &pool{slots: slots, latency: logNormal(latency, 0.3)}
}

type fleetScenario struct {
	name         string
	replicaCount int
	deadline     time.Duration
	// capacity is in responses a second, and 0 if there is no overload. minGoodput is a percentage that guards against regressions.
	capacity, minGoodput float64
	offer                func(s *simulator)
}

func surge(before float64) func(*simulator) {
	return func(s *simulator) { s.offerStep(before, 2400, Request{}, newPool(32, 40*ms).serve) }
}

// rollingRestart is a surge during which every replica restarts, batchSize at a time.
func rollingRestart(batchSize int) func(*simulator) {
	const start, length = fleetOnset + 2*time.Second, 12 * time.Second
	return func(s *simulator) {
		surge(400)(s)
		for index := range s.replicas {
			s.after(start+length*time.Duration(index-index%batchSize)/time.Duration(len(s.replicas)), func() { s.restartReplica(index) })
		}
	}
}

// offerBatches offers a pool 400 requests a second, and about 300 more at once every 2 s.
func offerBatches(slots int, latency time.Duration) func(*simulator) {
	return func(s *simulator) {
		p := newPool(slots, latency)
		s.offerStep(400, 400, Request{}, p.serve)
		for at := fleetOnset; at < fleetEnd; at += 2 * time.Second {
			s.offer(at, at+30*ms, 10000, Request{}, p.serve)
		}
	}
}

func randomWord(s *simulator) string {
	letters := make([]byte, 8)
	for i := range letters {
		letters[i] = byte('a' + s.random.IntN(26))
	}
	return string(letters)
}

var fleetScenarios = []fleetScenario{
	{"fleet1", 1, 200 * ms, 800, 95, surge(400)},
	{"fleet4", 4, 200 * ms, 800, 95, surge(400)},
	{"fleet12", 12, 200 * ms, 800, 95, surge(400)},
	{"fleet40", 40, 200 * ms, 800, 95, surge(400)},
	{"cold1", 1, 200 * ms, 800, 90, surge(0)},
	{"cold12", 12, 200 * ms, 800, 90, surge(0)},
	{"cold40", 40, 200 * ms, 800, 88, surge(0)},
	{"cold start on shared cores", 1, 250 * ms, 800, 85, func(s *simulator) {
		s.offerStep(0, 2400, Request{}, (&processorSharing{cores: 32}).serveWith(logNormal(40*ms, 0.3)))
	}},
	{"surge that begins with instant errors", 1, 200 * ms, 800 * 13 / 15, 95, func(s *simulator) {
		p := newPool(32, 40*ms)
		s.offerStep(400, 2400, Request{}, switchAt(fleetOnset, p.serve, switchAt(fleetOnset+2*time.Second, failing, p.serve)))
	}},
	{"restart4", 4, 200 * ms, 800, 90, rollingRestart(1)},
	{"restart12", 12, 200 * ms, 800, 90, rollingRestart(1)},
	{"restart40", 40, 200 * ms, 800, 90, rollingRestart(1)},
	{"restart of a quarter at once, with a control plane", 40, 200 * ms, 800, 90, func(s *simulator) {
		s.runControlPlane(1, fleetEnd)
		rollingRestart(10)(s)
	}},
	{"slowdown of four replicas for each slot", 48, 300 * ms, 300, 80, func(s *simulator) {
		p := newPool(12, 16*ms)
		s.after(fleetOnset, func() { p.latency = logNormal(40*ms, 0.3) })
		s.offerStep(600, 600, Request{}, p.serve)
	}},
	{"slowdown12", 12, 400 * ms, 400, 90, func(s *simulator) {
		p := newPool(32, 20*ms)
		s.after(fleetOnset, func() { p.latency = logNormal(80*ms, 0.3) })
		s.offerStep(1000, 1000, Request{}, p.serve)
	}},
	{"collapse12", 12, 200 * ms, 300, 90, func(s *simulator) {
		p := newPool(64, 40*ms)
		s.after(fleetOnset, func() { p.slots = 12 })
		s.offerStep(1200, 1200, Request{}, p.serve)
	}},
	{"thrash1", 1, 100 * ms, 1200, 95, func(s *simulator) {
		s.offerStep(500, 2400, Request{}, (&thrashing{knee: 24}).serveWith(nearlyConstant(20*ms)))
	}},
	{"thrash12", 12, 200 * ms, 1200, 80, func(s *simulator) {
		s.offerStep(500, 2400, Request{}, (&thrashing{knee: 48}).serveWith(logNormal(40*ms, 0.3)))
	}},
	{"20 routes on one pool", 4, 200 * ms, 800, 90, func(s *simulator) {
		p := newPool(32, 40*ms)
		for i := range 20 {
			s.offerStep(20, 120, Request{Route: fmt.Sprint("route ", i)}, p.serve)
		}
	}},
	{"priorities", 1, 100 * ms, 800, 97, func(s *simulator) {
		p := &pool{slots: 16, latency: nearlyConstant(20 * ms)}
		s.offerStep(320, 1920, Request{Path: "/work"}, p.serve)
		s.offerStep(80, 480, Request{Path: "/pay", Priority: Critical}, p.serve)
	}},
	{"twopools", 1, 400 * ms, 1300, 93, func(s *simulator) {
		s.offerStep(250, 1400, Request{Path: "/fast"}, newPool(8, 10*ms).serve)
		s.offerStep(250, 1400, Request{Path: "/slow"}, newPool(50, 100*ms).serve)
	}},
	{"slugs", 1, 200 * ms, 2000, 95, func(s *simulator) {
		articles, users := newPool(15, 30*ms).serve, unbounded(logNormal(30*ms, 0.3))
		send := func() {
			s.send(Request{Method: "GET", Path: "/api/articles/" + randomWord(s)}, articles)
			s.send(Request{Method: "GET", Path: "/api/users/" + randomWord(s)}, users)
		}
		s.schedulePoisson(0, fleetOnset, 300, send)
		s.schedulePoisson(fleetOnset, fleetEnd, 1500, send)
	}},
	{"chain", 4, 500 * ms, 200, 75, func(s *simulator) {
		s.offerStep(100, 500, Request{}, calling(s, 4, newPool(16, 20*ms).serve))
	}},
	{"slower during overload", 12, 300 * ms, 600, 90, func(s *simulator) {
		p := newPool(32, 40*ms)
		s.after(fleetOnset+fleetOnset, func() { p.latency = logNormal(64*ms, 0.3) })
		s.offerStep(400, 2400, Request{}, p.serve)
	}},
	{"shift", 1, 500 * ms, 0, 99, func(s *simulator) {
		s.offerStep(1500, 1500, Request{}, switchAt(fleetOnset, unbounded(nearlyConstant(10*ms)), unbounded(nearlyConstant(60*ms))))
	}},
	{"fleetshift", 12, 500 * ms, 0, 99, func(s *simulator) {
		s.offerStep(1500, 1500, Request{}, switchAt(fleetOnset, unbounded(logNormal(10*ms, 0.3)), unbounded(logNormal(60*ms, 0.3))))
	}},
	{"batch", 1, 900 * ms, 0, 99, offerBatches(16, 20*ms)},
	{"surge on a service that becomes twice as slow", 1, time.Second, 0, 99, func(s *simulator) {
		s.offerStep(300, 1500, Request{}, switchAt(fleetOnset, unbounded(logNormal(40*ms, 0.3)), unbounded(logNormal(80*ms, 0.3))))
	}},
	{"batches on four replicas", 4, time.Second, 0, 99, offerBatches(32, 40*ms)},
	{"checkpoint of four replicas on a pool", 4, time.Second, 0, 99, func(s *simulator) {
		s.offerStep(700, 700, Request{}, stalling(fleetOnset, 4*time.Second, 400*ms, newPool(56, 40*ms).serve))
	}},
	{"checkpoint", 1, 900 * ms, 0, 99, func(s *simulator) {
		s.offerStep(1000, 1000, Request{}, stalling(fleetOnset, 3*time.Second, 300*ms, unbounded(logNormal(10*ms, 0.3))))
	}},
}

func TestFleetScenarios(t *testing.T) {
	for _, scenario := range slices.Concat(fleetScenarios, workloadScenarios) {
		t.Run(scenario.name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(3) {
				s := newFleet(seed, scenario.replicaCount)
				scenario.offer(s)
				s.run(fleetEnd + s.timeout)
				result := s.score(fleetOnset, fleetEnd, scenario.deadline, func(c *call) bool { return !c.served || c.ended < fleetEnd+40*ms || scenario.capacity == 0 })
				possible := scenario.capacity * (fleetEnd - fleetOnset).Seconds()
				if scenario.capacity == 0 {
					possible = result.sent
				}
				goodput, shed := 100*result.good/possible, 100*result.shed/result.sent
				t.Logf("goodput %.1f %%, shed %.2f %%, mean %v, p99 %v, least share %.2f", goodput, shed, result.mean.Round(ms), result.p99.Round(ms), s.leastShare(fleetOnset, fleetEnd))
				if goodput < scenario.minGoodput || scenario.capacity == 0 && shed > 0.1 {
					t.Errorf("expected a goodput of %v %%, and at most 0.1 %% shed without overload\n%s", scenario.minGoodput, &s.trace)
				}
			}
		})
	}
}

// leastShare returns the fewest responses of any replica, relative to the mean.
func (s *simulator) leastShare(from, to time.Duration) float64 {
	counts, total := make([]float64, len(s.replicas)), 0.0
	for _, c := range s.calls {
		if c.served && c.sent >= from && c.sent < to {
			counts[c.replicaIndex]++
			total++
		}
	}
	return slices.Min(counts) * float64(len(counts)) / total
}

func TestFleetDoesNotDriftOrStarveAReplica(t *testing.T) {
	t.Parallel()
	const end = 10 * time.Minute
	s, p := newFleet(1, 12), newPool(16, 100*ms)
	s.timeout = 2 * time.Second
	s.offer(0, 10*time.Second, 80, Request{}, p.serve)
	s.offer(10*time.Second, end, 320, Request{}, p.serve)
	// One clock steps back and then forward, and all of them step together.
	s.after(time.Minute, func() { s.replicas[3].clockOffset = -time.Hour - 777*ms })
	s.after(2*time.Minute, func() { s.replicas[3].clockOffset = 0 })
	s.after(4*time.Minute, func() { s.wallStart -= 24*time.Hour + 333*ms })
	s.runEvents(end + s.timeout)
	for from := time.Minute; from < end; from += time.Minute {
		result, share := s.score(from, from+time.Minute, 500*ms, nil), s.leastShare(from, from+time.Minute)
		if result.good < 0.95*160*60 || result.mean > 200*ms || share < 0.3 {
			t.Errorf("from %v: %v good responses of 9600, mean latency %v, least share %.2f", from, result.good, result.mean, share)
		}
	}
}

func TestNewReplicaOfAnOverloadedFleetFindsTheBaseline(t *testing.T) {
	t.Parallel()
	for seed := range uint64(5) {
		s := newFleet(seed, 8)
		surge(400)(s)
		s.after(2*fleetOnset, func() { s.restartReplica(0) })
		s.run(fleetEnd)
		if status := s.Status(s.now); status.Limit == 0 || status.Baseline > 50*ms {
			t.Errorf("seed %d: expected a limit, and a baseline near 40ms; %+v", seed, status)
		}
	}
}

// One request from each replica is enough to make all of them time out.
func TestStalledFleetLetsAThrashingDependencyRecover(t *testing.T) {
	t.Parallel()
	const end = time.Minute
	for seed := range uint64(3) {
		s, svc := newFleet(seed, 60), (&thrashing{knee: 10}).serveWith(logNormal(50*ms, 0.3))
		s.offer(0, 10*time.Second, 50, Request{}, svc)
		s.offer(10*time.Second, end, 400, Request{}, svc)
		s.runEvents(end + s.timeout)
		result := s.score(20*time.Second, end, 350*ms, nil)
		if t.Logf("%v good responses of a possible 8000", result.good); result.good < 0.3*8000 {
			t.Errorf("seed %d: expected 30 %% of those", seed)
		}
	}
}
