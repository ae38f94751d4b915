package fleet

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

var epoch = time.Unix(1_800_000_000, 0)

func atSeconds(seconds float64) time.Time {
	return epoch.Add(time.Duration(seconds * float64(time.Second)))
}

func allowed(n uint64) []report.Count { return []report.Count{{Outcome: "allowed", N: n}} }

func record(t *testing.T, f *Fleet, seconds float64, r report.Report) int {
	t.Helper()
	r.Format = report.ReportFormat
	if r.Service == "" {
		r.Service = "shop"
	}
	if err := Check(&r); err != nil {
		t.Fatal(err)
	}
	live, err := f.Record(&r, atSeconds(seconds))
	if err != nil {
		t.Fatal(err)
	}
	return live
}

func summary(f *Fleet, target Target) apitypes.Service {
	service := apitypes.Service{Name: "shop"}
	f.Summarize(&service, target)
	return service
}

func TestConstantRateGivesConstantSeries(t *testing.T) {
	f, random := New(epoch), rand.New(rand.NewPCG(1, 2))
	// Three agents report at different, uneven intervals, each with 1,000 requests a second.
	last := []float64{0, 0, 0}
	now := 0.0
	for ; now < 4000; now += 0.01 {
		for i := range last {
			if seconds := now - last[i]; seconds > 1 || random.IntN(500) == 0 && seconds > 0 {
				last[i] = now
				record(t, f, now, report.Report{
					Agent: fmt.Sprint(i), Seconds: seconds, Decisions: allowed(uint64(math.Round(1000 * seconds))),
					Controllers: []report.Controller{{Limit: 10}},
				})
			}
		}
	}
	for window, wantPoints := range map[time.Duration]int{5 * time.Minute: 300, time.Hour: 360, MaxWindow: 14} {
		series, points := f.Series("shop", "", window, atSeconds(now)), 0
		for i, rate := range series.Decisions[0].Values {
			if rate == nil {
				continue
			}
			points++
			if math.Abs(*rate-3000) > 15 || math.Abs(*series.Limit[i]-30) > 0.15 {
				t.Fatalf("over %v, point %d has the rate %v and the limit %v, expected 3000 and 30", window, i, *rate, *series.Limit[i])
			}
		}
		if points != wantPoints {
			t.Errorf("over %v there are %d points, expected %d", window, points, wantPoints)
		}
	}
}

func TestIdleRuleIsZeroAndMissingReportIsNull(t *testing.T) {
	f := New(epoch)
	record(t, f, 1, report.Report{Agent: "a", Seconds: 1, Rules: []report.RuleReport{{Rule: "api", Decisions: allowed(4), Breaker: "closed"}}})
	record(t, f, 1, report.Report{Agent: "b", Seconds: 1, Rules: []report.RuleReport{{Rule: "api", Breaker: "open"}}})
	record(t, f, 2, report.Report{Agent: "a", Seconds: 1})
	series := f.Series("shop", "api", 10*time.Second, atSeconds(10))
	values := series.Decisions[0].Values
	if *values[0] != 4 || *values[1] != 0 || values[2] != nil || series.Breakers[0].States[0] != "open" {
		t.Errorf("got %v, %v, %v and the breaker %q", *values[0], *values[1], values[2], series.Breakers[0].States[0])
	}
}

func TestAgentRegistrationAndExpiry(t *testing.T) {
	f := New(epoch)
	expect := func(now float64, agents, silent int) {
		t.Helper()
		record(t, f, now, report.Report{Agent: "stays", Seconds: 1, Decisions: allowed(5)})
		f.Sweep(atSeconds(now))
		if got := summary(f, Target{}); got.Agents != agents || got.Silent != silent || got.Traffic.Allowed != float64(5*agents) {
			t.Errorf("at %v s: %+v, expected %d agents and %d silent", now, got, agents, silent)
		}
	}
	for _, id := range []string{"leaves", "dies"} {
		record(t, f, 0, report.Report{Agent: id, Seconds: 1, Decisions: allowed(5)})
	}
	expect(0, 3, 0)
	record(t, f, 1, report.Report{Agent: "leaves", Leaving: true})
	expect(1, 2, 0)
	expect(6, 1, 1)
	if live := record(t, f, 7, report.Report{Agent: "dies", Seconds: 7, Decisions: allowed(35)}); live != 2 {
		t.Errorf("%d live agents after one came back, expected 2", live)
	}
	expect(7, 2, 0)
	expect(128, 1, 0)
}

func TestWhenAnAgentIsStale(t *testing.T) {
	target := Target{Revision: 10, Since: atSeconds(5), IsInvalid: func(key string) bool { return key == "bad" }}
	for name, c := range map[string]struct {
		index    float64
		report   report.Report
		expected int
	}{
		"it has the revision":            {9, report.Report{Revision: 10}, 0},
		"the change has only just come":  {5.5, report.Report{Revision: 9}, 0},
		"it is still behind":             {6.5, report.Report{Revision: 9}, 1},
		"it cannot read a valid value":   {9, report.Report{Revision: 10, Problems: []report.Problem{{Key: "good"}}}, 1},
		"it leaves out an invalid value": {9, report.Report{Revision: 10, Problems: []report.Problem{{Key: "bad"}}}, 0},
	} {
		f := New(epoch)
		c.report.Agent = "a"
		record(t, f, c.index, c.report)
		if got := summary(f, target).Stale; got != c.expected {
			t.Errorf("%s: %d stale, expected %d", name, got, c.expected)
		}
	}
}

func TestAgentAheadOfEtcdIsStaleUntilRevisionChanges(t *testing.T) {
	f := New(epoch)
	applied := func() int { return f.Rollout("shop", 5).Applied }
	record(t, f, 2, report.Report{Agent: "a", Revision: 50})
	f.CheckRevisions(10, atSeconds(1))
	if applied() != 1 {
		t.Error("etcd's revision was read before the agent's, and proves nothing")
	}
	f.CheckRevisions(10, atSeconds(3))
	record(t, f, 4, report.Report{Agent: "a", Revision: 50})
	f.CheckRevisions(60, atSeconds(5))
	if applied() != 0 {
		t.Error("the agent counts as current once etcd has passed its revision")
	}
	record(t, f, 6, report.Report{Agent: "a", Revision: 60})
	if applied() != 1 {
		t.Error("the agent is still stale after it has followed the new store")
	}
}

func TestRulesAreRankedWithTheirRecentKeys(t *testing.T) {
	f := New(epoch)
	shadow := append(allowed(10), report.Count{Outcome: "refused", Reason: "quota", Shadow: true, N: 3})
	for second := range 20 {
		keys := []report.KeyCount{{Key: "steady", N: 2, Used: 1}}
		for i := range 9 {
			keys = append(keys, report.KeyCount{Key: fmt.Sprint(second, "-", i), N: 1})
		}
		record(t, f, float64(second+21), report.Report{Agent: "a", Seconds: 1, Rules: []report.RuleReport{
			{Rule: "a-quiet", Decisions: allowed(1)}, {Rule: "busy", Decisions: shadow, Busiest: keys},
		}})
	}
	busy := f.RuleMetricsPage("shop", "", 1, 5*time.Minute, atSeconds(41)).Items[0]
	if busy.Rule != "busy" || busy.Totals != (apitypes.Traffic{Allowed: 200, Shadow: 60}) || len(busy.Hits) != heatMapColumns {
		t.Errorf("the first rule is %+v", busy)
	}
	if expected := (report.KeyCount{Key: "steady", N: 40, Used: 1}); busy.Busiest[0] != expected || len(busy.Busiest) != report.MaxReportedKeys {
		t.Errorf("the busiest keys are %v", busy.Busiest)
	}
	if keys := f.RuleMetricsPage("shop", "busy", 1, 5*time.Minute, atSeconds(120)).Items[0].Busiest; len(keys) != 0 {
		t.Errorf("a minute later the busiest keys are still %v", keys)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	f := New(epoch)
	rules := make([]report.RuleReport, report.MaxReportedRules)
	for round := range 20 {
		for i := range rules {
			rules[i] = report.RuleReport{Rule: fmt.Sprint(round, "-", i), Decisions: allowed(1)}
		}
		record(t, f, 1, report.Report{Service: fmt.Sprint("s", round/2), Agent: "a", Seconds: 1, Rules: rules})
	}
	if expected := maxTrackedRules + 6*minTrackedRulesPerService; f.tracked != expected {
		t.Errorf("%d rules are tracked, expected %d", f.tracked, expected)
	}
	f.Sweep(atSeconds(62))
	if f.tracked != 0 {
		t.Errorf("%d idle rules keep their place in a full fleet", f.tracked)
	}

	for now := 0.0; now < 3*MaxWindow.Seconds(); now += 50 {
		record(t, f, now, report.Report{Agent: "a", Seconds: 50, Decisions: allowed(1)})
	}
	record(t, f, 4*MaxWindow.Seconds(), report.Report{Agent: "a", Seconds: maxMetricValue})
	for i, frames := range f.services["shop"].timeline {
		if most := tiers[i].retention/tiers[i].step + 2; int64(len(frames)) > most {
			t.Errorf("tier %d has %d frames, expected at most %d", i, len(frames), most)
		}
	}

	var err error
	for i := 0; err == nil && i <= maxAgents; i++ {
		_, err = f.Record(&report.Report{Service: fmt.Sprint("s", i%100), Agent: fmt.Sprint(i)}, epoch)
	}
	if !errors.Is(err, errFleetFull) || f.agents != maxAgents {
		t.Errorf("with %d agents the error is %v", f.agents, err)
	}
	f.Sweep(atSeconds(6 * MaxWindow.Seconds()))
	if len(f.services)+f.agents+f.tracked != 0 {
		t.Errorf("a day later there are %d services, %d agents and %d rules", len(f.services), f.agents, f.tracked)
	}
}

func TestLiveAgentsReplaceSilentOnesAtCapacity(t *testing.T) {
	for _, c := range []struct{ agentCount, serviceCount int }{{maxAgents, 100}, {maxServices, maxServices}} {
		f := New(epoch)
		send := func(service, agent string, seconds float64) error {
			_, err := f.Record(&report.Report{Service: service, Agent: agent}, atSeconds(seconds))
			return err
		}
		for i := range c.agentCount {
			if err := send(fmt.Sprint("s", i%c.serviceCount), fmt.Sprint(i), 0); err != nil {
				t.Fatal(err)
			}
		}
		if err := send("new", "a", 9); !errors.Is(err, errFleetFull) {
			t.Errorf("%+v: with every agent live the error is %v", c, err)
		}
		err := send("s0", "0", 9)
		f.Sweep(atSeconds(10))
		if err := errors.Join(err, send("new", "a", 10)); err != nil || f.Live("s0") != 1 || f.Live("new") != 1 || f.agents != c.agentCount {
			t.Errorf("%+v: error %v; %d agents, %d live in s0 and %d in new", c, err, f.agents, f.Live("s0"), f.Live("new"))
		}
	}
}

func TestLongReportTextIsTruncated(t *testing.T) {
	r := report.Report{Format: report.ReportFormat, Service: "shop", Agent: "a", Problems: make([]report.Problem, 1000)}
	r.Problems[0].Message = strings.Repeat("é", 1<<20)
	if err := Check(&r); err != nil || len(r.Problems) != report.MaxReportedProblems || len(r.Problems[0].Message) > maxTextBytes+len("…") {
		t.Errorf("error %v, %d problems, the first of %d bytes", err, len(r.Problems), len(r.Problems[0].Message))
	}
}

func TestLargeMetricValuesStayFinite(t *testing.T) {
	f := New(epoch)
	record(t, f, 1, report.Report{Agent: "a", Seconds: 1e-300, Decisions: allowed(math.MaxUint64), Signals: report.Signals{CPU: math.MaxFloat64}})
	series := f.Series("shop", "", 10*time.Second, atSeconds(1))
	if rate, cpu := *series.Decisions[0].Values[9], *series.CPU[9]; rate != maxMetricValue || cpu != maxMetricValue {
		t.Errorf("the rate is %v and the CPU %v", rate, cpu)
	}
}

func TestConstantRateGivesConstantKeyCount(t *testing.T) {
	f := New(epoch)
	for second := 0.3; second < 200; second++ {
		rule := report.RuleReport{Rule: "api", Decisions: allowed(20), MostRefused: []report.KeyCount{{Key: "steady", N: 20}}}
		record(t, f, second, report.Report{Agent: "a", Seconds: 1, Rules: []report.RuleReport{rule}})
		if second < 70 {
			continue
		}
		// The error is at most the count of one report.
		if n := f.RuleMetricsPage("shop", "api", 1, time.Minute, atSeconds(second+0.5)).Items[0].MostRefused[0].N; n < 1180 || n > 1220 {
			t.Fatalf("at %v s the count is %d, expected 1200", second, n)
		}
	}
}

func TestVersionCountsIgnoreLaggingAgents(t *testing.T) {
	f := New(epoch)
	for i, c := range []struct {
		second   float64
		rule     report.RuleReport
		expected string
	}{
		{1, report.RuleReport{Revision: 5, Decisions: allowed(100)}, "5 100"},
		{2, report.RuleReport{Revision: 6, Decisions: allowed(10), Superseded: allowed(7)}, "6 3"},
		{3, report.RuleReport{Revision: 5, Decisions: allowed(50)}, "6 3"},
		{99, report.RuleReport{Revision: 2, Decisions: allowed(1)}, "2 1"},
	} {
		c.rule.Rule = "api"
		record(t, f, c.second, report.Report{Agent: "a", Seconds: 1, Rules: []report.RuleReport{c.rule}})
		version := f.RuleMetricsPage("shop", "api", 1, time.Minute, atSeconds(c.second+1)).Items[0].Version
		if got := fmt.Sprint(version.Revision, version.Totals.Allowed); got != c.expected {
			t.Errorf("report %d: the revision and the count are %s, expected %s", i, got, c.expected)
		}
	}
}

func TestSheddingIsExplainedByLimitingControllers(t *testing.T) {
	f := New(epoch)
	controllers := []report.Controller{
		{State: "open", Why: "No limit."},
		{Rule: "idle", State: "open", Why: "No limit."},
		{Rule: "search", State: "limiting", Limit: 2, InFlight: 2, Why: "The maximum is reached."},
	}
	record(t, f, 1, report.Report{Agent: "a", Seconds: 1, Controllers: controllers})
	assert.Equal(t, "with a rule's limit", summary(f, Target{}).ShedWhy, "Rule search: The maximum is reached.")

	record(t, f, 2, report.Report{Agent: "a", Seconds: 1, Controllers: []report.Controller{{State: "limiting", Limit: 8, Why: "Latency is high."}}})
	assert.Equal(t, "with the service's limit", summary(f, Target{}).ShedWhy, "Latency is high.")
}
