package main

import (
	"net/http"
	"time"
)

var (
	tripleCapacityFlow = newFlows(stepSchedule(400, 2400))[0]
	outageDuration     = 2 * time.Second

	slowCPU = scenario{
		name: "slowcpu", description: "50 ms of CPU, 15 → 120/s",
		flows: newFlows(stepSchedule(15, 120)), cpu: 50 * ms, serviceTime: 50 * ms, deadline: 500 * ms,
		service: newService(func(clock) { consumeCPU(50 * ms) }),
	}
)

// overloadScenarios overload a single replica.
var overloadScenarios = []scenario{
	scenario{
		name: "cpu", description: "2 ms of CPU, 400 → 3,000/s",
		flows: newFlows(stepSchedule(400, 3000)), cpu: 2 * ms, serviceTime: 2 * ms, deadline: 100 * ms,
		service: newService(func(clock) { consumeCPU(2 * ms) }),
	}.withLongDuration(),
	scenario{
		name: "cpuio", description: "the same around a 20 ms call",
		flows: newFlows(stepSchedule(400, 3000)), cpu: 2 * ms, serviceTime: 22 * ms, deadline: 200 * ms,
		service: newService(func(clock) { consumeCPU(ms); time.Sleep(20 * ms); consumeCPU(ms) }),
	}.withLongDuration(),
	slowCPU,
	slowCPU.withChange(func(s *scenario) {
		s.name, s.description, s.coldStart = "coldcpu", "`slowcpu`, started into the overload", true
	}),
	newSmallPoolScenario("pool", "16 slots × 20 ms, 400 → 2,400/s", tripleCapacityFlow).withLongDuration(),
	newPoolScenario("wide", "400 slots × 200 ms, 1,000 → 4,000/s", constantSchedule(400), 200*ms, 800*ms, newFlows(stepSchedule(1000, 4000))).withLongDuration(),
	newPoolScenario("shrink", "48 → 6 slots × 20 ms at 1,200/s", stepSchedule(48, 6), 20*ms, 100*ms, newFlows(constantSchedule(1200))).withLongDuration(),
	scenario{
		name: "thrash", description: "20 ms, times (n/24)² beyond 24 at once, 500 → 2,400/s",
		flows: newFlows(stepSchedule(500, 2400)), capacity: constantSchedule(1200), serviceTime: 20 * ms, deadline: 100 * ms,
		service: func(clock) http.HandlerFunc { return newThrashingHandler(24, func() time.Duration { return 20 * ms }) },
	}.withLongDuration(),
	newSmallPoolScenario("cold", "`pool`, started into the overload", tripleCapacityFlow).withChange(func(s *scenario) { s.coldStart = true }),
	newSmallPoolScenario("long", "`pool` at 1.2× for two minutes", newFlows(stepSchedule(400, 960))...).withChange(func(s *scenario) {
		s.duration, s.peerDuration = 2*time.Minute, 12*time.Second
	}),
	newPoolScenario("returns", "`shrink`, and the slots return after 3 s", intervalSchedule(0, 3*time.Second, 6, 48), 20*ms, 100*ms, newFlows(constantSchedule(1200))),
	newPoolScenario("hang", "32 slots × 20 ms at 1,200/s; no responses for 2 s", constantSchedule(32), 20*ms, 100*ms, newFlows(constantSchedule(1200))).
		withMiddleware(func(c clock, next http.HandlerFunc, w http.ResponseWriter, r *http.Request) {
			if t := c.now(); t >= 0 {
				time.Sleep(outageDuration - t)
			}
			next(w, r)
		}).withChange(func(s *scenario) { s.capacity = intervalSchedule(0, outageDuration, 0, 1600) }),
	newSmallPoolScenario("errors", "`pool`, with only instant errors for its first 2 s", tripleCapacityFlow).
		withMiddleware(func(c clock, next http.HandlerFunc, w http.ResponseWriter, r *http.Request) {
			if t := c.now(); t >= 0 && t < outageDuration {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			next(w, r)
		}).withChange(func(s *scenario) { s.capacity = intervalSchedule(0, outageDuration, 0, 800) }),
	newSmallPoolScenario("retries", "`pool` at 1.5×; each failure is retried at once, 3 times",
		flow{path: "/work", rate: stepSchedule(400, 1200), retries: 3}),
	newSmallPoolScenario("priorities", "`pool`, a fifth of it critical",
		flow{path: "/work", rate: stepSchedule(320, 1920)},
		flow{path: "/pay", rate: stepSchedule(80, 480), protected: true},
	).withChange(func(s *scenario) { s.rules = "{name: pay, match: {path: /pay}, priority: critical}" }),
	newSmallPoolScenario("tenant", "`pool`; one client floods, three send 100/s each",
		flow{path: "/work", rate: stepSchedule(100, 2100)},
		flow{path: "/work", rate: constantSchedule(100), client: 1, protected: true},
		flow{path: "/work", rate: constantSchedule(100), client: 2, protected: true},
		flow{path: "/work", rate: constantSchedule(100), client: 3, protected: true},
	),
	newSmallPoolScenario("bystander", "`pool`, beside a healthy 30 ms route at 500/s",
		tripleCapacityFlow, flow{path: "/other", rate: constantSchedule(500), protected: true, excluded: true},
	).withMiddleware(func(_ clock, next http.HandlerFunc, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/other" {
			time.Sleep(30 * ms)
			return
		}
		next(w, r)
	}),
}
