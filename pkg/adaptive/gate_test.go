package adaptive

import (
	"runtime"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

// scheduler models two cores with one run queue, and a gate in front of the handlers.
type scheduler struct {
	*simulator
	gate  *gate
	cores *pool
}

func newScheduler() *scheduler {
	s := &scheduler{simulator: newSimulator(1, Config{}), gate: new(gate)}
	s.cores = &pool{slots: 2}
	s.gate.init(func() {
		sent := s.now
		s.compute(0, func() { s.gate.completeMarker(s.now - sent) })
	}, 2)
	s.gate.queues.onRelease = func(w *waiter) {
		c := s.waiting[w]
		delete(s.waiting, w)
		s.handle(c, c.permit.takeResult())
	}
	return s
}

// compute joins the run queue, and calls then after d on a core.
func (s *scheduler) compute(d time.Duration, then func()) {
	p := s.cores
	p.waiting = append(p.waiting, func() {
		p.busy++
		s.after(d, func() { p.busy--; then(); p.fill() })
	})
	p.fill()
}

// requests offers work that takes 2 ms of CPU.
func (s *scheduler) requests(from, to time.Duration, perSecond float64, req Request) {
	s.schedulePoisson(from, to, perSecond, func() {
		c := &call{Request: req, sent: s.now}
		s.calls = append(s.calls, c)
		s.compute(10*time.Microsecond, func() {
			var verdict Verdict
			if c.permit, verdict = s.gate.admit(s.now, &req); verdict.Queued {
				s.waiting[c.permit.waiter] = c
				return
			}
			// The handler goes on, on the same core.
			s.handle(c, verdict)
			if last := len(s.cores.waiting) - 1; last > 0 && (!c.shed || c.Shadow) {
				s.cores.waiting = append([]func(){s.cores.waiting[last]}, s.cores.waiting[:last]...)
			}
		})
	})
}

func (s *scheduler) handle(c *call, verdict Verdict) {
	if c.shed = verdict.Shed(); !c.shed || c.Shadow {
		s.cores.waiting = append(s.cores.waiting, func() {
			s.cores.busy++
			s.after(2*ms, func() { s.cores.busy--; c.served, c.ended = true, s.now; s.cores.fill() })
		})
		s.after(0, s.cores.fill)
	}
}

func TestGateKeepsGoodputByPriorityAndTenant(t *testing.T) {
	for name, favored := range map[string]Request{"critical": {Priority: Critical}, "quiet tenant": {Tenant: 7}} {
		t.Run(name, func(t *testing.T) {
			s := newScheduler()
			const end = 5 * time.Second
			s.requests(0, end, 2700, Request{})
			s.requests(0, end, 300, favored)
			s.run(end + time.Second)
			if result := s.score(0, end, 100*ms, nil); result.good < 0.95*5000 || result.p99 > 100*ms {
				t.Errorf("%v good responses of a possible 5000, p99 %v", result.good, result.p99)
			}
			if result := s.score(200*ms, end, 0, func(c *call) bool { return c.Request == favored }); result.shed > 0.001*result.sent {
				t.Errorf("%v of %v were shed", result.shed, result.sent)
			}
		})
	}
}

func TestGateShedsNothingThatWaitingWouldServe(t *testing.T) {
	for name, disturb := range map[string]func(*scheduler){
		"bursts": func(s *scheduler) {
			for at := time.Duration(0); at < 4*time.Second; at += 600 * ms {
				s.requests(at, at+100*ms, 2500, Request{})
			}
		},
		"a pause": func(s *scheduler) {
			s.after(time.Second, func() { s.compute(300*ms, func() {}); s.compute(300*ms, func() {}) })
		},
		"background work": func(s *scheduler) {
			var spin func()
			spin = func() { s.compute(10*ms, spin) }
			for range 8 {
				s.after(time.Second, spin)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScheduler()
			s.requests(0, 4*time.Second, 300, Request{})
			disturb(s)
			s.run(6 * time.Second)
			if result := s.score(0, s.now, time.Second, nil); result.good != result.sent {
				t.Errorf("%v of %v served in time, %v shed", result.good, result.sent, result.shed)
			}
		})
	}
}

func TestGateInShadowOnlyReports(t *testing.T) {
	s := newScheduler()
	s.requests(0, time.Second, 3000, Request{Shadow: true})
	s.run(4 * time.Second)
	if result := s.score(0, s.now, time.Hour, nil); result.good != result.sent || result.shed < result.sent/2 {
		t.Errorf("%v of %v were admitted, and %v would have been shed", result.good, result.sent, result.shed)
	}
}

func newProcess(t *testing.T) *Process {
	t.Helper()
	p, err := NewProcess()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

func TestProcessReleasesWaitersThroughItsPipes(t *testing.T) {
	p := newProcess(t)
	// To the gate, a jump of the clock is a marker that is very late.
	now, waitCount := time.Duration(0), 0
	for ; waitCount < 5; now += time.Second {
		permit, verdict := p.monitor.gate.admit(now, &Request{})
		if verdict.Queued {
			waitCount++
			verdict = permit.Wait(t.Context())
		}
		if verdict.Shed() {
			t.Fatalf("shed for %v", verdict.Reason)
		}
	}
	p.Close()
	if _, verdict := p.Admit(now, &Request{}); verdict != (Verdict{}) {
		t.Errorf("after Close: %+v", verdict)
	}
}

func TestProcessesShareOneGateThatFollowsGOMAXPROCS(t *testing.T) {
	first, second := newProcess(t), newProcess(t)
	if first.monitor != second.monitor {
		t.Fatal("each Process has its own gate")
	}
	first.Close()
	first.Close()
	expected := runtime.GOMAXPROCS(0) + 1
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(expected))
	assert.WaitUntil(t, "the gate reads GOMAXPROCS again", func() bool { return second.monitor.gate.coreCount.Load() == int64(expected) })
}

func TestGateTryAdmitUsesOnlyThePendingCyclesBatch(t *testing.T) {
	var g gate
	g.init(func() {}, 2)
	g.admit(0, &Request{})
	assert.Equal(t, "admitted before the gate engages", g.tryAdmit(&Request{}), false)

	g.admit(2*engageDelay, &Request{})
	g.remaining, g.markerPending = 2, false
	assert.Equal(t, "admitted before the cycle has a marker", g.tryAdmit(&Request{}), false)

	g.ensureMarker()
	assert.Equal(t, "admitted in shadow", g.tryAdmit(&Request{Shadow: true}), false)
	for _, expected := range []bool{true, true, false} {
		assert.Equal(t, "admitted to a batch of 2", g.tryAdmit(&Request{}), expected)
	}
}
