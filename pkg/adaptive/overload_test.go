package adaptive

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

// scenario is a randomly drawn service. Its times are multiples of its latency, so
// that every draw costs about the same to simulate.
type scenario struct {
	*simulator
	slots       int
	serviceTime time.Duration
	cv          float64
	capacity    float64
	// The load changes at onset, and stops at end.
	onset, end time.Duration
}

// runSeededScenarios runs a test on so many seeded draws.
func runSeededScenarios(t *testing.T, n int, config Config, test func(*testing.T, *scenario)) {
	t.Parallel()
	for seed := range uint64(n) {
		runScenario(t, seed, config, test)
	}
}

func runScenario(t *testing.T, seed uint64, config Config, test func(*testing.T, *scenario)) {
	t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
		w := &scenario{simulator: newSimulator(seed, config)}
		w.slots = int(logUniform(w.random, 6, 48))
		w.serviceTime = toDuration(logUniform(w.random, 0.015, 0.2))
		w.cv = 0.03 + 0.6*w.random.Float64()*w.random.Float64()
		w.capacity = float64(w.slots) / w.serviceTime.Seconds()
		w.onset = max(2500*ms, 40*w.serviceTime)
		w.end = w.onset + 250*w.serviceTime
		w.timeout = max(time.Second, 20*w.serviceTime)
		test(t, w)
		if t.Failed() {
			t.Logf("%d slots × %v, cv %.2f\n%s", w.slots, w.serviceTime, w.cv, &w.trace)
		}
	})
}

func (w *scenario) latency() distribution { return logNormal(w.serviceTime, w.cv) }

func (w *scenario) pool() *pool { return &pool{slots: w.slots, latency: w.latency()} }

// step offers one multiple of the capacity until the onset, and another after it.
func (w *scenario) step(before, after float64, req Request, svc service) {
	if before > 0 {
		w.offer(0, w.onset, before*w.capacity, req, svc)
	}
	w.offer(w.onset, w.end, after*w.capacity, req, svc)
}

func (w *scenario) finish() { w.run(w.end + w.timeout) }

// deadline leaves room for the slowest requests' own latency.
func (w *scenario) deadline() time.Duration {
	return toDuration(w.serviceTime.Seconds() * (5 + 5*w.cv))
}

// assertGoodput checks the requests sent since a time against a rate.
func (w *scenario) assertGoodput(t *testing.T, since time.Duration, perSecond, share float64) {
	t.Helper()
	w.finish()
	result := w.score(since, w.end, w.deadline(), nil)
	if actual := result.good / (perSecond * (w.end - since).Seconds()); actual < share {
		t.Errorf("goodput is %.3f of the capacity, expected %.2f", actual, share)
	}
	if settled := w.score(since+max(time.Second, 10*w.serviceTime), w.end, 0, nil); settled.p99 > w.deadline() {
		t.Errorf("p99 is %v once settled, expected at most %v", settled.p99, w.deadline())
	}
}

func (w *scenario) assertServed(t *testing.T, share float64, include func(*call) bool) {
	t.Helper()
	w.finish()
	if result := w.score(0, w.end, 0, include); result.sent == 0 || result.shed > (1-share)*result.sent {
		t.Errorf("%v of %v requests were shed, expected at most %.1f %%", result.shed, result.sent, 100*(1-share))
	}
}

func TestOverloadKeepsGoodput(t *testing.T) {
	runSeededScenarios(t, 12, Config{}, func(t *testing.T, w *scenario) {
		w.step(0.5, logUniform(w.random, 1.2, 4), Request{}, w.pool().serve)
		w.assertGoodput(t, w.onset, w.capacity, 0.95)
	})
}

func TestEveryStrategyKeepsGoodput(t *testing.T) {
	for _, strategy := range []Strategy{AIMD, BBR} {
		t.Run(string(strategy), func(t *testing.T) {
			runSeededScenarios(t, 4, Config{Strategy: strategy}, func(t *testing.T, w *scenario) {
				w.step(0.5, 2, Request{}, w.pool().serve)
				w.assertGoodput(t, w.onset, w.capacity, 0.95)
			})
		})
	}
}

func TestColdStartIntoOverload(t *testing.T) {
	runSeededScenarios(t, 6, Config{}, func(t *testing.T, w *scenario) {
		w.step(0, 3, Request{}, w.pool().serve)
		w.assertGoodput(t, w.onset, w.capacity, 0.95)
	})
}

func TestLatencyJustUnderTheBacklogThresholdIsLearned(t *testing.T) {
	c := &controller{baseline: baseline{mean: 0.04, weight: 20, cv: 0.3, cvWeight: 1000, verified: true}}
	latency := slowThreshold(c.baseline) * math.Exp(2.5*logError(c.baseline.maxCV(), c.baseline.weight))
	p := &unlimited{}
	for now := 100 * ms; now < 10*time.Second; now += 100 * ms {
		if p.advance(c, tick{now: now, elapsed: 100 * ms, finished: 1, successes: constantSamples(latency, 1)}) != p {
			t.Fatalf("a backlog at %v", now)
		}
	}
	if c.baseline.mean < 0.06 {
		t.Errorf("the baseline is %v s after 10 s at %v s", c.baseline.mean, latency)
	}
}

func TestCapacityThatShrinksAndReturns(t *testing.T) {
	runSeededScenarios(t, 6, Config{}, func(t *testing.T, w *scenario) {
		p, recovery := w.pool(), (w.onset+w.end)/2
		w.after(w.onset, func() { p.slots = w.slots / 3 })
		w.after(recovery, func() { p.slots = w.slots })
		w.step(0.7, 0.7, Request{}, p.serve)
		w.finish()
		possible := float64(w.slots/3) * (recovery - w.onset).Seconds() / w.serviceTime.Seconds()
		if result := w.score(w.onset, recovery, 2*w.deadline(), nil); result.good < 0.9*possible {
			t.Errorf("%v good responses while shrunk, of a possible %.0f", result.good, possible)
		}
		w.assertServed(t, 0.999, func(c *call) bool { return c.sent > recovery+max(time.Second, 10*w.serviceTime) })
	})
}

func TestServiceThatThrashes(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		w.step(0.4, 2, Request{}, (&thrashing{knee: w.slots}).serveWith(nearlyConstant(w.serviceTime)))
		w.assertGoodput(t, w.onset+20*w.serviceTime, w.capacity, 0.85)
	})
}

func TestServiceThatSharesItsCapacity(t *testing.T) {
	s := newSimulator(1, Config{})
	cores := timeSlicing(2, nearlyConstant(50*ms))
	s.offer(0, 3*time.Second, 15, Request{}, cores)
	s.offer(3*time.Second, 11*time.Second, 120, Request{}, cores)
	s.run(13 * time.Second)
	if result := s.score(3*time.Second, s.now, 500*ms, nil); result.good < 0.92*40*8 {
		t.Errorf("%v good responses of a possible 320\n%s", result.good, &s.trace)
	}
}

func TestBaselineDoesNotDriftInALongOverload(t *testing.T) {
	t.Parallel()
	s := newSimulator(1, Config{})
	p := &pool{slots: 8, latency: logNormal(100*ms, 0.3)}
	const start, end = 10 * time.Second, 10 * time.Minute
	s.offer(0, start, 40, Request{}, p.serve)
	s.offer(start, end, 96, Request{}, p.serve)
	s.run(end)
	if b := s.Status(end).Baseline; b < 90*ms || b > 115*ms {
		t.Errorf("the baseline has become %v, expected about 100ms", b)
	}
	if result := s.score(end-time.Minute, end, 500*ms, nil); result.good < 0.95*80*60 || result.mean > 200*ms {
		t.Errorf("last minute: %v good responses of 4800, mean latency %v", result.good, result.mean)
	}
}

func TestHangIsShedAndRecoveryIsPrompt(t *testing.T) {
	runSeededScenarios(t, 6, Config{}, func(t *testing.T, w *scenario) {
		p, recovery := w.pool(), w.onset+max(3*time.Second, 60*w.serviceTime)
		hung := 0.0
		// The hung requests never end, and their clients never give up.
		w.timeout, w.end = 0, recovery+w.end-w.onset
		w.step(0.6, 0.6, Request{}, switchAt(w.onset, p.serve, switchAt(recovery, func(*simulator, *call, func(Outcome)) { hung++ }, p.serve)))
		w.run(recovery)
		if sent := w.score(w.onset, recovery, 0, nil).sent; hung > sent/3 {
			t.Errorf("%v of %v requests were let into the hang", hung, sent)
		}
		w.assertServed(t, 0.999, func(c *call) bool { return c.sent > recovery+max(time.Second, 10*w.serviceTime) })
	})
}

func TestSlowdownToHalfOfTheClientsTimeoutIsServed(t *testing.T) {
	for seed := range uint64(4) {
		s := newSimulator(seed, Config{})
		s.offer(0, 15*time.Second, 400, Request{}, switchAt(5*time.Second, unbounded(nearlyConstant(10*ms)), unbounded(nearlyConstant(500*ms))))
		s.run(16 * time.Second)
		if result := s.score(10*time.Second, s.now, time.Second, nil); result.good < 0.99*result.sent {
			t.Errorf("seed %d: %v of %v were served from 5 s after the slowdown\n%s", seed, result.good, result.sent, &s.trace)
		}
	}
}

func TestPauseDoesNotPoisonTheBaseline(t *testing.T) {
	runSeededScenarios(t, 12, Config{}, func(t *testing.T, w *scenario) {
		p := w.pool()
		start := w.onset + toDuration(logUniform(w.random, 1, 60)*w.serviceTime.Seconds()) - 10*w.serviceTime
		end := start + toDuration(logUniform(w.random, 3, 40)*w.serviceTime.Seconds())
		paused := func(s *simulator, c *call, done func(Outcome)) { s.after(end-s.now, func() { p.serve(s, c, done) }) }
		w.timeout = 0
		w.step(0.5, 2, Request{}, switchAt(start, p.serve, switchAt(end, paused, p.serve)))
		w.assertGoodput(t, end+max(time.Second, 30*w.serviceTime), w.capacity, 0.95)
	})
}

func TestInstantErrorsDoNotLookLikeHealth(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		p, recovery := w.pool(), w.onset+60*w.serviceTime
		w.step(0.5, 2.5, Request{}, switchAt(w.onset, p.serve, switchAt(recovery, failing, mixture(0.3, failing, p.serve))))
		w.assertGoodput(t, recovery, w.capacity, 0.95)
	})
}

func (w *scenario) loseCacheHits() {
	miss, hit := unbounded(w.latency()), unbounded(nearlyConstant(ms/5))
	w.step(2, 2, Request{}, switchAt(w.onset, mixture(0.1, miss, hit), mixture(0.7, miss, hit)))
}

// In these draws, a probe's cohort is nearly all hits, and so looks like proof of queueing.
func TestLimitThatSlidesIsCheckedBeforeItSheds(t *testing.T) {
	for _, seed := range []uint64{77, 90, 211, 843, 853} {
		runScenario(t, seed, Config{}, func(t *testing.T, w *scenario) {
			w.loseCacheHits()
			w.assertServed(t, 0.999, nil)
		})
	}
}

func TestHealthyServicesAreNotShed(t *testing.T) {
	leaveEarly := func(s *simulator, _ *call, done func(Outcome)) { s.after(5*ms, func() { done(Abandoned) }) }
	for name, offer := range map[string]func(*scenario){
		"busy":         func(w *scenario) { w.step(0.4, 0.75, Request{}, w.pool().serve) },
		"more traffic": func(w *scenario) { w.step(0.3, 2, Request{}, unbounded(w.latency())) },
		"slower": func(w *scenario) {
			slower := logNormal(time.Duration(logUniform(w.random, 1.5, 6)*float64(w.serviceTime)), w.cv)
			w.timeout = 60 * w.serviceTime
			w.step(1, 1, Request{}, switchAt(w.onset, unbounded(w.latency()), unbounded(slower)))
		},
		"a slow tenth, from cold": func(w *scenario) {
			w.timeout = 60 * w.serviceTime
			w.step(0, 1, Request{}, mixture(0.1, unbounded(nearlyConstant(20*w.serviceTime)), unbounded(w.latency())))
		},
		"a slow tenth, and more traffic": func(w *scenario) {
			w.timeout = 100 * w.serviceTime
			w.step(0.3, 2, Request{}, mixture(0.1, unbounded(nearlyConstant(25*w.serviceTime)), unbounded(nearlyConstant(w.serviceTime))))
		},
		"slower by degrees": func(w *scenario) {
			w.timeout = 60 * w.serviceTime
			w.step(1, 1, Request{}, unbounded(func(s *simulator) time.Duration {
				return toDuration(w.latency()(s).Seconds() * (1 + 4*clamp(float64(s.now-w.onset)/float64(100*w.serviceTime), 0, 1)))
			}))
		},
		"fewer cache hits": (*scenario).loseCacheHits,
		"a slow route gains traffic": func(w *scenario) {
			w.step(1, 1, Request{Path: "/fast"}, unbounded(nearlyConstant(w.serviceTime/10)))
			w.step(0.02, 1, Request{Path: "/slow"}, unbounded(w.latency()))
		},
		"long polls among short calls": func(w *scenario) {
			w.timeout = 0
			short := unbounded(w.latency())
			w.step(1, 1, Request{}, switchAt(w.onset, short, mixture(0.05, unbounded(nearlyConstant(150*w.serviceTime)), short)))
		},
		"a route of long polls": func(w *scenario) {
			w.timeout = 0
			w.step(0, 0.2, Request{}, unbounded(logNormal(20*time.Second, 1)))
		},
		"clients that cancel": func(w *scenario) {
			normal := unbounded(w.latency())
			w.step(1, 1, Request{}, switchAt(w.onset, normal, mixture(0.5, leaveEarly, normal)))
		},
		"5 a second": func(w *scenario) {
			w.end = time.Minute
			w.offer(0, w.end, 5, Request{}, unbounded(logNormal(w.serviceTime, 1)))
		},
		"25 µs handlers": func(w *scenario) {
			w.end = 200 * ms
			w.offer(0, w.end, 50000, Request{}, (&pool{slots: 2, latency: logNormal(25*time.Microsecond, 1)}).serve)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
				offer(w)
				w.assertServed(t, 0.999, nil)
			})
		})
	}
}

// The clients' timeout is under four latencies, so a needless probe would make them leave.
func TestSlowRouteIsNotShedForItsSlowestRequests(t *testing.T) {
	t.Parallel()
	for _, abandonedShare := range []float64{0, 0.1} {
		const seedCount, end = 20, 3 * time.Minute
		shedRunCount := 0
		for seed := range uint64(seedCount) {
			s := newSimulator(seed, Config{})
			s.timeout, s.timerInterval = 30*time.Second, time.Second
			timingOut := unbounded(func(*simulator) time.Duration { return s.timeout + ms })
			s.offer(0, end, 10, Request{}, mixture(abandonedShare, timingOut, unbounded(logNormal(8*time.Second, 0.5))))
			s.runEvents(end)
			shedRunCount += countTrue(s.score(0, end, 0, nil).shed > 0)
		}
		if t.Logf("with %v abandoned, %d of %d runs shed", abandonedShare, shedRunCount, seedCount); shedRunCount > 2 {
			t.Error("expected 2 at most")
		}
	}
}

func TestCriticalIsShedLastAndLowFirst(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		p := w.pool()
		w.step(0.1, 0.6, Request{Path: "/pay", Priority: Critical}, p.serve)
		w.step(0.2, 1.2, Request{Path: "/browse"}, p.serve)
		w.step(0.2, 1.2, Request{Path: "/prefetch", Priority: Low}, p.serve)
		w.assertServed(t, 0.999, func(c *call) bool { return c.Priority == Critical })
		served := func(p Priority) float64 {
			return w.score(w.onset, w.end, w.timeout, func(c *call) bool { return c.Priority == p }).good
		}
		if served(Low) > served(Normal)/3 {
			t.Errorf("%v low requests were served, and only %v normal ones", served(Low), served(Normal))
		}
	})
}

// A high priority waits longer before it sheds, here for longer than its clients do.
func TestOverloadOfOnePriority(t *testing.T) {
	t.Parallel()
	for _, priority := range []Priority{Low, Normal, High, Critical} {
		for _, rate := range []float64{1000, 2400} {
			s, p := newSimulator(1, Config{}), &pool{slots: 16, latency: nearlyConstant(20 * ms)}
			s.offer(0, 2*time.Second, 400, Request{Priority: priority}, p.serve)
			s.offer(2*time.Second, 12*time.Second, rate, Request{Priority: priority}, p.serve)
			s.runEvents(12 * time.Second)
			if good := s.score(2*time.Second, s.now, 100*ms, nil).good; good < 0.9*8000 {
				t.Errorf("priority %v at %v a second: %v responses within 100 ms, expected 90 %% of 8000", priority, rate, good)
			}
		}
	}
}

func TestTenantThatFloodsIsShedFirst(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		p := w.pool()
		w.step(0.1, 2.5, Request{Tenant: 99}, p.serve)
		for tenant := range uint64(4) {
			w.step(0.1, 0.1, Request{Tenant: tenant}, p.serve)
		}
		w.assertServed(t, 0.99, func(c *call) bool { return c.Tenant != 99 })
		w.assertGoodput(t, w.onset, w.capacity, 0.95)
	})
}

func TestOverloadedDependencySparesOtherRoutes(t *testing.T) {
	runSeededScenarios(t, 6, Config{}, func(t *testing.T, w *scenario) {
		w.step(0.5, 2, Request{Path: "/orders"}, w.pool().serve)
		w.step(0.5, 0.5, Request{Path: "/catalog"}, unbounded(logNormal(3*w.serviceTime, 0.5)))
		w.step(0.5, 0.5, Request{Path: "/ping"}, unbounded(nearlyConstant(ms)))
		w.assertServed(t, 0.999, func(c *call) bool { return c.Path != "/orders" })
		result := w.score(w.onset, w.end, w.deadline(), func(c *call) bool { return c.Path == "/orders" })
		if possible := w.capacity * (w.end - w.onset).Seconds(); result.good < 0.95*possible {
			t.Errorf("the overloaded route gave %v good responses, of a possible %.0f", result.good, possible)
		}
	})
}

func TestWhyNamesTheLimitedRoutes(t *testing.T) {
	s, p := newSimulator(1, Config{}), &pool{slots: 8, latency: nearlyConstant(20 * ms)}
	s.offer(0, 5*time.Second, 100, Request{Method: "GET", Path: "/ping"}, unbounded(nearlyConstant(ms)))
	send := func() {
		s.send(Request{Method: "GET", Path: fmt.Sprintf("/v2/orders/%d/items", s.random.IntN(1e6))}, p.serve)
		s.send(Request{Method: "POST", Path: "/pay?token=secret"}, p.serve)
	}
	s.schedulePoisson(0, 3*time.Second, 100, send)
	s.schedulePoisson(3*time.Second, 5*time.Second, 500, send)
	s.run(5 * time.Second)
	why := s.Status(s.now).Why
	if !strings.Contains(why, "GET /v2/orders/{id}/items") || !strings.Contains(why, "POST /pay ") || strings.Contains(why, "ping") {
		t.Error(why)
	}
}

func TestPausesDoNotPutAHealthyRouteUnderTheLimit(t *testing.T) {
	runSeededScenarios(t, 12, Config{}, func(t *testing.T, w *scenario) {
		w.step(0.5, 3, Request{Path: "/orders"}, w.pool().serve)
		w.step(0.6, 0.6, Request{Path: "/catalog"}, unbounded(nearlyConstant(w.serviceTime)))
		for at := w.onset + 40*w.serviceTime; at < w.end; at += 40 * w.serviceTime {
			w.pause(at, toDuration(logUniform(w.random, 0.2, 2)*w.serviceTime.Seconds()))
		}
		w.assertServed(t, 0.999, func(c *call) bool { return c.Path == "/catalog" })
	})
}

func TestRouteThatRecoversLeavesTheLimit(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		healthy, recovery := unbounded(nearlyConstant(2*ms)), w.onset+30*w.serviceTime
		w.step(0.5, 2, Request{Path: "/orders"}, w.pool().serve)
		w.step(0.5, 0.5, Request{Path: "/ping"}, switchAt(w.onset, healthy, switchAt(recovery, unbounded(nearlyConstant(w.serviceTime)), healthy)))
		w.assertServed(t, 0.999, func(c *call) bool { return c.Path == "/ping" && c.sent > w.end-40*w.serviceTime })
	})
}

func TestManyRoutesThatShareAPool(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		p := w.pool()
		for letter := 'a'; letter < 'a'+20; letter++ {
			w.step(0.5/20, 2.0/20, Request{Path: "/" + string(letter)}, p.serve)
		}
		w.assertGoodput(t, w.onset, w.capacity, 0.93)
	})
}

func TestShadowReportsWhatWouldBeShed(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		w.timeout = 0
		w.step(0.5, 2, Request{Shadow: true}, w.pool().serve)
		w.run(2 * w.end)
		calm, overload := w.score(0, w.onset, 0, nil), w.score(w.onset, w.end, time.Hour, nil)
		if share := overload.shed / overload.sent; calm.shed > 0 || share < 0.4 || share > 0.6 {
			t.Errorf("would have shed %v while calm, and %.2f of twice the capacity", calm.shed, share)
		}
		if overload.good != overload.sent {
			t.Errorf("only %v of %v requests were admitted", overload.good, overload.sent)
		}
	})
}

func TestFewShadowRequestsDoNotDisableTheLimit(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		p := w.pool()
		w.step(0.5, 2.97, Request{}, p.serve)
		w.step(0.005, 0.03, Request{Shadow: true}, p.serve)
		w.assertGoodput(t, w.onset, w.capacity, 0.95)
	})
}

func TestRouteThatHangsFromTheStartIsLimited(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"clients time out": time.Second, "clients wait": 0} {
		t.Run(name, func(t *testing.T) {
			const recovery = 30 * time.Second
			s, hungCount := newSimulator(1, Config{}), 0
			s.timeout = timeout
			hang := func(s *simulator, c *call, done func(Outcome)) {
				hungCount++
				s.after(min(recovery-s.now, cmp.Or(timeout, time.Hour)+1), func() { done(Success) })
			}
			s.offer(0, 40*time.Second, 200, Request{}, switchAt(recovery, hang, unbounded(nearlyConstant(20*ms))))
			s.run(recovery - ms)
			if status := s.Status(s.now); hungCount > 1200 || status.State != "stalled" {
				t.Errorf("%d of about 6000 requests were admitted; %+v", hungCount, status)
			}
			s.run(time.Minute)
			if result := s.score(recovery+time.Second, s.now, 100*ms, nil); result.good != result.sent {
				t.Errorf("%v of %v were served after the hang", result.good, result.sent)
			}
		})
	}
}

// With a request every few latencies, and a timeout of 20, too few are in flight to be overdue.
func TestQuietRouteWhoseRequestsTimeOutIsLimited(t *testing.T) {
	t.Parallel()
	const onset, end = 10 * time.Minute, 20 * time.Minute
	for seed := range uint64(5) {
		s := newSimulator(seed, Config{})
		s.timeout = 20 * time.Second
		timingOut := unbounded(func(*simulator) time.Duration { return s.timeout + ms })
		s.offer(0, end, 0.07, Request{}, switchAt(onset, unbounded(logNormal(time.Second, 0.3)), timingOut))
		s.runEvents(onset + 2*time.Minute)
		if status := s.Status(s.now); status.Signal == "" {
			t.Errorf("seed %d: expected a limit within 2 minutes; %+v", seed, status)
		}
	}
}

func TestOverloadBehindACacheIsLimited(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		w.step(2.5, 10, Request{}, mixture(0.2, w.pool().serve, unbounded(nearlyConstant(ms/5))))
		w.finish()
		misses := w.score(w.onset, w.end, 2*w.deadline(), func(c *call) bool { return c.work > 0 })
		if possible := w.capacity * (w.end - w.onset).Seconds(); misses.good < 0.8*possible {
			t.Errorf("%v cache misses were served in time, of a possible %.0f", misses.good, possible)
		}
	})
}

func TestSequentialCallerIsNotShed(t *testing.T) {
	runSeededScenarios(t, 8, Config{}, func(t *testing.T, w *scenario) {
		pausing := mixture(0.02, unbounded(logNormal(8*w.serviceTime, 0.5)), unbounded(w.latency()))
		slower := switchAt(w.onset, pausing, unbounded(logNormal(4*w.serviceTime, w.cv)))
		w.startCaller(slower)
		w.assertServed(t, 1, nil)
	})
}

// Callers that each wait for their response make a queue that stands, but cannot grow.
func TestFixedNumberOfCallersIsNotShed(t *testing.T) {
	runSeededScenarios(t, 8, Config{}, func(t *testing.T, w *scenario) {
		p := w.pool()
		w.offer(0, w.onset, 0.3*w.capacity, Request{}, p.serve)
		for range int(float64(w.slots) * logUniform(w.random, 1.5, 4)) {
			w.after(w.onset, func() { w.startCaller(p.serve) })
		}
		w.assertServed(t, 0.999, nil)
	})
}

func TestRouteThatOnlyFailsIsNotStalled(t *testing.T) {
	runSeededScenarios(t, 4, Config{}, func(t *testing.T, w *scenario) {
		failure := func(s *simulator, _ *call, done func(Outcome)) { s.after(w.latency()(s), func() { done(Failure) }) }
		w.step(0.5, 0.5, Request{}, switchAt(w.onset, w.pool().serve, failure))
		w.assertServed(t, 0.999, nil)
	})
}
