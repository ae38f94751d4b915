package main

import (
	"net/http"
	"time"
)

// newSharedPoolScenario offers three times the capacity of one pool that all replicas share.
func newSharedPoolScenario(name, description string, replicas int) scenario {
	return newLogNormalPoolScenario(name, description, constantSchedule(32), 40*ms, 200*ms, newFlows(stepSchedule(400, 2400))).withReplicas(replicas)
}

// fleetScenarios distribute requests at random over independent replicas that share one dependency.
var fleetScenarios = []scenario{
	newSharedPoolScenario("fleet4", "4 replicas share 32 slots × 40 ms, 400 → 2,400/s", 4),
	newSharedPoolScenario("fleet12", "`fleet4` with 12 replicas", 12),
	newSharedPoolScenario("fleet40", "`fleet4` with 40 replicas", 40),
	newSharedPoolScenario("fleetcold", "`fleet12`, started into the overload", 12).withChange(func(s *scenario) { s.coldStart = true }),
	newSharedPoolScenario("fleetrestart", "`fleet12`, and one replica restarts each second", 12).withChange(func(s *scenario) { s.restartInterval = time.Second }),
	newLogNormalPoolScenario("fleetshrink", "12 replicas share 96 → 12 slots × 40 ms at 1,200/s",
		stepSchedule(96, 12), 40*ms, 200*ms, newFlows(constantSchedule(1200))).withReplicas(12),
	scenario{
		name: "fleetslowdown", description: "3 replicas share 32 slots × 25 → 50 ms, which 2,400/s have overloaded for 3 s",
		replicas: 3, flows: newFlows(func(t time.Duration) float64 { return stepSchedule(600, 2400)(t + 3*time.Second) }),
		capacity: constantSchedule(640), serviceTime: 50 * ms, deadline: 250 * ms,
		service: func(c clock) http.HandlerFunc {
			return newPoolHandler(c, constantSchedule(32), func() time.Duration { return sampleLogNormal(time.Duration(stepSchedule(25, 50)(c.now())) * ms) })
		},
	}.withFleetDurations(),
	scenario{
		name: "fleetthrash", description: "12 replicas share 40 ms, times (n/32)² beyond 32 at once, 400 → 2,400/s",
		replicas: 12, flows: newFlows(stepSchedule(400, 2400)), capacity: constantSchedule(800), serviceTime: 40 * ms, deadline: 200 * ms,
		service: func(clock) http.HandlerFunc { return newThrashingHandler(32, newLogNormalSampler(40*ms)) },
	}.withFleetDurations(),
	newLogNormalPoolScenario("chain", "4 replicas each call one backend (16 slots × 20 ms) four times in sequence, 100 → 500/s",
		constantSchedule(16), 20*ms, 500*ms, newFlows(stepSchedule(100, 500)),
	).withChange(func(s *scenario) {
		s.replicas, s.backendCalls, s.capacity, s.serviceTime = 4, 4, constantSchedule(200), 80*ms
	}),
	scenario{
		name: "postgres", description: "4 replicas share 16 PostgreSQL locks × 40 ms, 200 → 1,200/s; Spillway runs as 4 proxy processes",
		replicas: 4, usesPostgres: true, flows: newFlows(stepSchedule(200, 1200)),
		capacity: constantSchedule(advisoryLockCount / 0.040), serviceTime: 40 * ms, deadline: 200 * ms,
	}.withFleetDurations(),
	scenario{
		name: "fleetshift", description: "12 replicas; the dependency goes from 10 to 60 ms at 1,500/s",
		replicas: 12, flows: newFlows(constantSchedule(1500)), deadline: 500 * ms,
		service: newService(func(c clock) { time.Sleep(sampleLogNormal(time.Duration(stepSchedule(10, 60)(c.now())) * ms)) }),
	}.withFleetDurations(),
}
