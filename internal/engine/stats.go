package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/adaptive"
	"github.com/spillway-go/spillway/pkg/breaker"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// Stats is the state of an engine. Its counts are cumulative.
type Stats struct {
	Mode      string
	RuleCount int
	Panics    uint64
	Decisions []report.Count
	// Shed is empty unless the top keys are drained.
	Shed report.Shed
	// Failures counts admitted requests that failed or timed out.
	Failures uint64
	// Rules and Controllers omit the rules that have never matched.
	Rules       []RuleStats
	Controllers []report.Controller
	// Bottlenecks omits the limits that are not enforced, and is in descending order of throughput.
	Bottlenecks []report.Bottleneck
	Signals     report.Signals
	Counters    limiter.Stats
	Memory      adaptive.MemoryStatus
	// Agents is the number of agents that share each global limit.
	Agents int
	// OutageDecisions counts the times that a rule got no result from the global store.
	OutageDecisions uint64
	// LacksGlobalStore reports that a rule is global, and that the engine has no global store.
	LacksGlobalStore bool
}

// RuleStats is one rule's part of Stats.
type RuleStats struct {
	report.RuleReport
	Keys int64
	// LastOpening is that of the rule's breaker.
	LastOpening breaker.Opening
	// IsolatedClients has the address of each client for which alone the breaker is open.
	IsolatedClients []string
	// Used is the highest fraction of its limit that one of the busiest keys had used. It is nil until
	// a drain has found a key.
	Used *float64
}

// Stats returns the engine's state. If drain is true, it includes the busiest keys since the previous
// drain.
func (e *Engine) Stats(now limiter.Time, drain bool) Stats {
	snap := e.snapshot.Load()
	s := Stats{
		Mode: string(snap.mode), RuleCount: len(snap.rules), Panics: e.panics.Load(),
		Decisions: e.decisions.listCounts(), Failures: e.failures.Load(), Counters: e.cfg.Store.Stats(),
		Controllers: []report.Controller{buildControllerReport("", e.controller.Status(now.Elapsed))},
	}
	s.Agents, s.OutageDecisions = e.agentCount(), e.outageDecisions.Load()
	isEnforcing := snap.mode == rules.Enforce
	if isEnforcing {
		s.Bottlenecks = listBottlenecks("", e.controller)
	}
	if drain {
		s.Shed = report.Shed{Routes: e.shed.routes.drain(), Priorities: e.shed.priorities.drain()}
	}
	for _, r := range snap.rules {
		s.LacksGlobalStore = s.LacksGlobalStore || r.global && r.counter == nil && r.Mode != rules.Off
		metrics := r.metrics.Load()
		if metrics == nil && r.breaker == nil {
			continue
		}
		stats := RuleStats{RuleReport: report.RuleReport{Rule: r.name, Shadow: r.shadow, Revision: r.revision, Superseded: r.supersededCounts}}
		if r.breaker != nil {
			stats.Breaker, stats.LastOpening = r.breaker.State().String(), r.breaker.LastOpening()
			for _, id := range r.breaker.IsolatedClients() {
				stats.IsolatedClients = append(stats.IsolatedClients, formatClientID(id))
			}
		}
		if r.table != nil {
			stats.Keys = r.table.Stats().Keys
		}
		if metrics != nil {
			stats.Decisions = metrics.decisions.listCounts()
			if drain {
				stats.Busiest, stats.MostRefused = metrics.busiestKeys.drain(), metrics.refusedKeys.drain()
			}
			if len(stats.Busiest) > 0 {
				metrics.maxUsedFraction.Store(new(slices.MaxFunc(stats.Busiest, func(a, b report.KeyCount) int { return cmp.Compare(a.Used, b.Used) }).Used))
			}
			stats.Used = metrics.maxUsedFraction.Load()
			if r.controller != nil {
				s.Controllers = append(s.Controllers, buildControllerReport(r.name, r.controller.Status(now.Elapsed)))
				if isEnforcing && r.Mode == rules.Enforce {
					s.Bottlenecks = append(s.Bottlenecks, listBottlenecks(r.name, r.controller)...)
				}
			}
		}
		s.Rules = append(s.Rules, stats)
	}
	slices.SortStableFunc(s.Bottlenecks, func(a, b report.Bottleneck) int { return cmp.Compare(b.Throughput, a.Throughput) })
	// Percentiles cannot be summed, so the service's latency is the highest of its controllers'.
	for _, c := range s.Controllers {
		s.Signals.P99MS = max(s.Signals.P99MS, c.Signals.P99MS)
		s.Signals.LatencyMS = max(s.Signals.LatencyMS, c.Signals.LatencyMS)
	}
	if p := e.cfg.Process; p != nil {
		s.Signals.CPU, s.Signals.Load = p.CPU(), p.Load()
	}
	if gate := e.cfg.MemoryGate; gate != nil {
		s.Memory = gate.Status()
		s.Signals.Memory = s.Memory.RequiredBytes / max(s.Memory.LimitBytes, 1)
	}
	return s
}

func buildControllerReport(rule string, s adaptive.Status) report.Controller {
	return report.Controller{
		Rule: rule, Strategy: string(s.Strategy), State: s.State, Why: s.Why, Signal: s.Signal,
		Limit: s.Limit, InFlight: s.InFlight, Queued: s.Queued, Scale: s.Scale, BaselineMS: toMilliseconds(s.Baseline),
		Signals: buildSignalsReport(s.Signals), Targets: buildSignalsReport(s.Targets),
	}
}

func listBottlenecks(rule string, controller *adaptive.Limiter) (bottlenecks []report.Bottleneck) {
	for _, b := range controller.Bottlenecks() {
		bottlenecks = append(bottlenecks, report.Bottleneck{Rule: rule, Route: b.Route[:min(len(b.Route), maxRouteBytes)], RouteLimit: report.RouteLimit{
			State: b.State, Signal: b.Signal, Limit: b.Limit, InFlight: b.InFlight, BaselineMS: toMilliseconds(b.Baseline), Throughput: b.Throughput,
		}})
	}
	return bottlenecks
}

func buildSignalsReport(s adaptive.Signals) report.Signals {
	return report.Signals{P99MS: toMilliseconds(s.P99), LatencyMS: toMilliseconds(s.Latency), CPU: s.CPU, Load: s.Load, ErrorRate: s.ErrorRate}
}

func toMilliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
