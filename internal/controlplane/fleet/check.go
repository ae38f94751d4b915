package fleet

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
)

// Size limits on the fields of a report, which bound memory use.
const (
	maxEnumBytes   = 64
	maxNameBytes   = 256
	maxTextBytes   = 1024
	maxKinds       = 64
	maxMetricValue = 1e12

	maxLocalSettings = 16
	// maxStateSeconds fits in a time.Duration.
	maxStateSeconds = 1e9
)

// Check validates r. Text that is too long is truncated instead of rejected, so that the report's metrics
// are not lost.
func Check(r *report.Report) error {
	if r.Format != report.ReportFormat {
		return fmt.Errorf("report format %d is not known: this control plane reads format %d", r.Format, report.ReportFormat)
	}
	if err := etcdkeys.CheckService(r.Service); err != nil {
		return err
	}
	switch {
	case r.Agent == "" || len(r.Agent) > maxNameBytes:
		return fmt.Errorf("agent must be 1 to %d bytes long", maxNameBytes)
	case r.Seconds < 0 || r.Seconds > maxMetricValue || r.Revision < 0:
		return fmt.Errorf("seconds and revision must be from 0 to %g", maxMetricValue)
	case len(r.Rules) > report.MaxReportedRules:
		return fmt.Errorf("a report holds at most %d rules", report.MaxReportedRules)
	}
	truncateStrings(maxNameBytes, &r.Host, &r.Version)
	truncateStrings(maxEnumBytes, &r.Mode, &r.GossipAddress)
	r.Problems = truncateSlice(r.Problems, report.MaxReportedProblems)
	for i := range r.Problems {
		p := &r.Problems[i]
		truncateStrings(maxTextBytes, &p.Key, &p.Rule, &p.Message)
	}
	r.Controllers = truncateSlice(r.Controllers, report.MaxReportedRules+1)
	for i := range r.Controllers {
		c := &r.Controllers[i]
		truncateStrings(maxTextBytes, &c.Rule, &c.Why)
		truncateStrings(maxEnumBytes, &c.Strategy, &c.State, &c.Signal)
	}
	for i := range r.Rules {
		rule := &r.Rules[i]
		rule.Rule, rule.Breaker = truncateString(rule.Rule, maxTextBytes), truncateString(rule.Breaker, maxEnumBytes)
		rule.Busiest, rule.MostRefused = truncateSlice(rule.Busiest, report.MaxReportedKeys), truncateSlice(rule.MostRefused, report.MaxReportedKeys)
		if err := cmp.Or(checkCounts(rule.Decisions), checkCounts(rule.Superseded)); err != nil {
			return err
		}
	}
	r.Shed.Routes, r.Shed.Priorities = truncateSlice(r.Shed.Routes, report.MaxReportedKeys), truncateSlice(r.Shed.Priorities, report.MaxReportedKeys)
	boundState(r)
	return checkCounts(r.Decisions)
}

// boundState truncates the text and clamps the numbers of the fields that are shown for each agent.
func boundState(r *report.Report) {
	r.Bottlenecks = truncateSlice(r.Bottlenecks, report.MaxReportedBottlenecks)
	for i := range r.Bottlenecks {
		b := &r.Bottlenecks[i]
		truncateStrings(maxNameBytes, &b.Rule, &b.Route)
		truncateStrings(maxEnumBytes, &b.State, &b.Signal)
		clampMetrics(&b.Limit, &b.BaselineMS, &b.Throughput)
	}
	if store := r.GlobalStore; store != nil {
		truncateStrings(maxEnumBytes, &store.Kind)
		truncateStrings(maxTextBytes, &store.Why, &store.Effect)
		store.Seconds = min(max(store.Seconds, 0), maxStateSeconds)
	}
	r.LocalSettings = truncateSlice(r.LocalSettings, maxLocalSettings)
	for i := range r.LocalSettings {
		s := &r.LocalSettings[i]
		truncateStrings(maxEnumBytes, &s.Name, &s.Source, &s.Effect)
		truncateStrings(maxTextBytes, &s.Value)
	}
	r.Callers = truncateSlice(r.Callers, report.MaxReportedCallers)
	for i := range r.Callers {
		truncateStrings(maxNameBytes, &r.Callers[i].Service)
	}
	if r.Calls != nil {
		truncateStrings(maxNameBytes, &r.Calls.Caller, &r.Calls.Dependency)
	}
}

func truncateStrings(n int, fields ...*string) {
	for _, field := range fields {
		*field = truncateString(*field, n)
	}
}

func clampMetrics(fields ...*float64) {
	for _, field := range fields {
		*field = min(max(*field, 0), maxMetricValue)
	}
}

func checkCounts(counts []report.Count) error {
	if len(counts) > maxKinds {
		return fmt.Errorf("decisions holds at most %d counts", maxKinds)
	}
	for _, c := range counts {
		if len(c.Outcome) > maxEnumBytes || len(c.Reason) > maxEnumBytes {
			return fmt.Errorf("an outcome or reason is at most %d bytes long", maxEnumBytes)
		}
	}
	return nil
}

// truncateString and truncateSlice copy the retained part, so that the original can be freed.
func truncateString(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return strings.ToValidUTF8(s[:n], "") + "…"
}

func truncateSlice[T any](items []T, n int) []T {
	if len(items) <= n {
		return items
	}
	return append([]T(nil), items[:n]...)
}
