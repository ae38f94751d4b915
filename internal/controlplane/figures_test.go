package controlplane_test

import (
	"fmt"
	"math"
	"net/http"
	"net/url"
	"testing"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

func TestShedRequestsAreCountedByRuleRouteAndPriority(t *testing.T) {
	p := startEmbedded(t)
	service := newTestService(t, p.Etcd)
	p.save(document("capacity"), "adaptive: {min: 1, max: 1}", 0)
	p.waitUntilApplied(p.save(document("reports"), "{match: {path: /reports/**}, priority: low}", 0).Revision, 1)

	// The first request holds the only slot while it sends the others.
	const shedCount = 5
	request := apitypes.ExplainRequest{URL: "/reports/daily", IP: "192.0.2.1"}
	isFirst := true
	service.handler = service.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if isFirst {
			isFirst = false
			for range shedCount {
				assert.Equal(t, "the status", service.send(request).Code, http.StatusServiceUnavailable)
			}
		}
	}))
	service.send(request)

	assert.WaitUntil(t, "the rule metrics count every shed request", func() bool {
		page := get[apitypes.RuleMetricsPage](p.client, "/services/shop/figures?rule=reports")
		return len(page.Items) == 1 && math.Round(page.Items[0].Totals.Shed) == shedCount &&
			len(page.ShedRoutes) == 1 && page.ShedRoutes[0].Key == "GET /reports/daily" &&
			len(page.ShedPriorities) == 1 && page.ShedPriorities[0].Key == "low"
	})
}

func TestVersionFiguresExcludeEarlierVersions(t *testing.T) {
	p := startEmbedded(t)
	service := newTestService(t, p.Etcd)
	revision := p.save(document("api"), "{mode: shadow, rate: 1000}", 0).Revision
	p.waitUntilApplied(revision, 1)
	service.countAllowed("ann")
	revision = p.save(document("api"), twoPerHourRule+"mode: shadow", revision).Revision
	p.waitUntilApplied(revision, 1)
	service.countAllowed("ann")
	assert.WaitUntil(t, "the version would have refused 8 of 10 requests", func() bool {
		items := get[apitypes.RuleMetricsPage](p.client, "/services/shop/figures").Items
		return len(items) == 1 && items[0].Version.Revision == revision && items[0].Version.Totals == apitypes.Traffic{Allowed: 10, Shadow: 8}
	})
}

func TestOverrideSearchFindsDisplayedTextAndCountsMatches(t *testing.T) {
	p := startEmbedded(t)
	p.save(document("api"), perUser, 0)
	for key, text := range map[string]string{
		"user:a": "{rate: 50, note: 'Bob''s: plan'}", "user:b": "rate: 0", "user:c": "rate: 0.0",
		"user:d": "{rate: 0, expires: 2020-01-01T00:00:00Z}", "user:e": "rat: 1",
	} {
		p.put(etcdkeys.DocumentKey("shop", "api")+"/"+key, text)
	}
	for search, expected := range map[string][]string{
		"bob's": {"user:a"}, "rate 50": {"user:a"}, "Blocked": {"user:b", "user:c"}, "expired": {"user:d"}, "invalid": {"user:e"},
	} {
		cursor := ""
		for _, key := range expected {
			query := url.Values{"q": {search}, "count": {"true"}, "limit": {"1"}}
			if cursor != "" {
				query.Set("cursor", cursor)
			}
			page := get[apitypes.EntryPage](p.client, "/services/shop/overrides?"+query.Encode())
			assert.Equal(t, search, fmt.Sprint(page.Items[0].Key, *page.Matches, page.Total), fmt.Sprint(key, len(expected), 5))
			cursor = page.Next
		}
		assert.Equal(t, search+": the last cursor", cursor, "")
	}
}
