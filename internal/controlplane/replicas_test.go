package controlplane_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

func TestAgentsReportTheirOwnSettingsWithoutCredentials(t *testing.T) {
	p := startEmbedded(t)
	revision := p.save("/services/shop/settings", "{client_ip_header: X-Saved, jwt_issuer: saved}", 0).Revision
	newTestService(t, p.Etcd, func(c *agent.Config) { c.ClientIPHeader = "X-Own" })
	newTestService(t, p.Etcd, func(c *agent.Config) {
		c.ClientIPHeader, c.Mode, c.TrustedProxies, c.HealthPaths = "X-Own", "shadow", []string{"10.0.0.1", "10.0.0.2"}, []string{}
		c.JWT = agent.JWT{JWKSURL: strings.Replace(p.URL, "//", "//user:secret@", 1) + "/keys?token=secret", Issuer: "own", Audience: "shop"}
	})
	p.waitUntilApplied(revision, 2)
	var settings []string
	for _, s := range get[apitypes.ServiceDetail](p.client, "/services/shop").Settings.Agents {
		settings = append(settings, fmt.Sprintf("%s=%s %s on %d", s.Source, s.Value, s.Effect, s.Agents))
	}
	assert.DeepEqual(t, settings, []string{
		"Config.ClientIPHeader=X-Own replaced on 2",
		"Config.HealthPaths=none applied on 1",
		"Config.JWT.JWKSURL=" + p.URL + "/keys applied on 1",
		"Config.JWT.Audience=shop applied on 1",
		"Config.JWT.Issuer=own replaced on 1",
		"Config.Mode=shadow applied on 1",
		"Config.TrustedProxies=10.0.0.1, 10.0.0.2 added on 1",
	})
}

func TestAGlobalRuleWithoutAStoreIsReportedAsDegraded(t *testing.T) {
	p := startEmbedded(t)
	newTestService(t, p.Etcd)
	p.waitUntilApplied(p.save(document("local"), "rate: 10", 0).Revision, 1)
	assert.Equal(t, "agents listed without a global rule", get[apitypes.GlobalStoreList](p.client, "/services/shop/global-stores").Total, 0)
	p.waitUntilApplied(p.save(document("api"), "{rate: 10, scope: global}", 0).Revision, 1)
	store := get[apitypes.GlobalStoreList](p.client, "/services/shop/global-stores").Items[0]
	assert.Equal(t, "the store", fmt.Sprintf("%s %d %t", store.Kind, store.Rules, store.Degraded), "none 1 true")
	assertContains(t, "the cause", store.Why, "set Config.Redis or Config.GossipListen")
}

func TestANewAgentTakesTheBaselineOfItsOverloadedFleet(t *testing.T) {
	p := startEmbedded(t)
	overloaded := report.Report{Service: "shop", Agent: "overloaded", Bottlenecks: []report.Bottleneck{
		{Route: "GET /search", RouteLimit: report.RouteLimit{State: "limiting", Limit: 1, BaselineMS: 80}},
	}}
	p.report(overloaded)
	service := newTestService(t, p.Etcd)
	// The agent reads the real clock, so the fleet's queue is a real delay. An agent takes a baseline
	// from a quarter of its own latency, so a loaded machine may lengthen each request by 200 ms.
	handler := service.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(120 * time.Millisecond) }))
	assert.WaitUntil(t, "both agents limit the route, with one baseline", func() bool {
		p.report(overloaded)
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/search", nil))
		routes := get[apitypes.BottleneckList](p.client, "/services/shop/bottlenecks").Items
		return len(routes) == 1 && routes[0].Agents == 2 && routes[0].BaselineMS < 90
	})
}

func TestCallGraphUsesOnlyReadableServices(t *testing.T) {
	p := startEmbedded(t)
	for callee, caller := range map[string]string{"shop": "edge", "stock": "shop", "ledger": "stock"} {
		p.report(report.Report{
			Service: callee, Agent: "a", Seconds: 1, Callers: []report.Caller{{Service: caller, Requests: 9}},
			Decisions:   []report.Count{{Outcome: "shed", Reason: "overload", N: 9}},
			Bottlenecks: []report.Bottleneck{{Route: "GET /"}}, Memory: report.Memory{LimitBytes: 1},
		})
	}
	listNodes := func(c client) (names []string) {
		for _, n := range get[apitypes.CallGraph](c, "/call-graph").Nodes {
			names = append(names, n.Name)
		}
		return names
	}
	viewer := p.newToken("viewer", apitypes.Viewer, "shop")
	assert.Equal(t, "the admin sees the ledger", slices.Contains(listNodes(p.client), "ledger"), true)
	assert.DeepEqual(t, listNodes(viewer), []string{"edge", "shop"})
	viewer.assertError("GET /call-graph?service=stock", nil, http.StatusForbidden, "limited to shop")
	assert.Equal(t, "bottlenecks", len(get[apitypes.BottleneckList](viewer, "/services/shop/bottlenecks").Items), 1)
	assert.Equal(t, "agents with memory", get[apitypes.MemoryList](viewer, "/services/shop/memory").Total, 1)
}

func TestAServiceSummaryMarksTheOriginOfShedding(t *testing.T) {
	p := startEmbedded(t)
	assert.WaitUntil(t, "only the callee, which sheds nothing, is an origin", func() bool {
		p.report(report.Report{Service: "shop", Agent: "a", Decisions: []report.Count{{Outcome: "shed", Reason: "overload", N: 9}}})
		p.report(report.Report{Service: "stock", Agent: "a", Callers: []report.Caller{{Service: "shop", Requests: 9}}, Bottlenecks: []report.Bottleneck{{Route: "GET /"}}})
		services := get[apitypes.ServicePage](p.client, "/services").Items
		return !services[0].IsSheddingOrigin && services[1].IsSheddingOrigin
	})
}
