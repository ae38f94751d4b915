package telemetry

import (
	"fmt"
	"testing"

	"github.com/spillway-go/spillway/internal/engine"
	"github.com/spillway-go/spillway/internal/protocol/report"
)

func TestReportCoversOnlyItsInterval(t *testing.T) {
	snapshot := func(allowed, refused, failures uint64) Snapshot {
		return Snapshot{Stats: engine.Stats{Failures: failures, Decisions: []report.Count{
			{Outcome: "allowed", N: allowed}, {Outcome: "refused", Reason: "quota", N: refused},
		}}}
	}
	report := buildReport(snapshot(1000, 5, 500), snapshot(1100, 905, 510))
	if got, expected := fmt.Sprint(report.Decisions, report.Signals.ErrorRate), "[{allowed  false 100} {refused quota false 900}] 0.1"; got != expected {
		t.Fatalf("got %s, expected %s", got, expected)
	}
}

func TestFullReportKeepsHighestPriorityRules(t *testing.T) {
	var after Snapshot
	add := func(rule report.RuleReport) { after.Rules = append(after.Rules, engine.RuleStats{RuleReport: rule}) }
	for i := range report.MaxReportedRules {
		add(report.RuleReport{Rule: fmt.Sprint(i), Decisions: []report.Count{{Outcome: "allowed", N: 1000}}})
	}
	add(report.RuleReport{Rule: "idle", Breaker: "closed"})
	add(report.RuleReport{Rule: "refusing", Decisions: []report.Count{{Outcome: "refused", Reason: "quota", N: 1}}})
	add(report.RuleReport{Rule: "open", Breaker: "open"})
	rules := buildReport(Snapshot{}, after).Rules
	if len(rules) != report.MaxReportedRules || rules[0].Rule != "open" || rules[1].Rule != "refusing" {
		t.Fatalf("%d rules, starting with %v", len(rules), rules[:2])
	}
}

func TestCallGraphCountsCoverOnlyTheInterval(t *testing.T) {
	before := Snapshot{Callers: []report.Caller{{Service: "idle", Requests: 3}, {Service: "shop", Requests: 10, Shed: 1}}, Calls: &report.Calls{Shed: 4}}
	after := Snapshot{
		Callers: []report.Caller{{Service: "idle", Requests: 3}, {Service: "new", Requests: 1}, {Service: "shop", Requests: 30, Shed: 6}},
		Calls:   &report.Calls{Caller: "a", Dependency: "b", Shed: 6, ShedDownstream: 3},
	}
	delta := buildReport(before, after)
	if got, expected := fmt.Sprint(delta.Callers, *delta.Calls), "[{idle 0 0} {new 1 0} {shop 20 5}] {a b false 2 3}"; got != expected {
		t.Fatalf("got %s, expected %s", got, expected)
	}
}
