package adaptive

import (
	"strings"
	"testing"
	"time"
)

// slowingWithConcurrency is a service whose latency is 10 ms, plus each for every request in flight.
func slowingWithConcurrency(each time.Duration) service {
	var inFlight time.Duration
	return func(s *simulator, _ *call, done func(Outcome)) {
		inFlight++
		s.after(logNormal(10*ms+inFlight*each, 0.1)(s), func() { inFlight--; done(Success) })
	}
}

func forEachStrategy(t *testing.T, config Config, test func(*testing.T, *simulator)) {
	t.Parallel()
	for _, config.Strategy = range []Strategy{Auto, AIMD, BBR} {
		t.Run(string(config.Strategy), func(t *testing.T) {
			s := newSimulator(1, config)
			test(t, s)
			if t.Failed() {
				t.Log("\n" + s.trace.String())
			}
		})
	}
}

func TestLatencyTargetsAreHeld(t *testing.T) {
	// Left alone, this service would settle at 25 ms with 30 in flight.
	for signal, targets := range map[string]Signals{"latency": {Latency: 16 * ms}, "p99": {P99: 20 * ms}} {
		t.Run(signal, func(t *testing.T) {
			forEachStrategy(t, Config{Targets: targets}, func(t *testing.T, s *simulator) {
				s.offer(0, 8*time.Second, 1200, Request{}, slowingWithConcurrency(ms/2))
				s.run(8 * time.Second)
				status := s.Status(s.now)
				actual, expected := status.Signals.Latency, targets.Latency
				if signal == "p99" {
					actual, expected = status.Signals.P99, targets.P99
				}
				if actual > expected*11/10 || actual < expected*8/10 || status.Signal != signal || s.Exhausted() {
					t.Errorf("%s is %v, expected about %v; exhausted %v; %+v", signal, actual, expected, s.Exhausted(), status)
				}
			})
		})
	}
}

func TestTargetsThatAreMetShedNothing(t *testing.T) {
	forEachStrategy(t, Config{Targets: Signals{P99: 100 * ms, Latency: 30 * ms, ErrorRate: 0.05}}, func(t *testing.T, s *simulator) {
		s.offer(0, 10*time.Second, 300, Request{}, mixture(0.02, failing, unbounded(logNormal(20*ms, 0.5))))
		s.run(10 * time.Second)
		if result := s.score(0, s.now, 0, nil); result.shed > 0 || s.Scale() != 1 {
			t.Errorf("shed %v, scale %v", result.shed, s.Scale())
		}
	})
}

func TestErrorsThatFallWithLoadLowerTheLimit(t *testing.T) {
	forEachStrategy(t, Config{Targets: Signals{ErrorRate: 0.05}}, func(t *testing.T, s *simulator) {
		inFlight := 0
		s.offer(0, 8*time.Second, 1500, Request{}, func(s *simulator, _ *call, done func(Outcome)) {
			outcome := Success
			if inFlight++; inFlight > 12 {
				outcome = Failure
			}
			s.after(nearlyConstant(20*ms)(s), func() { inFlight--; done(outcome) })
		})
		s.run(8 * time.Second)
		if result := s.score(3*time.Second, s.now, time.Second, nil); result.good < 0.75*600*5 || s.Exhausted() {
			t.Errorf("%v good responses of a possible 3000; exhausted %v", result.good, s.Exhausted())
		}
	})
}

func TestErrorsThatDoNotFallWithLoadAreLeftToTheBreaker(t *testing.T) {
	forEachStrategy(t, Config{Targets: Signals{ErrorRate: 0.05}}, func(t *testing.T, s *simulator) {
		healthy := unbounded(nearlyConstant(20 * ms))
		s.offer(0, 12*time.Second, 500, Request{}, switchAt(8*time.Second, mixture(0.5, failing, healthy), healthy))
		s.run(7 * time.Second)
		if result := s.score(4*time.Second, s.now, 0, nil); !s.Exhausted() || result.shed > 0 {
			t.Errorf("exhausted %v, and still shedding %v", s.Exhausted(), result.shed)
		}
		if s.run(12 * time.Second); s.Exhausted() {
			t.Error("still exhausted after the errors ended")
		}
	})
}

func TestUnreachableLatencyExhaustsAndIsNotShedFor(t *testing.T) {
	forEachStrategy(t, Config{Targets: Signals{Latency: 30 * ms}, Min: 2, Floor: 0.25}, func(t *testing.T, s *simulator) {
		s.offer(0, 10*time.Second, 500, Request{}, switchAt(5*time.Second, unbounded(nearlyConstant(60*ms)), unbounded(nearlyConstant(20*ms))))
		s.run(5 * time.Second)
		result := s.score(3*time.Second, 4*time.Second, 100*ms, nil)
		if status := s.Status(s.now); !s.Exhausted() || status.Limit != 0 || status.Signal != "latency" || s.Scale() != 1 || result.good != result.sent {
			t.Fatalf("exhausted %v; %v of %v served; %+v", s.Exhausted(), result.good, result.sent, status)
		}
		s.Restart(s.now)
		if status := s.Status(s.now); s.Exhausted() || status.State != "ramping" || status.Limit != restartLimit {
			t.Fatalf("after Restart: exhausted %v; %+v", s.Exhausted(), status)
		}
		s.run(9 * time.Second)
		if status := s.Status(s.now); status.Limit != 0 || status.Scale != 1 {
			t.Errorf("4 s after Restart: %+v", status)
		}
	})
}

func TestSlowTrickleAndHangExhaustALatencyTarget(t *testing.T) {
	hang := hanging
	for name, offer := range map[string]func(*simulator){
		"5 a second": func(s *simulator) { s.offer(0, 15*time.Second, 5, Request{}, unbounded(nearlyConstant(60*ms))) },
		"hang": func(s *simulator) {
			s.offer(0, 15*time.Second, 200, Request{}, switchAt(5*time.Second, unbounded(nearlyConstant(10*ms)), hang))
		},
	} {
		s := newSimulator(1, Config{Targets: Signals{Latency: 30 * ms}})
		offer(s)
		if s.run(15 * time.Second); !s.Exhausted() {
			t.Errorf("%s: not exhausted: %+v", name, s.Status(s.now))
		}
	}
}

func TestCPUAndLoadTargets(t *testing.T) {
	// The signal is otherWork plus perRequest for each request in flight. With no limit, that is about 10.
	for name, c := range map[string]struct {
		targets    Signals
		perRequest float64
		otherWork  float64
		shedding   bool
	}{
		"cpu of the requests":  {Signals{CPU: 0.6}, 0.1, 0, true},
		"load of the requests": {Signals{Load: 0.6}, 0.1, 0, true},
		"cpu of other work":    {Signals{CPU: 0.8}, 0.003, 0.95, false},
		"load of other work":   {Signals{Load: 1}, 0.003, 3, false},
	} {
		t.Run(name, func(t *testing.T) {
			monitor := new(processMonitor)
			s := newSimulator(1, Config{Targets: c.targets, Process: &Process{monitor: monitor}})
			for at := time.Duration(0); at < 5*time.Minute; at += cpuSampleInterval {
				s.after(at, func() {
					signal := (monitor.cpu.load() + c.otherWork + c.perRequest*float64(s.inFlight.Load())) / 2
					monitor.cpu.store(signal)
					monitor.load.store(signal)
				})
			}
			s.offer(0, 4*time.Minute, 100, Request{}, unbounded(nearlyConstant(100*ms)))
			s.run(3 * time.Minute)
			result, status := s.score(time.Minute, s.now, time.Second, nil), s.Status(s.now)
			share := result.shed / result.sent
			if c.shedding && (share < 0.2 || share > 0.6) || !c.shedding && share > 0 || s.Exhausted() || !strings.HasPrefix(name, status.Signal+" ") {
				t.Errorf("%.2f shed, exhausted %v; %+v", share, s.Exhausted(), status)
			}
			s.run(5 * time.Minute)
			if status := s.Status(s.now); status.Limit != 0 || status.Scale != 1 {
				t.Errorf("a minute after the load ended: %+v", status)
			}
		})
	}
}

func TestScaleFollowsOverloadWithoutATarget(t *testing.T) {
	s := newSimulator(1, Config{})
	p := &pool{slots: 8, latency: nearlyConstant(20 * ms)}
	s.offer(0, 3*time.Second, 200, Request{}, p.serve)
	// A rate limit of 1,200 a second, scaled, stands in front of a capacity of 400.
	for at := 3 * time.Second; at < 15*time.Second; at += 50 * ms {
		s.after(at, func() { s.offer(at, at+50*ms, 1200*s.Scale(), Request{}, p.serve) })
	}
	s.run(15 * time.Second)
	result := s.score(7*time.Second, s.now, 100*ms, nil)
	if result.good < 0.9*400*8 || result.shed > 0.15*result.sent {
		t.Errorf("%v good responses of a possible 3200, and %v shed behind the rate limit", result.good, result.shed)
	}
	if s.run(time.Minute); s.Scale() != 1 {
		t.Errorf("the scale is %v long after the overload", s.Scale())
	}
}

func TestAScaledBucketSettlesAtTheCapacity(t *testing.T) {
	for name, config := range map[string]Config{"no target": {}, "a target missed only at the onset": {Targets: Signals{P99: 100 * ms}}} {
		t.Run(name, func(t *testing.T) {
			s, p := newSimulator(1, config), &pool{slots: 4, latency: nearlyConstant(40 * ms)}
			s.offer(0, time.Second, 30, Request{}, p.serve)
			// The bucket holds a second of its rate, which is 400 when it is not scaled.
			var used float64
			var last time.Duration
			s.schedulePoisson(time.Second, 15*time.Second, 300, func() {
				rate := 400 * s.Scale()
				if used, last = max(used-rate*(s.now-last).Seconds(), 0), s.now; used+1 <= rate {
					used++
					s.send(Request{}, p.serve)
				}
			})
			s.run(15 * time.Second)
			if result := s.score(5*time.Second, s.now, 200*ms, nil); result.good < 0.9*1000 || result.shed > 0.15*result.sent {
				t.Errorf("%v good responses of a possible 1000, and %v shed behind the bucket", result.good, result.shed)
			}
		})
	}
}
