package controlplane_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/controlplane"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

// sample is a request that succeeds for any authorized caller.
type sample struct {
	route string
	body  any
}

// sampleRequests returns a factory for each operation, which creates its prerequisites as the admin.
func sampleRequests(p testControlPlane) map[string]func() sample {
	n := 0
	fresh := func() string { n++; return fmt.Sprint("user:", n) }
	plain := func(route string, body any) func() sample { return func() sample { return sample{route, body} } }
	const shop = "/services/shop"
	deletion := func(path string, entry apitypes.Entry) sample {
		return sample{fmt.Sprintf("DELETE %s&revision=%d", path, entry.Revision), nil}
	}
	settings := func() int64 { return get[apitypes.Entry](p.client, shop+"/settings").Revision }
	p.save(document("api"), perUser, 0)
	p.save(override("api", "user:ann"), "rate: 9", 0)
	_, changes := p.summarizeHistory("kind=document", 1)
	p.save(document("monthly"), "{key: '{ip}', rate: 1, period: month, scope: local}", 0)
	return map[string]func() sample{
		"login":       plain("POST /session", apitypes.Login{Token: adminToken}),
		"getSession":  plain("GET /session", nil),
		"logout":      plain("DELETE /session", nil),
		"beginSSO":    plain("POST /sso", apitypes.SSOStart{RedirectURL: p.URL + "/"}),
		"listTokens":  plain("GET /tokens", nil),
		"createToken": func() sample { return sample{"POST /tokens", apitypes.Identity{Name: fresh(), Role: apitypes.Viewer}} },
		"revokeToken": func() sample {
			name := fresh()
			p.newToken(name, apitypes.Viewer)
			return sample{"DELETE /tokens?name=" + name, nil}
		},
		"listDocuments":  plain("GET "+shop+"/documents", nil),
		"getDocument":    plain("GET "+document("api"), nil),
		"saveDocument":   func() sample { return sample{"PUT " + document(fresh()), apitypes.Save{Text: "rate: 1"}} },
		"deleteDocument": func() sample { path := document(fresh()); return deletion(path, p.save(path, "rate: 1", 0)) },
		"changeDocuments": func() sample {
			return sample{"POST " + shop + "/documents", apitypes.Batch{Items: []apitypes.BatchItem{{Name: fresh(), Text: "rate: 1"}}}}
		},
		"getAppliedFiles":    plain("GET "+shop+"/applied", nil),
		"updateAppliedFiles": plain("POST "+shop+"/applied", apitypes.AppliedFiles{Digests: map[string]string{"mode": "off"}}),
		"listOverrides":      plain("GET "+shop+"/overrides", nil),
		"changeOverrides": func() sample {
			return sample{"POST " + shop + "/overrides", apitypes.Batch{Items: []apitypes.BatchItem{{Name: "api", Key: fresh(), Text: "rate: 1"}}}}
		},
		"getOverride":      plain("GET "+override("api", "user:ann"), nil),
		"saveOverride":     func() sample { return sample{"PUT " + override("api", fresh()), apitypes.Save{Text: "rate: 1"}} },
		"addOverrideLayer": plain("POST "+override("api", "user:bo"), apitypes.AddLayer{Fields: map[string]any{"rate": 1}, For: "1h"}),
		"deleteOverride":   func() sample { path := override("api", fresh()); return deletion(path, p.save(path, "rate: 1", 0)) },
		"getSettings":      plain("GET "+shop+"/settings", nil),
		"saveSettings": func() sample {
			return sample{"PUT " + shop + "/settings", apitypes.Save{Text: "{}", Revision: settings()}}
		},
		"deleteSettings":   func() sample { return deletion(shop+"/settings?why=x", p.save(shop+"/settings", "{}", settings())) },
		"setMode":          plain("PUT "+shop+"/mode", apitypes.SetMode{Mode: apitypes.Shadow}),
		"resetKey":         plain("POST "+shop+"/reset", apitypes.Reset{Name: "api", Key: "user:ann"}),
		"addGrant":         plain("POST "+shop+"/grant", apitypes.Grant{Name: "api", Key: "user:ann", Amount: "5"}),
		"getKeyStatus":     plain("GET "+shop+"/key-status?name=api&key=user:ann", nil),
		"listKeyOverrides": plain("GET "+shop+"/key-overrides?key=user:ann", nil),
		"receiveLogouts":   plain("POST /logouts", apitypes.Logouts{Sessions: []string{"unknown"}}),
		"getUsage":         plain("GET "+shop+"/usage?key=user:ann", nil),
		"listHeaviestKeys": plain("GET "+shop+"/heaviest-keys?name=monthly", nil),
		"answer":           plain("POST /answers", report.Answer{ID: "late", Agent: "a"}),
		"validate":         plain("POST "+shop+"/validate", apitypes.Draft{Kind: apitypes.Document, Name: "new", Text: "rat: 1"}),
		"explain":          plain("POST "+shop+"/explain", apitypes.ExplainRequest{URL: "/", Headers: map[string]string{"x-user": "ann"}}),
		"listHistory":      plain("GET /history?service=shop", nil),
		"getChange":        plain("GET /history/"+changes[0].ID, nil),
		"rollback": func() sample {
			return sample{"POST /rollback", apitypes.Rollback{ID: changes[0].ID, Revision: get[apitypes.Entry](p.client, document("api")).Revision}}
		},
		"report":         plain("POST /reports", report.Report{Format: report.ReportFormat, Service: "shop", Agent: "a"}),
		"listServices":   plain("GET /services", nil),
		"getService":     plain("GET "+shop, nil),
		"getRollout":     plain("GET "+shop+"/rollout", nil),
		"getSeries":      plain("GET "+shop+"/series?window=10", nil),
		"getRuleFigures": plain("GET "+shop+"/figures", nil),

		"listBottlenecks":  plain("GET "+shop+"/bottlenecks", nil),
		"listMemory":       plain("GET "+shop+"/memory", nil),
		"listGlobalStores": plain("GET "+shop+"/global-stores", nil),
		"getCallGraph":     plain("GET /call-graph?service=shop", nil),

		"listAgents":    plain("GET /agents?service=shop", nil),
		"streamEvents":  plain("GET /events", nil),
		"getRuleSchema": plain("GET /rule-schema", nil),
		"getOpenAPI":    plain("GET /openapi.yaml", nil),
	}
}

func TestEveryRouteWithEveryRole(t *testing.T) {
	t.Parallel()
	p := start(t, controlplane.Config{OIDC: newSSOConfig(startProvider(t))})
	described, _ := loadOpenAPI()
	if err := described.Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	const ok, unknown, forbidden = 0, http.StatusUnauthorized, http.StatusForbidden
	callers := []struct {
		name string
		client
		// expectedStatuses holds the status for each role.
		expectedStatuses [6]int
	}{
		{"no login", p.anonymous(), [...]int{ok, unknown, unknown, unknown, unknown, unknown}},
		{"an agent", p.as(p.getDiscovery().Token), [...]int{ok, ok, unknown, unknown, unknown, unknown}},
		{"a joined agent", p.newToken("j", apitypes.AgentRole, "shop"), [...]int{ok, ok, forbidden, forbidden, forbidden, forbidden}},
		{"a viewer", p.newToken("v", apitypes.Viewer), [...]int{ok, unknown, ok, forbidden, forbidden, forbidden}},
		{"support", p.newToken("h", apitypes.Support), [...]int{ok, unknown, ok, ok, forbidden, forbidden}},
		{"an editor", p.newToken("e", apitypes.Editor), [...]int{ok, unknown, ok, ok, ok, forbidden}},
		{"shop's editor", p.newToken("s", apitypes.Editor, "shop"), [...]int{ok, unknown, ok, ok, ok, forbidden}},
		{"bank's editor", p.newToken("b", apitypes.Editor, "bank"), [...]int{ok, unknown, ok, ok, ok, forbidden}},
		{"an admin", p.newToken("a", apitypes.Admin), [...]int{ok, unknown, ok, ok, ok, ok}},
	}
	roles := []any{"none", "agent", "viewer", "support", "editor", "admin"}
	all := sampleRequests(p)
	for _, path := range described.Paths.Map() {
		for _, operation := range path.Operations() {
			id := operation.OperationID
			if all[id] == nil {
				t.Fatalf("operation %s has no sample", id)
			}
			for _, caller := range callers {
				s, expected := all[id](), caller.expectedStatuses[slices.Index(roles, operation.Extensions["x-role"])]
				aboutShop := strings.Contains(s.route, "shop") || id == "getChange" || id == "rollback"
				// The sample rolls back a document.
				if caller.name == "bank's editor" && aboutShop || caller.name == "support" && id == "rollback" || caller.name == "a joined agent" && id == "getSession" {
					expected = forbidden
				}
				if caller.name == "an agent" && id == "getSession" {
					expected = unknown
				}
				response, responseBody := caller.do(s.route, s.body)
				if got := response.StatusCode; got != expected && (expected != ok || got >= 300) {
					t.Errorf("%s by %s: got %d %s, expected %d", s.route, caller.name, got, responseBody, expected)
				}
			}
		}
	}
}

func TestMalformedBodiesOnEveryRoute(t *testing.T) {
	p := startEmbedded(t)
	agent, huge := p.as(p.getDiscovery().Token), `{"why": "`+strings.Repeat("x", apitypes.MaxBody)+`"}`
	for id, sampleOf := range sampleRequests(p) {
		s, c := sampleOf(), p.client
		if s.body == nil {
			continue
		}
		if id == "report" || id == "answer" || id == "receiveLogouts" {
			c = agent
		} else {
			c.assertError(s.route, `{"txet": 1}`, 400, `unknown field "txet"`)
		}
		for body, substring := range map[string]string{"": "JSON object", "null": "JSON object", "[]": "JSON object", `{"why":`: "cannot be read", "{} {}": "data after", "{\"why\": \"\xff\"}": "UTF-8"} {
			c.assertError(s.route, body, 400, substring)
		}
		// A request with Expect: 100-continue is rejected before its body is sent.
		c.with("Expect", "100-continue").assertError(s.route, huge, 413, "4 MiB")
	}

	withoutLength := p.request("PUT "+document("big"), nil)
	withoutLength.Body, withoutLength.ContentLength = io.NopCloser(strings.NewReader(huge)), -1
	response, err := p.httpClient.Do(withoutLength)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	assert.Equal(t, "a body of no stated length", response.StatusCode, 413)
}

func TestBadRequestsNameTheCause(t *testing.T) {
	p := startEmbedded(t)
	p.save(document("api"), perUser, 0)
	p.save(document("whole"), "rate: 1", 0)
	ann := p.save(override("api", "user:ann"), "rate: 1", 0)
	const shop = "/services/shop"
	layer := "POST " + override("api", "user:ann")
	item := `{"name": "api", "key": "user:k", "text": "rate: 1"}`
	large := func(user string) string {
		return fmt.Sprintf(`{"name": "api", "key": "user:%s", "text": "rate: 1 #%s"}`, user, strings.Repeat("#", 900<<10))
	}
	for _, c := range []struct {
		route, body string
		status      int
		substring   string
	}{
		{"GET /nothing", "", 404, "no such path"},
		{"PATCH /tokens", "", 405, "GET"},
		{"GET /services/a%20b", "", 400, "service name"},
		{"GET /services/a%2Fb/documents", "", 400, "service name"},
		{"GET /services?limit=0", "", 400, "limit must be a whole number from 1 to 1000"},
		{"GET /agents?limit=1001", "", 400, "limit"},
		{"GET /history?limit=99999999999999999999", "", 400, "limit"},
		{"GET /history?kind=rule", "", 400, "kind"},
		{"GET /history?cursor=*", "", 400, "cursor"},
		{"GET /history/nothing", "", 404, "no change"},
		{"GET " + shop + "/document", "", 400, "needs name"},
		{"GET " + shop + "/document?name=%zz", "", 400, "percent-encode"},
		{"GET " + document("missing"), "", 404, "does not exist"},
		{"GET " + shop + "/override?name=api", "", 400, "needs key"},
		{"GET " + shop + "/overrides?prefix=u", "", 400, "prefix needs name"},
		{"GET " + shop + "/overrides?invalid=maybe", "", 400, "true or false"},
		{"GET " + shop + "/series?window=86401", "", 400, "window"},
		{"GET " + shop + "/figures?window=1.5", "", 400, "window"},
		{"GET " + shop + "/rollout?wait=61", "", 400, "wait"},
		{"GET " + shop + "/rollout?revision=-1", "", 400, "revision"},
		{"DELETE " + document("api"), "", 400, "needs revision"},
		{fmt.Sprintf("DELETE %s&revision=%d&layer=1", override("api", "user:ann"), ann.Revision), "", 400, "layer must be from 0 to 0"},
		{"PUT " + document("a/b"), `{"text": "rate: 1"}`, 400, "slash"},
		{"PUT " + document("a\nb"), `{"text": "rate: 1"}`, 400, "printable"},
		{"PUT " + document(strings.Repeat("n", 257)), `{"text": "rate: 1"}`, 400, "256 bytes"},
		{"PUT " + document("x"), `{"text": 1}`, 400, "text in the body must be a string"},
		{"PUT " + document("x"), `{"text": "rate: 1", "revision": -1}`, 400, "revision"},
		{"PUT " + document("x"), `{"text": "rate: 1", "revision": 1e30}`, 400, "revision"},
		{"PUT " + document("x"), `{"text": "rate: 1", "why": "` + strings.Repeat("é", 1001) + `"}`, 400, "why"},
		{"PUT " + document("x"), `{"text": "` + strings.Repeat("#", 1<<20+1) + `"}`, 422, "1 MiB"},
		{"POST " + shop + "/overrides", `{"items": [` + large("a") + "," + large("b") + "," + large("c") + `]}`, 413, "split it"},
		{"PUT " + document("x"), `{"text": "name: api\nrate: 1"}`, 422, `already has a rule named "api"`},
		{"PUT " + document("x"), `{}`, 422, "empty"},
		{"PUT " + override("nothing", "k"), `{"text": "rate: 1"}`, 422, "no rule named"},
		{"PUT " + override("whole", "k"), `{"text": "rate: 1"}`, 422, "has no key"},
		{"PUT " + override("api", "ann"), `{"text": "rate: 1"}`, 422, "no request has this key"},
		{"PUT " + shop + "/settings", `{"text": "mode: of"}`, 422, "off"},
		{"PUT " + shop + "/mode", `{"mode": "on"}`, 400, "mode"},
		{layer, `{"fields": {"rate": 1}, "for": "-1h"}`, 400, "for must be"},
		{layer, `{"fields": {"rate": 1}, "expires": "2001-01-01T00:00:00Z"}`, 400, "future"},
		{layer, `{"fields": {"rate": 1}, "expires": "soon"}`, 400, "soon"},
		{layer, `{"fields": {"rate": [1]}}`, 400, "rate in fields"},
		{layer, `{"fields": {"rate": 1e99}}`, 422, "rate"},
		{layer, `{"fields": {"rat": 1}}`, 422, "did you mean"},
		{layer, `{"fields": {}}`, 422, "changes nothing"},
		{"POST " + shop + "/overrides", `{"items": []}`, 400, "1 to 100"},
		{"POST " + shop + "/overrides", `{"items": [` + strings.Repeat(item+",", 100) + item + `]}`, 400, "1 to 100"},
		{"POST " + shop + "/overrides", `{"items": [` + item + "," + item + `]}`, 400, "twice"},
		{"POST " + shop + "/overrides", `{"items": [{"name": "api", "key": "user:k", "delete": true}]}`, 400, "revision"},
		{"POST " + shop + "/reset", `{"name": "nothing", "key": "k"}`, 404, "no rule named"},
		{"POST " + shop + "/reset", `{"name": "api"}`, 400, "key"},
		{"POST " + shop + "/validate", `{"kind": "rule"}`, 400, "kind"},
		{"POST " + shop + "/explain", `{"url": "api"}`, 400, "url"},
		{"POST " + shop + "/explain", `{"url": "/", "ip": "here"}`, 400, "ip"},
		{"POST " + shop + "/explain", `{"url": "/", "at": "9999-01-01T00:00:00Z"}`, 400, "at must be"},
		{"POST " + shop + "/explain", `{"url": "/", "draft": {"kind": "document", "name": "d", "text": "rat: 1"}}`, 422, "line 1"},
		{"POST /rollback", `{}`, 400, "id"},
		{"POST /session", `{}`, 400, "token or code"},
		{"POST /tokens", `{"name": "", "role": "viewer"}`, 400, "name"},
		{"POST /tokens", `{"name": "Admin", "role": "viewer"}`, 400, "admin token"},
		{"POST /tokens", `{"name": "n", "role": "root"}`, 400, "role"},
		{"POST /tokens", `{"name": "n", "role": "admin", "services": ["shop"]}`, 400, "cannot be limited"},
		{"POST /tokens", `{"name": "n", "role": "viewer", "services": ["a/b"]}`, 400, "service name"},
		{"DELETE /tokens?name=nobody", "", 404, "no token"},
	} {
		p.assertError(c.route, c.body, c.status, c.substring)
	}
	agent := p.as(p.getDiscovery().Token)
	agent.assertError("POST /reports", `{"format": 2, "service": "shop", "agent": "a"}`, 400, "format 2")
	agent.assertError("POST /reports", `{"format": 1, "service": "shop"}`, 400, "agent")
	agent.assertError("POST /reports", `{"format": 1, "service": "shop", "agent": "a", "seconds": -1}`, 400, "seconds")

	summary, _ := p.summarizeHistory("", 3)
	assert.Equal(t, "what the requests changed", summary, "create api admin; create whole admin; create api user:ann admin")
}
