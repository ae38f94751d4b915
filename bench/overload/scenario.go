package main

import (
	"net/http"
	"slices"
	"time"
)

const (
	ms = time.Millisecond

	defaultWarmup   = 2 * time.Second
	defaultDuration = 6 * time.Second
	// clientTimeout is the time after which a client closes its connection.
	clientTimeout = time.Second
)

var scenarios = slices.Concat(overloadScenarios, healthyScenarios, fleetScenarios, callGraphScenarios, routeScenarios, transientScenarios)

type scenario struct {
	name, description string
	flows             []flow
	// service makes the handler, in the server process.
	service  func(clock) http.HandlerFunc
	deadline time.Duration
	// serviceTime is the latency of a request that does not queue.
	serviceTime time.Duration

	// Overload scenarios have one of these: the maximum throughput in responses
	// per second, or the CPU time per request.
	capacity schedule
	cpu      time.Duration

	coldStart bool          // skips the warm-up
	warmup    time.Duration // overrides defaultWarmup
	// duration overrides defaultDuration. peerDuration overrides duration for every limiter but Spillway.
	duration, peerDuration time.Duration
	// replicas is the number of limiter instances that share the service; 0 means 1.
	replicas int
	// restartInterval, if positive, gives one replica after another a new limiter, from time zero on.
	restartInterval time.Duration
	// backendCalls, if positive, moves the service to a backend with its own limiter.
	// A replica calls that backend backendCalls times in sequence for each request.
	backendCalls int
	// hopProtocol, unless it is 0, moves the service to the leaf of a callGraph.
	hopProtocol hopProtocol
	// usesPostgres replaces the service with queries to PostgreSQL, and runs Spillway
	// as one agent process in front of each replica.
	usesPostgres bool
	// rules are for Spillway.
	rules string
}

func (s scenario) isOverloaded() bool { return s.capacity != nil || s.cpu != 0 }

// newPoolScenario is a scenario whose requests each occupy one of slots for serviceTime.
func newPoolScenario(name, description string, slots schedule, serviceTime, deadline time.Duration, flows []flow) scenario {
	return scenario{
		name: name, description: description, flows: flows, deadline: deadline, serviceTime: serviceTime,
		capacity: func(t time.Duration) float64 { return slots(t) / serviceTime.Seconds() },
		service: func(c clock) http.HandlerFunc {
			return newPoolHandler(c, slots, func() time.Duration { return serviceTime })
		},
	}
}

// newLogNormalPoolScenario is newPoolScenario with log-normal service times and the fleet durations.
func newLogNormalPoolScenario(name, description string, slots schedule, serviceTime, deadline time.Duration, flows []flow) scenario {
	s := newPoolScenario(name, description, slots, serviceTime, deadline, flows)
	s.service = func(c clock) http.HandlerFunc { return newPoolHandler(c, slots, newLogNormalSampler(serviceTime)) }
	return s.withFleetDurations()
}

// newSmallPoolScenario has a capacity of 800 responses per second.
func newSmallPoolScenario(name, description string, flows ...flow) scenario {
	return newPoolScenario(name, description, constantSchedule(16), 20*ms, 100*ms, flows)
}

func (s scenario) withChange(change func(*scenario)) scenario {
	change(&s)
	return s
}

// withLongDuration runs a scenario long enough for limiters that smooth over seconds.
func (s scenario) withLongDuration() scenario {
	s.warmup, s.duration = 5*time.Second, 15*time.Second
	return s
}

// withFleetDurations is withLongDuration with an 8 s measurement for the peers.
func (s scenario) withFleetDurations() scenario {
	s.peerDuration = 8 * time.Second
	return s.withLongDuration()
}

func (s scenario) withReplicas(replicas int) scenario {
	s.replicas = replicas
	return s
}

func (s scenario) replicaCount() int { return max(s.replicas, 1) }

// withMiddleware wraps the scenario's handler in middleware.
func (s scenario) withMiddleware(middleware func(c clock, next http.HandlerFunc, w http.ResponseWriter, r *http.Request)) scenario {
	service := s.service
	s.service = func(c clock) http.HandlerFunc {
		next := service(c)
		return func(w http.ResponseWriter, r *http.Request) { middleware(c, next, w, r) }
	}
	return s
}

func newService(work func(clock)) func(clock) http.HandlerFunc {
	return func(c clock) http.HandlerFunc {
		return func(http.ResponseWriter, *http.Request) { work(c) }
	}
}
