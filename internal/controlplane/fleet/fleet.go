// Package fleet aggregates agents' reports: each agent's latest state, and metrics over time. All data is
// in memory, bounded, and timestamped with the caller's clock.
//
// Agents report to every control plane, so each replica has the complete fleet.
package fleet

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/report"
)

// Bounds on memory.
const (
	maxAgents   = 20_000
	maxServices = 1_000

	// Limits on rules with time series. A service gets minTrackedRulesPerService even when the fleet limit
	// is reached, so that one service cannot starve another.
	maxTrackedRules           = 2_000
	maxTrackedRulesPerService = 500
	minTrackedRulesPerService = 10
)

const (
	silenceTimeout = 5 * report.ReportInterval
	warmupDuration = 3 * report.ReportInterval
	agentTTL       = 2 * time.Minute
	// ruleIdleTimeout is how long a rule must be idle before its time series can be evicted.
	ruleIdleTimeout = time.Minute
)

// errFleetFull rejects a report that would exceed maxAgents or maxServices.
var errFleetFull = errors.New("the control plane tracks at most 20,000 live agents of 1,000 services")

// Fleet is safe for concurrent use.
type Fleet struct {
	started   time.Time
	queries   queries
	heavyKeys heavyKeys

	mu       sync.RWMutex
	services map[string]*service
	agents   int
	tracked  int
}

type service struct {
	agents map[string]*agent
	// ids holds the sorted keys of agents.
	ids []string
	// live counts the agents that are not silent.
	live                       int
	lastSeen                   time.Time
	timeline                   timeline
	rules                      map[string]*trackedRule
	shedRoutes, shedPriorities topKeys
	// atCapacity is set when a rule was not tracked because a limit was reached.
	atCapacity bool

	baselines           []report.Baseline
	baselinesComputedAt time.Time
}

type trackedRule struct {
	timeline             timeline
	busiest, mostRefused topKeys
	version              versionCounts
	lastSeen             time.Time
}

// New returns an empty fleet.
func New(now time.Time) *Fleet { return &Fleet{started: now, services: map[string]*service{}} }

// IsWarmingUp reports whether the fleet was created so recently that running agents may not have reported
// yet.
func (f *Fleet) IsWarmingUp(now time.Time) bool { return now.Sub(f.started) < warmupDuration }

// Record stores r, which must have passed Check, and returns the number of live agents of its service.
func (f *Fleet) Record(r *report.Report, now time.Time) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s, a, err := f.registerAgent(r, now)
	if err != nil {
		return 0, err
	}
	if a.silent {
		a.silent = false
		s.live++
	}
	s.lastSeen = now
	a.update(r, now)
	f.heavyKeys.record(r.Service, r.HeavyKeys, now)

	covered := span{end: now, seconds: r.Seconds, agents: s.live}
	s.timeline.add(covered, sample{decisions: r.Decisions, controller: controllerOf(r, ""), signals: &r.Signals})
	s.shedRoutes.add(r.Shed.Routes, now)
	s.shedPriorities.add(r.Shed.Priorities, now)
	for i := range r.Rules {
		reported := &r.Rules[i]
		if rule := f.trackRule(s, reported.Rule); rule != nil {
			rule.lastSeen = now
			rule.timeline.add(covered, sample{decisions: reported.Decisions, controller: controllerOf(r, reported.Rule), breaker: reported.Breaker})
			rule.busiest.add(reported.Busiest, now)
			rule.mostRefused.add(reported.MostRefused, now)
			rule.version.add(reported, now)
		}
	}
	live := s.live
	if r.Leaving {
		f.removeAgent(s, r.Agent)
	}
	return live, nil
}

// ListGossipPeers returns the gossip addresses that the sender of r should join. All agents get the
// same ones, so they form one cluster.
func (f *Fleet) ListGossipPeers(r *report.Report) (addresses []string) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	s := f.services[r.Service]
	if s == nil || r.GossipAddress == "" {
		return nil
	}
	for _, id := range s.ids {
		if a := s.agents[id]; id != r.Agent && !a.silent && a.report.GossipAddress != "" {
			addresses = append(addresses, a.report.GossipAddress)
		}
		if len(addresses) == report.MaxGossipPeers {
			break
		}
	}
	return addresses
}

func (f *Fleet) registerAgent(r *report.Report, now time.Time) (*service, *agent, error) {
	s := f.services[r.Service]
	if s != nil && s.agents[r.Agent] != nil {
		return s, s.agents[r.Agent], nil
	}
	if f.agents >= maxAgents {
		f.evictSilentAgent()
	}
	if s == nil && len(f.services) >= maxServices {
		f.evictSilentService()
	}
	if f.agents >= maxAgents || s == nil && len(f.services) >= maxServices {
		return nil, nil, errFleetFull
	}
	if s == nil {
		s = &service{agents: map[string]*agent{}, rules: map[string]*trackedRule{}}
		f.services[r.Service] = s
	}
	a := &agent{firstSeen: now}
	s.agents[r.Agent] = a
	index, _ := slices.BinarySearch(s.ids, r.Agent)
	s.ids = slices.Insert(s.ids, index, r.Agent)
	s.live++
	f.agents++
	return s, a, nil
}

// evictSilentAgent removes one silent agent, if there is one.
func (f *Fleet) evictSilentAgent() {
	for _, s := range f.services {
		if s.live == len(s.agents) {
			continue
		}
		for id, a := range s.agents {
			if a.silent {
				f.removeAgent(s, id)
				return
			}
		}
	}
}

// evictSilentService removes the least recently seen service without a live agent, if there is one.
func (f *Fleet) evictSilentService() {
	var oldest *service
	var oldestName string
	for name, s := range f.services {
		if s.live == 0 && (oldest == nil || s.lastSeen.Before(oldest.lastSeen)) {
			oldest, oldestName = s, name
		}
	}
	if oldest != nil {
		f.agents -= len(oldest.agents)
		f.tracked -= len(oldest.rules)
		delete(f.services, oldestName)
	}
}

func (f *Fleet) removeAgent(s *service, id string) {
	if !s.agents[id].silent {
		s.live--
	}
	delete(s.agents, id)
	index, _ := slices.BinarySearch(s.ids, id)
	s.ids = slices.Delete(s.ids, index, index+1)
	f.agents--
}

func (f *Fleet) trackRule(s *service, name string) *trackedRule {
	if rule := s.rules[name]; rule != nil {
		return rule
	}
	if len(s.rules) >= maxTrackedRulesPerService || len(s.rules) >= minTrackedRulesPerService && f.tracked >= maxTrackedRules {
		s.atCapacity = true
		return nil
	}
	rule := &trackedRule{}
	s.rules[name] = rule
	f.tracked++
	return rule
}

// Sweep marks silent agents and removes expired state. Call it every second.
func (f *Fleet) Sweep(now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heavyKeys.sweep(now)
	fleetAtCapacity := f.tracked >= maxTrackedRules
	for name, s := range f.services {
		for id, a := range s.agents {
			switch idle := now.Sub(a.lastSeen); {
			case idle > agentTTL:
				f.removeAgent(s, id)
			case idle > silenceTimeout && !a.silent:
				a.silent = true
				s.live--
			}
		}
		gone := len(s.agents) == 0 && now.Sub(s.lastSeen) > MaxWindow
		for name, rule := range s.rules {
			if idle := now.Sub(rule.lastSeen); gone || idle > MaxWindow || idle > ruleIdleTimeout && (s.atCapacity || fleetAtCapacity) {
				delete(s.rules, name)
				f.tracked--
			}
		}
		s.atCapacity = false
		if gone {
			delete(f.services, name)
		}
	}
}

// Services returns the sorted names of the services that have an agent.
func (f *Fleet) Services() []string {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.services)), func(name string) bool { return len(f.services[name].agents) == 0 })
}

// service returns the named service, or an empty one. The caller holds mu.
func (f *Fleet) service(name string) *service {
	if s := f.services[name]; s != nil {
		return s
	}
	return &service{}
}

func controllerOf(r *report.Report, rule string) *report.Controller {
	for i := range r.Controllers {
		if r.Controllers[i].Rule == rule {
			return &r.Controllers[i]
		}
	}
	return nil
}
