package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/spillway-go/spillway/internal/controlplane/fleet"
	"github.com/spillway-go/spillway/internal/protocol/report"
)

// buildReport returns a sample report with traffic on active of the service's rules.
func buildReport(service string, agent, active, rules int) *report.Report {
	decisions := []report.Count{{Outcome: "allowed", N: 900}, {Outcome: "refused", Reason: "quota", N: 90}, {Outcome: "shed", Reason: "cpu", N: 10}}
	r := &report.Report{
		Format: report.ReportFormat, Service: service, Agent: fmt.Sprint("agent-", agent), Host: "host", Mode: "enforce", Seconds: 1, Decisions: decisions,
		Controllers: []report.Controller{{Strategy: "auto", State: "limiting", Why: "CPU is above its target.", Limit: 40, InFlight: 38}},
	}
	for i := range active {
		rule := report.RuleReport{Rule: fmt.Sprint("rule-", (agent*active+i)%rules), Decisions: decisions[:2]}
		for k := range report.MaxReportedKeys {
			rule.Busiest = append(rule.Busiest, report.KeyCount{Key: fmt.Sprint("user:", agent*7+k), N: 9, Used: 0.5})
		}
		rule.MostRefused = rule.Busiest[:3]
		r.Rules = append(r.Rules, rule)
	}
	return r
}

// measureFleetMemory prints the fleet's heap size over two days of virtual time, with 1,000 agents of 100
// services and the maximum number of tracked rules.
func measureFleetMemory() error {
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc >> 20
	}
	before, now := heap(), time.Now()
	f := fleet.New(now)
	for hour := 1; hour <= 48; hour++ {
		now = now.Add(time.Hour)
		for agent := range 1000 {
			r := buildReport(fmt.Sprint("service-", agent/10), agent, 2, 20)
			r.Seconds = time.Hour.Seconds()
			if _, err := f.Record(r, now); err != nil {
				return err
			}
		}
		f.Sweep(now)
		if hour == 1 || hour%12 == 0 {
			fmt.Printf("fleet after %d h: %d MiB\n", hour, heap()-before)
		}
	}
	runtime.KeepAlive(f)
	return nil
}
