package main

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

// healthyScenarios do not overload their service, so no request should be shed.
var healthyScenarios = []scenario{
	scenario{
		name: "shift", description: "10 → 60 ms at 1,500/s",
		flows: newFlows(constantSchedule(1500)), deadline: 500 * ms,
		service: newService(func(c clock) { time.Sleep(time.Duration(stepSchedule(10, 60)(c.now())) * ms) }),
	}.withLongDuration(),
	scenario{
		name: "healthy", description: "400 → 2,400/s; 10 ms, but a tenth take 250 ms",
		flows: newFlows(stepSchedule(400, 2400)), deadline: time.Second,
		service: newService(func(clock) {
			if rand.IntN(10) == 0 {
				time.Sleep(240 * ms)
			}
			time.Sleep(10 * ms)
		}),
	}.withLongDuration(),
	{
		name: "bursty", description: "2 ms of CPU; 1,400/s for 200 ms, then none for 200 ms (70 %)",
		flows: newFlows(func(t time.Duration) float64 {
			if t < 0 {
				return 400
			}
			return intervalSchedule(0, 200*ms, 1400, 0)(t % (400 * ms))
		}),
		deadline: 500 * ms, service: newService(func(clock) { consumeCPU(2 * ms) }),
	},
	{
		name: "fanout", description: "100 goroutines × 10 µs of CPU each, 400 → 1,100/s",
		flows: newFlows(stepSchedule(400, 1100)), deadline: 500 * ms,
		service: newService(func(clock) {
			var all sync.WaitGroup
			for range 100 {
				all.Go(func() { consumeCPU(10 * time.Microsecond) })
			}
			all.Wait()
		}),
	},
	{
		name: "trickle", description: "5/s, taking 20 to 500 ms",
		flows: newFlows(constantSchedule(5)), deadline: time.Second,
		service: newService(func(clock) { time.Sleep(20*ms + rand.N(480*ms)) }),
	},
	{
		name: "hog", description: "5 ms calls at 500/s; four other goroutines start to spin",
		flows: newFlows(constantSchedule(500)), deadline: time.Second,
		service: func(c clock) http.HandlerFunc {
			for range 4 {
				time.AfterFunc(-c.now(), func() { consumeCPU(time.Hour) })
			}
			return func(http.ResponseWriter, *http.Request) { time.Sleep(5 * ms) }
		},
	},
	newPoolScenario("streams", "20 ms calls at 800/s; 50 event streams a second start, lasting 4 s", constantSchedule(32), 20*ms, 500*ms,
		[]flow{{path: "/work", rate: constantSchedule(800)}, {path: "/work?stream", rate: stepSchedule(0, 50)}},
	).withMiddleware(func(_ clock, next http.HandlerFunc, w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "stream" {
			writeEventStream(w, 4*time.Second)
			return
		}
		next(w, r)
	}).withChange(func(s *scenario) { s.capacity = nil }),
}

// transientScenarios build a queue that drains within the deadline, so no request should be shed.
var transientScenarios = []scenario{
	newLogNormalPoolScenario("batch", "16 slots × 20 ms at 400/s, and a batch of 300 more every 2 s", constantSchedule(16), 20*ms, 900*ms,
		[]flow{{path: "/work", rate: constantSchedule(400), batchSize: 300, batchInterval: 2 * time.Second}},
	).withChange(func(s *scenario) { s.capacity = nil }),
	scenario{
		name: "checkpoint", description: "10 ms at 1,000/s; the dependency stalls for 300 ms every 3 s",
		flows: newFlows(constantSchedule(1000)), deadline: 900 * ms,
		service: newService(func(c clock) {
			time.Sleep(sampleLogNormal(10 * ms))
			if t := c.now(); t >= 0 {
				time.Sleep(300*ms - t%(3*time.Second))
			}
		}),
	}.withFleetDurations(),
	scenario{
		name: "groupcommit", description: "500/s; the dependency answers all its requests together every 100 ms",
		flows: newFlows(constantSchedule(500)), deadline: 500 * ms,
		service: newService(func(clock) { time.Sleep(time.Until(time.Now().Truncate(100 * ms).Add(100 * ms))) }),
	}.withFleetDurations(),
	scenario{
		name: "slowminority", description: "4 replicas; 10 ms at 500/s, and then a sixth of the requests take 200 ms more",
		replicas: 4, flows: newFlows(constantSchedule(500)), deadline: 500 * ms,
		service: newService(func(c clock) {
			time.Sleep(sampleLogNormal(10 * ms))
			if c.now() >= 0 && rand.IntN(6) == 0 {
				time.Sleep(200 * ms)
			}
		}),
	}.withFleetDurations(),
}
