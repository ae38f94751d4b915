package controlplane_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

type stream struct {
	t     *testing.T
	lines *bufio.Scanner
}

func (c client) stream() stream {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	c.t.Cleanup(cancel)
	response, err := c.httpClient.Do(c.request("GET /events", nil).WithContext(ctx))
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { response.Body.Close() })
	return stream{c.t, bufio.NewScanner(response.Body)}
}

// waitForEvent reads the stream until an event called name satisfies expected.
func waitForEvent[T any](s stream, name string, expected func(T) bool) T {
	s.t.Helper()
	described, _ := loadOpenAPI()
	schema := described.Components.Schemas[map[string]string{"live": "LiveEvent", "change": "ChangeEvent"}[name]].Value
	for s.lines.Scan() {
		if s.lines.Text() != "event:"+name || !s.lines.Scan() {
			continue
		}
		var event T
		var plain any
		data := []byte(strings.TrimPrefix(s.lines.Text(), "data:"))
		if json.Unmarshal(data, &event) != nil || json.Unmarshal(data, &plain) != nil || schema.VisitJSON(plain) != nil {
			s.t.Fatalf("the event is not as described: %s", data)
		}
		if expected(event) {
			return event
		}
	}
	s.t.Fatalf("the stream ended before the %s event: %v", name, s.lines.Err())
	panic("unreachable")
}

func TestEventStreamIsFilteredByTokenScope(t *testing.T) {
	p := startEmbedded(t)
	limited := p.newToken("shop only", apitypes.Viewer, "shop")
	events := limited.stream()
	p.put(etcdkeys.DocumentKey("bank", "secret"), "rate: 1")
	revision := p.put(etcdkeys.DocumentKey("shop", "api"), perUser)
	change := waitForEvent(events, "change", func(apitypes.ChangeEvent) bool { return true })
	assert.Equal(t, "the change", fmt.Sprint(change.Entries), fmt.Sprint([]apitypes.ChangedEntry{{Ref: apitypes.Ref{Service: "shop", Kind: apitypes.Document, Name: "api"}, Revision: revision}}))

	p.report(report.Report{Service: "bank", Agent: "teller"})
	p.report(report.Report{Agent: "a", Decisions: []report.Count{{Outcome: "refused", Reason: "quota", N: 7}}})
	live := waitForEvent(events, "live", func(e apitypes.LiveEvent) bool { return len(e.Services) > 0 && e.Services[0].Traffic.Refused == 7 })
	assert.Equal(t, "services in the stream", len(live.Services), 1)
	p.summarizeHistory("", 2)
	for _, path := range []string{"/services", "/agents", "/history", "/services/_all/rollout?revision=999"} {
		if _, responseBody := limited.do("GET "+path, nil); strings.Contains(string(responseBody), "bank") || !strings.Contains(string(responseBody), "shop") {
			t.Errorf("%s: %s", path, responseBody)
		}
	}
	limited = p.newToken("shop's editor", apitypes.Editor, "shop")
	limited.assertError("PUT /services/_all/mode", apitypes.SetMode{Mode: apitypes.Off}, 403, "limited to shop")

	call[any](p.client, "DELETE /tokens?name=shop+only", nil)
	for events.lines.Scan() {
	}
	assert.Equal(t, "how the revoked token's stream ended", events.lines.Err(), nil)
}

func TestClosingEndsStreams(t *testing.T) {
	p := startEmbedded(t)
	events := p.stream()
	p.Close()
	for events.lines.Scan() {
	}
	assert.Equal(t, "how the stream ended", events.lines.Err(), nil)
}

func TestMetricsComeFromReports(t *testing.T) {
	p := startEmbedded(t)
	revision := p.save(document("api"), perUser, 0).Revision
	refused := []report.Count{{Outcome: "allowed", N: 30}, {Outcome: "refused", Reason: "quota", N: 10}}
	report := report.Report{
		Agent: "a", Host: "web-1", Revision: revision, Decisions: refused,
		Rules:       []report.RuleReport{{Rule: "api", Decisions: refused, Breaker: "open", MostRefused: []report.KeyCount{{Key: "user:ann", N: 10, Used: 1}}}},
		Controllers: []report.Controller{{Why: "CPU is high.", Limit: 8, InFlight: 8, Targets: report.Signals{CPU: 0.8}}},
	}
	assert.Equal(t, "live agents", p.report(report).Agents, 1)
	report.Agent = "b"
	assert.Equal(t, "live agents", p.report(report).Agents, 2)

	service := get[apitypes.ServiceDetail](p.client, "/services/shop")
	assert.Equal(t, "traffic", service.Traffic, apitypes.Traffic{Allowed: 60, Refused: 20})
	assert.Equal(t, "the rest", fmt.Sprint(service.Why, service.OpenBreakers, service.Controllers[0].Limit), "CPU is high. That is on the most loaded of 2 agents.[api] 16")
	first := get[apitypes.AgentPage](p.client, "/agents?limit=1")
	assert.Equal(t, "the second page of agents", get[apitypes.AgentPage](p.client, "/agents?cursor="+first.Next).Items[0].ID, "b")

	assert.WaitUntil(t, "the metrics settle", func() bool {
		metrics := get[apitypes.RuleMetricsPage](p.client, "/services/shop/figures?window=60").Items
		return len(metrics) == 1 && metrics[0].Totals.Refused > 19.99 && metrics[0].MostRefused[0].N == 20
	})
	p.summarizeHistory("", 1)
	series := get[apitypes.Series](p.client, "/services/shop/series?window=60")
	assert.Equal(t, "the series", fmt.Sprint(len(series.Times), len(series.Decisions), len(series.Breakers), series.Targets.CPU), "60 2 1 0.8")
	assert.Equal(t, "the change mark", series.Changes[0].Revision, revision)
}
