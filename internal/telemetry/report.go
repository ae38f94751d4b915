package telemetry

import (
	"cmp"
	"slices"

	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/pkg/breaker"
	"github.com/spillway-go/spillway/pkg/decision"
)

// buildReport returns the report for the interval between two snapshots.
func buildReport(before, after Snapshot) report.Report {
	problems := slices.Concat(after.Source.Problems, after.Problems)
	delta := report.Report{
		Format:        report.ReportFormat,
		Mode:          after.Mode,
		Revision:      after.Source.Revision,
		Problems:      problems[:min(len(problems), report.MaxReportedProblems)],
		Decisions:     countsSince(before.Decisions, after.Decisions),
		Controllers:   after.Controllers[:min(len(after.Controllers), report.MaxReportedRules)],
		Signals:       after.Signals,
		Shed:          after.Shed,
		Bottlenecks:   after.Bottlenecks[:min(len(after.Bottlenecks), report.MaxReportedBottlenecks)],
		Memory:        report.Memory(after.Memory),
		GlobalStore:   after.GlobalStore,
		LocalSettings: after.LocalSettings,
	}
	delta.Signals.ErrorRate = errorRate(after.Failures-before.Failures, delta.Decisions)
	delta.Callers, delta.Calls = getCallersSince(before.Callers, after.Callers), getCallsSince(before.Calls, after.Calls)
	earlier := make(map[string]report.RuleReport, len(before.Rules))
	for _, rule := range before.Rules {
		earlier[rule.Rule] = rule.RuleReport
	}
	for _, stats := range after.Rules {
		rule := stats.RuleReport
		previous := earlier[rule.Rule]
		rule.Decisions, rule.Superseded = countsSince(previous.Decisions, rule.Decisions), nil
		if rule.Revision != previous.Revision {
			rule.Superseded = countsSince(previous.Decisions, stats.Superseded)
		}
		if len(rule.Decisions) > 0 || len(rule.Busiest) > 0 || isTripped(rule) {
			delta.Rules = append(delta.Rules, rule)
		}
	}
	if len(delta.Rules) > report.MaxReportedRules {
		slices.SortFunc(delta.Rules, func(a, b report.RuleReport) int { return cmp.Compare(reportPriority(b), reportPriority(a)) })
		delta.Rules = delta.Rules[:report.MaxReportedRules]
	}
	return delta
}

func getCallersSince(before, after []report.Caller) (since []report.Caller) {
	for _, caller := range after {
		if index := slices.IndexFunc(before, func(c report.Caller) bool { return c.Service == caller.Service }); index >= 0 {
			caller.Requests, caller.Shed = caller.Requests-before[index].Requests, caller.Shed-before[index].Shed
		}
		since = append(since, caller)
	}
	return since
}

func getCallsSince(before, after *report.Calls) *report.Calls {
	if before == nil || after == nil {
		return after
	}
	since := *after
	since.Shed, since.ShedDownstream = after.Shed-before.Shed, after.ShedDownstream-before.ShedDownstream
	return &since
}

// errorRate returns the fraction of admitted requests that failed.
func errorRate(failures uint64, decisions []report.Count) float64 {
	var served uint64
	for _, c := range decisions {
		admitted := c.Outcome == decision.Allowed.String() || c.Outcome == decision.Delayed.String()
		if !c.Shadow && (admitted || c.Reason == decision.Timeout.String()) {
			served += c.N
		}
	}
	// A request may fail in a later report than it began in.
	return float64(failures) / float64(max(served, failures, 1))
}

func isTripped(rule report.RuleReport) bool {
	return rule.Breaker != "" && rule.Breaker != breaker.Closed.String()
}

// reportPriority ranks rules with open breakers first, then by rejections, then by request count.
func reportPriority(rule report.RuleReport) (score uint64) {
	if isTripped(rule) {
		score = 1 << 62
	}
	for _, count := range rule.Decisions {
		score += count.N
		if count.Reason != "" {
			score += count.N << 24
		}
	}
	return score
}

func countsSince(before, after []report.Count) (since []report.Count) {
	for _, count := range after {
		for _, earlier := range before {
			// A smaller count belongs to a rule that was deleted and recreated.
			if earlier.Outcome == count.Outcome && earlier.Reason == count.Reason && earlier.Shadow == count.Shadow && earlier.N <= count.N {
				count.N -= earlier.N
			}
		}
		if count.N > 0 {
			since = append(since, count)
		}
	}
	return since
}
