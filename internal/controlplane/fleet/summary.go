package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/pkg/decision"
)

// Summarize fills in the fields of out that come from agents.
func (f *Fleet) Summarize(out *apitypes.Service, target Target) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	s := f.service(out.Name)
	out.Agents, out.Silent = s.live, len(s.agents)-s.live
	out.OpenBreakers = []string{}
	s.summarizeModes(out, target)
	var mostLoaded, mostLoadedRule *report.Controller
	isRejecting := map[string]bool{}
	for a := range s.liveAgents {
		for _, rule := range a.rejectingBreakers {
			isRejecting[rule] = true
		}
		if state, _ := a.state(target); state == apitypes.Stale {
			out.Stale++
		}
		for _, p := range a.report.Problems {
			if p.Key == "" && out.AgentProblem == "" {
				out.AgentProblem = p.Message
			}
		}
		addTraffic(&out.Traffic, a.rates.traffic, 1)
		for i := range a.report.Controllers {
			if c := &a.report.Controllers[i]; c.Rule == "" {
				mostLoaded = selectMoreLoaded(mostLoaded, c)
			} else if c.Limit > 0 {
				mostLoadedRule = selectMoreLoaded(mostLoadedRule, c)
			}
		}
	}
	out.Why = s.explainOverload(mostLoaded)
	out.ShedWhy = s.explainShedding(mostLoaded, mostLoadedRule)
	for rule, state := range s.breakers() {
		if isTripped(state) {
			out.OpenBreakers = append(out.OpenBreakers, rule)
		}
	}
	slices.Sort(out.OpenBreakers)
	out.ShadowBreakers = slices.DeleteFunc(slices.Clone(out.OpenBreakers), func(rule string) bool { return isRejecting[rule] })
}

// explainOverload describes the gates that shed, and then the controller c, which may be nil. It omits a
// controller without a limit, whose explanation would contradict the gates'.
func (s *service) explainOverload(c *report.Controller) string {
	var sentences []string
	for _, gate := range []decision.Reason{decision.CPU, decision.Memory} {
		sheddingCount := 0
		for a := range s.liveAgents {
			if a.rates.shed[gate] > 0 {
				sheddingCount++
			}
		}
		if sheddingCount > 0 {
			sentences = append(sentences, fmt.Sprintf("On %s, %s.", FormatAgentShare(sheddingCount, s.live), gate.Sentence()))
		}
	}
	if c != nil && (len(sentences) == 0 || c.State != "open") {
		sentences = append(sentences, c.Why)
		if c.Limit > 0 && s.live > 1 {
			sentences = append(sentences, fmt.Sprintf("That is on the most loaded of %d agents.", s.live))
		}
	}
	return strings.Join(sentences, " ")
}

// explainShedding describes only what limits requests: the gates, the service's controller and a rule's.
// Either controller may be nil.
func (s *service) explainShedding(serviceController, ruleController *report.Controller) string {
	if serviceController != nil && serviceController.State == "open" {
		serviceController = nil
	}
	why := s.explainOverload(serviceController)
	if ruleController != nil {
		why += fmt.Sprintf(" Rule %s: %s", ruleController.Rule, ruleController.Why)
	}
	return strings.TrimSpace(why)
}

// selectMoreLoaded returns candidate if current is nil or has a lower loadScore, and otherwise current.
func selectMoreLoaded(current, candidate *report.Controller) *report.Controller {
	if current == nil || loadScore(candidate) > loadScore(current) {
		return candidate
	}
	return current
}

// Controllers merges each of a service's controllers across its agents.
func (f *Fleet) Controllers(serviceName string) []report.Controller {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.service(serviceName).controllers()
}

// Problems returns up to limit distinct problems that the agents of serviceName report.
func (f *Fleet) Problems(serviceName string, limit int) []report.Problem {
	f.mu.RLock()
	defer f.mu.RUnlock()
	var out []report.Problem
	seen := map[report.Problem]bool{}
	for a := range f.service(serviceName).liveAgents {
		for _, p := range a.report.Problems {
			if !seen[p] && len(out) < limit {
				seen[p] = true
				out = append(out, p)
			}
		}
	}
	return out
}

// liveAgents yields the agents that are not silent, in ID order.
func (s *service) liveAgents(yield func(*agent) bool) {
	for _, id := range s.ids {
		if a := s.agents[id]; !a.silent && !yield(a) {
			return
		}
	}
}

// breakers returns each breaker's most severe state across the agents.
func (s *service) breakers() map[string]string {
	worst := map[string]string{}
	for a := range s.liveAgents {
		for rule, state := range a.breakers {
			if severity(state) > severity(worst[rule]) {
				worst[rule] = state
			}
		}
	}
	return worst
}

func (s *service) controllers() []report.Controller {
	byRule := map[string][]*report.Controller{}
	for a := range s.liveAgents {
		for i := range a.report.Controllers {
			c := &a.report.Controllers[i]
			byRule[c.Rule] = append(byRule[c.Rule], c)
		}
	}
	out := []report.Controller{}
	for _, rule := range slices.Sorted(maps.Keys(byRule)) {
		merged := *slices.MaxFunc(byRule[rule], func(a, b *report.Controller) int { return cmp.Compare(loadScore(a), loadScore(b)) })
		merged.Limit, merged.InFlight, merged.Queued = 0, 0, 0
		for _, c := range byRule[rule] {
			merged.Limit += c.Limit
			merged.InFlight += c.InFlight
			merged.Queued += c.Queued
			merged.Signals = worstSignals(merged.Signals, c.Signals)
		}
		out = append(out, merged)
	}
	return out
}

// loadScore orders controllers. Those with a limit rank by utilization, above those without one, which
// rank by CPU.
func loadScore(c *report.Controller) float64 {
	if c.Limit <= 0 {
		return c.Signals.CPU - 2
	}
	return float64(c.InFlight+c.Queued) / float64(c.Limit)
}

func worstSignals(a, b report.Signals) report.Signals {
	return report.Signals{
		P99MS: max(a.P99MS, b.P99MS), LatencyMS: max(a.LatencyMS, b.LatencyMS),
		CPU: max(a.CPU, b.CPU), Load: max(a.Load, b.Load), ErrorRate: max(a.ErrorRate, b.ErrorRate),
		Memory: max(a.Memory, b.Memory), LocalDemand: max(a.LocalDemand, b.LocalDemand), DependencyDemand: max(a.DependencyDemand, b.DependencyDemand),
	}
}

// breakerStates is in order of severity.
var breakerStates = [...]string{"", "closed", "half_open", "open"}

func severity(state string) int8 { return int8(max(0, slices.Index(breakerStates[:], state))) }

func isTripped(state string) bool { return severity(state) > severity("closed") }

func addOutcome(t *apitypes.Traffic, k decisionKind, n float64) {
	isRejected := k.outcome == "refused" || k.outcome == "shed" || k.outcome == "fallback"
	switch {
	case k.shadow && isRejected:
		t.Shadow += n
	case k.shadow:
	case k.outcome == "allowed":
		t.Allowed += n
	case k.outcome == "delayed":
		t.Delayed += n
	case k.outcome == "refused":
		t.Refused += n
	case k.outcome == "shed":
		t.Shed += n
		if k.reason == "breaker" {
			t.ShedByBreaker += n
		}
	case k.outcome == "fallback":
		t.Fallback += n
	}
}

func addTraffic(to *apitypes.Traffic, t apitypes.Traffic, scale float64) {
	to.Allowed += t.Allowed * scale
	to.Delayed += t.Delayed * scale
	to.Refused += t.Refused * scale
	to.Shed += t.Shed * scale
	to.Fallback += t.Fallback * scale
	to.Shadow += t.Shadow * scale
	to.ShedByBreaker += t.ShedByBreaker * scale
}

func rejectedCount(t apitypes.Traffic) float64 { return t.Refused + t.Shed + t.Fallback }

func totalCount(t apitypes.Traffic) float64 { return t.Allowed + t.Delayed + rejectedCount(t) }
