package adaptive

import (
	"fmt"
	"testing"
	"time"
)

// machine is a gate and a Limiter in one process, whose two cores preempt after 10 ms.
type machine struct {
	*simulator
	gate  *gate
	cores service
	// cpuTime is the CPU time of the work that is next put on the cores.
	cpuTime time.Duration
}

func newMachine(seed uint64) *machine {
	process := &Process{monitor: new(processMonitor)}
	m := &machine{simulator: newSimulator(seed, Config{Process: process}), gate: &process.monitor.gate}
	m.cores = timeSlicing(2, func(*simulator) time.Duration { return m.cpuTime })
	m.gate.init(func() {
		sent := m.now
		m.compute(0, func() { m.gate.completeMarker(m.now - sent) })
	}, 2)
	return m
}

func (m *machine) compute(d time.Duration, then func()) {
	m.cpuTime = d
	m.cores(m.simulator, nil, func(Outcome) { then() })
}

// requests pass the run queue, the gate and the Limiter.
func (m *machine) requests(from, to time.Duration, perSecond float64, handler service) {
	gated := map[*waiter]*call{}
	pass := func(c *call, verdict Verdict) {
		if c.shed = verdict.Shed(); !c.shed {
			m.admit(m.Limiter, c)
		}
	}
	earlier := m.gate.queues.onRelease
	m.gate.queues.onRelease = func(w *waiter) {
		c := gated[w]
		if c == nil {
			earlier(w)
			return
		}
		delete(gated, w)
		verdict := c.permit.takeResult()
		m.after(0, func() { pass(c, verdict) })
	}
	m.schedulePoisson(from, to, perSecond, func() {
		c := &call{service: handler, sent: m.now}
		m.calls = append(m.calls, c)
		m.compute(20*time.Microsecond, func() {
			var verdict Verdict
			if c.permit, verdict = m.gate.admit(m.now, &c.Request); verdict.Queued {
				gated[c.permit.waiter] = c
				return
			}
			pass(c, verdict)
		})
	})
}

func runOnMachines(t *testing.T, test func(*testing.T, *machine)) {
	t.Parallel()
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newMachine(seed)
			if test(t, m); t.Failed() {
				t.Log(&m.trace)
			}
		})
	}
}

func TestSlowHandlersThatShareTheCores(t *testing.T) {
	for name, calm := range map[string]float64{"after calm": 0.4, "from cold": 0} {
		t.Run(name, func(t *testing.T) {
			runOnMachines(t, func(t *testing.T, m *machine) {
				latency := toDuration(logUniform(m.random, 0.02, 0.1))
				capacity, onset := 2/latency.Seconds(), 60*latency
				end := onset + 300*latency
				m.timeout = 20 * latency
				handler := func(s *simulator, _ *call, done func(Outcome)) {
					m.compute(nearlyConstant(latency)(s), func() { done(Success) })
				}
				if calm > 0 {
					m.requests(0, onset, calm*capacity, handler)
				}
				m.requests(onset, end, logUniform(m.random, 1.5, 4)*capacity, handler)
				m.run(end + m.timeout)
				if result := m.score(onset, end, 10*latency, nil); result.good < 0.92*600 {
					t.Errorf("%v good responses of a possible 600, with handlers of %v", result.good, latency)
				}
			})
		})
	}
}

func TestGoroutinesThatFillTheCoresGetNothingShed(t *testing.T) {
	runOnMachines(t, func(t *testing.T, m *machine) {
		wait := toDuration(logUniform(m.random, 0.002, 0.03))
		m.requests(0, 5*time.Second, logUniform(m.random, 50, 800), func(_ *simulator, _ *call, done func(Outcome)) {
			m.after(wait, func() { m.compute(20*time.Microsecond, func() { done(Success) }) })
		})
		for range 3 + m.random.IntN(6) {
			m.after(2500*ms+toDuration(m.random.Float64()/100), func() { m.compute(time.Hour, func() {}) })
		}
		m.run(6 * time.Second)
		if result := m.score(0, m.now, time.Second, nil); result.good < 0.999*result.sent {
			t.Errorf("%v of %v served in time, %v shed", result.good, result.sent, result.shed)
		}
	})
}
