package fleet

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

// newServiceReport has 100 requests in one second, of which 40 are shed if reason is not empty.
func newServiceReport(name, reason string, callers ...string) report.Report {
	r := report.Report{Service: name, Agent: "a", Seconds: 1, Decisions: allowed(100)}
	if reason != "" {
		r.Decisions = append(allowed(60), report.Count{Outcome: "shed", Reason: reason, N: 40})
	}
	for _, caller := range callers {
		r.Callers = append(r.Callers, report.Caller{Service: caller, Requests: 100})
	}
	return r
}

// newCallsReport has 100 calls in one second.
func newCallsReport(calls report.Calls) report.Report {
	return report.Report{Service: calls.Caller + "-to-" + calls.Dependency, Agent: "a", Seconds: 1, Dependency: true, Decisions: allowed(100), Calls: &calls}
}

func buildTestGraph(t *testing.T, focus string, reports ...report.Report) apitypes.CallGraph {
	t.Helper()
	f := New(epoch)
	for _, r := range reports {
		record(t, f, 1, r)
	}
	return f.BuildCallGraph(f.Services(), focus)
}

func formatEdges(g apitypes.CallGraph) string {
	var edges []string
	for _, e := range g.Edges {
		edges = append(edges, e.Caller+">"+e.Callee)
	}
	return strings.Join(edges, " ")
}

func TestSheddingRoles(t *testing.T) {
	limiting := newServiceReport("db", "", "web")
	limiting.Bottlenecks = []report.Bottleneck{{Route: "GET /", RouteLimit: report.RouteLimit{State: "probing"}}}
	late := newServiceReport("web", "deadline")
	late.Bottlenecks = limiting.Bottlenecks
	atMaximum := newServiceReport("db", "", "web")
	atMaximum.Controllers = []report.Controller{{State: "limiting", Signal: "max"}}
	unlimited := newServiceReport("db", "", "web")
	mostlyCPU := newServiceReport("web", "cpu")
	mostlyCPU.Decisions = append(mostlyCPU.Decisions, report.Count{Outcome: "shed", Reason: "overload", N: 5})
	shadowed := newServiceReport("db", "", "web")
	shadowed.Decisions = append(shadowed.Decisions, report.Count{Outcome: "shed", Reason: "overload", Shadow: true, N: 30})
	uncalled := newServiceReport("db", "overload")
	uncalled.Callers = []report.Caller{{Service: "web"}}
	openBreaker := newCallsReport(report.Calls{Caller: "web", Dependency: "bank"})
	openBreaker.Decisions = []report.Count{{Outcome: "fallback", Reason: "breaker", N: 100}}
	quota := newServiceReport("web", "")
	quota.Decisions = []report.Count{{Outcome: "refused", Reason: "quota", N: 50}, {Outcome: "delayed", Reason: "overload", N: 50}}

	for _, c := range []struct {
		name     string
		reports  []report.Report
		expected string
	}{
		{"refusals and delays are not shedding", []report.Report{quota, newServiceReport("db", "", "web")}, ""},
		{"a service without calls", []report.Report{newServiceReport("web", "overload")}, "web:origin[]"},
		{
			"the last of a chain",
			[]report.Report{newServiceReport("web", "downstream"), newServiceReport("api", "overload", "web"), newServiceReport("db", "overload", "api")},
			"api:passes_on[db] db:origin[] web:passes_on[db]",
		},
		{
			"through a service that sheds nothing",
			[]report.Report{newServiceReport("web", "overload"), newServiceReport("api", "", "web"), newServiceReport("db", "cpu", "api")},
			"api:passes_on[db] db:origin[] web:passes_on[db]",
		},
		{"CPU is never a callee's fault", []report.Report{newServiceReport("web", "cpu"), newServiceReport("db", "overload", "web")}, "db:origin[] web:origin[]"},
		{"a callee that only queues", []report.Report{newServiceReport("web", "overload"), limiting, limiting, limiting, unlimited}, "db:origin[] web:passes_on[db]"},
		{"a callee's single probe", []report.Report{newServiceReport("web", "overload"), limiting}, "web:origin[]"},
		{"requests that expire behind a limit", []report.Report{late, late}, "web:origin[]"},
		{"a callee at its maximum", []report.Report{newServiceReport("web", "overload"), atMaximum, atMaximum}, "db:origin[] web:passes_on[db]"},
		{"two causes", []report.Report{mostlyCPU, limiting, limiting}, "db:origin[] web:origin[]"},
		{"a breaker whose calls succeed", []report.Report{newServiceReport("web", "breaker"), limiting, limiting}, "web:origin[]"},
		{"a limit without any shedding", []report.Report{newServiceReport("web", ""), limiting, limiting}, ""},
		{"a callee in shadow", []report.Report{newServiceReport("web", "overload"), shadowed}, "db:origin[] web:passes_on[db]"},
		{"late calls are not the callee's overload", []report.Report{newServiceReport("web", "overload"), newServiceReport("db", "deadline", "web")}, "web:origin[]"},
		{"an edge without calls", []report.Report{newServiceReport("web", "overload"), uncalled}, "db:origin[] web:origin[]"},
		{"a cycle", []report.Report{newServiceReport("a", "overload", "b"), newServiceReport("b", "overload", "a")}, "a:origin[] b:origin[]"},
		{
			"a third party that responds with 503",
			[]report.Report{newServiceReport("web", ""), newCallsReport(report.Calls{Caller: "web", Dependency: "bank", Shed: 20})},
			"bank:origin[] web:passes_on[bank]",
		},
		{"a dependency's breaker", []report.Report{newServiceReport("web", ""), openBreaker}, "bank:origin[] web:passes_on[bank]"},
		{"an unknown downstream service", []report.Report{newServiceReport("web", "downstream")}, "web:passes_on[]"},
	} {
		var roles []string
		for _, n := range buildTestGraph(t, "", c.reports...).Nodes {
			if n.Role != apitypes.NoRole {
				roles = append(roles, fmt.Sprint(n.Name, ":", n.Role, n.Origins))
				assert.Equal(t, c.name+": "+n.Name+" has a reason", n.Why != "", true)
			}
		}
		assert.Equal(t, c.name, strings.Join(roles, " "), c.expected)
	}
}

func TestDependenciesAreMatchedWithTheServicesThatTheyCall(t *testing.T) {
	for _, c := range []struct{ dependencies, callees, expected string }{
		{"stock stock-v2", "stock stock-v2", "web>stock web>stock-v2"},
		{"stock users", "prod-stock prod-users", "web>prod-stock web>prod-users"},
		{"stock inventory", "stock warehouse", "web>stock web>warehouse"},
		{"one two", "stock users", "web>one web>stock web>two web>users"},
	} {
		reports := []report.Report{newCallsReport(report.Calls{Caller: "web", Dependency: "zendesk"})}
		for name := range strings.FieldsSeq(c.dependencies) {
			reports = append(reports, newCallsReport(report.Calls{Caller: "web", Dependency: name, Propagates: true}))
		}
		for name := range strings.FieldsSeq(c.callees) {
			reports = append(reports, newServiceReport(name, "", "web"))
		}
		assert.Equal(t, c.dependencies, formatEdges(buildTestGraph(t, "", reports...)), c.expected+" web>zendesk")
	}
}

func TestCallGraphSumsReplicasAndKeepsOnlyConnectedServices(t *testing.T) {
	calls, db := newCallsReport(report.Calls{Caller: "web", Dependency: "db", Propagates: true, Shed: 30, ShedDownstream: 10}), newServiceReport("db", "overload", "web", "cron")
	secondCalls, secondDB := calls, db
	secondCalls.Agent, secondCalls.Seconds, secondDB.Agent = "b", 2, "b"
	g := buildTestGraph(t, "web", calls, secondCalls, db, secondDB, newServiceReport("mail", "cpu", "billing"))
	assert.DeepEqual(t, g.Edges, []apitypes.GraphEdge{
		{Caller: "cron", Callee: "db", Calls: 200},
		{Caller: "web", Callee: "db", Service: "web-to-db", Calls: 150, Rejected: 60},
	})
	assert.DeepEqual(t, g.Nodes[1], apitypes.GraphNode{Name: "db", Agents: 2, Requests: 200, Shed: 80, Role: apitypes.Origin, Why: "It sheds 40% of requests (overload)."})
	assert.Equal(t, "node count", len(g.Nodes), 3)
}
