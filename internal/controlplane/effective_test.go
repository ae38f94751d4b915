package controlplane_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/spillway-go/spillway/internal/engine"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/adapter"
	"github.com/spillway-go/spillway/pkg/agent"
)

// These tests compare what the API claims with the responses of a real agent.

// send serves the request that x describes.
func (s testService) send(x apitypes.ExplainRequest) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest("GET", x.URL, nil), httptest.NewRecorder()
	request.RemoteAddr = x.IP + ":1"
	for name, value := range x.Headers {
		request.Header.Set(name, value)
	}
	s.handler.ServeHTTP(response, request)
	return response
}

// assertExplained explains x, then serves it, and expects the same outcome of both.
func (c client) assertExplained(s testService, x apitypes.ExplainRequest, expected string) engine.Explanation {
	c.t.Helper()
	x.AskAgents = true
	explanation := call[engine.Explanation](c, "POST /services/shop/explain", x)
	outcomes := map[int]string{http.StatusOK: "allowed", http.StatusTooManyRequests: "refused", http.StatusServiceUnavailable: "shed"}
	assert.Equal(c.t, fmt.Sprintf("the explained outcome (%s %s)", explanation.Summary, explanation.Notes), explanation.Effective, expected)
	assert.Equal(c.t, "the served outcome", outcomes[s.send(x).Code], expected)
	return explanation
}

func (c client) getKeyStatus(rule, key string) apitypes.KeyStatus {
	c.t.Helper()
	return get[apitypes.KeyStatus](c, "/services/shop/key-status?"+url.Values{"name": {rule}, "key": {key}}.Encode())
}

// addLayer returns when the only agent has the layer. lifetime is empty for a permanent one.
func (c client) addLayer(key, lifetime string, fields map[string]any) apitypes.Entry {
	c.t.Helper()
	entry := call[apitypes.Entry](c, "POST "+override("api", key), apitypes.AddLayer{Fields: fields, For: lifetime})
	c.waitUntilApplied(entry.Revision, 1)
	return entry
}

func newUserRequest(user string) apitypes.ExplainRequest {
	return apitypes.ExplainRequest{URL: "/", IP: "192.0.2.1", Headers: map[string]string{"X-User": user}}
}

func TestAgentModeSupersedesSettings(t *testing.T) {
	p := startEmbedded(t)
	shadowed := newTestService(t, p.Etcd, func(c *agent.Config) { c.Mode = "shadow" })
	p.save(document("circuit"), "{match: {path: /open}, breaker: {force: open}}", 0)
	revision := p.save(document("api"), "key: user:{headers.x-user}\nrate: 0", 0).Revision
	p.waitUntilApplied(revision, 1)

	detail := get[apitypes.ServiceDetail](p.client, "/services/shop")
	assert.Equal(t, "modes and breakers in shadow", fmt.Sprint(detail.Mode, " ", detail.EffectiveMode, detail.ShadowBreakers), "enforce shadow[circuit]")
	assertContains(t, "the service", detail.ModeWarning, "shadow on 1 of 1 agent, set by --mode")
	assertContains(t, "the rollout", get[apitypes.Rollout](p.client, "/services/shop/rollout").ModeWarning, "shadow on 1 of 1 agent")
	assert.Equal(t, "the key", p.getKeyStatus("api", "user:ann").State, apitypes.KeyUnenforced)
	assertContains(t, "the usage", get[apitypes.UsagePage](p.client, "/services/shop/usage?key=user:ann").Items[0].Note, "not enforced, because the service's mode is shadow")
	p.assertExplained(shadowed, newUserRequest("ann"), "allowed")

	enforcing := newTestService(t, p.Etcd)
	p.waitUntilApplied(revision, 2)
	detail = get[apitypes.ServiceDetail](p.client, "/services/shop")
	assert.Equal(t, "a mixed fleet", fmt.Sprint(detail.EffectiveMode, detail.OpenBreakers, detail.ShadowBreakers), "enforce[circuit] []")
	assertContains(t, "the summary", p.assertExplained(enforcing, newUserRequest("ann"), "refused").Summary, "shadow on 1 of 2 agents")
}

func TestExplainUsesAgentConfiguration(t *testing.T) {
	p := startEmbedded(t)
	secret := []byte("a secret of at least thirty-two bytes")
	service := newTestService(t, p.Etcd, func(c *agent.Config) {
		c.JWT.HMACSecret, c.TrustedProxies, c.HealthPaths = secret, []string{"10.0.0.0/8"}, []string{"/ping"}
	})
	p.save(document("address"), "{key: '{ip}', rate: 1000, overrides: [{key: 198.51.100.9, rate: 0}]}", 0)
	// The ID is not exact as a float64.
	p.waitUntilApplied(p.save(document("token"), "{key: 'id:{jwt.id}', rate: 1000, overrides: [{key: 'id:9007199254740993', rate: 0}]}", 0).Revision, 1)
	newBearerHeader := func(key []byte) map[string]string {
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"id": int64(9007199254740993)}).SignedString(key)
		if err != nil {
			t.Fatal(err)
		}
		return map[string]string{"Authorization": "Bearer " + token}
	}
	forwarded := map[string]string{"X-Forwarded-For": "198.51.100.9"}
	for _, c := range []struct {
		name, path, ip  string
		headers         map[string]string
		expectedOutcome string
		expectedNote    string
	}{
		{"a valid token", "/", "192.0.2.1", newBearerHeader(secret), "refused", "[]"},
		{"a token with another key", "/", "192.0.2.1", newBearerHeader([]byte("other")), "allowed", "did not verify"},
		{"a trusted proxy", "/", "10.1.2.3", forwarded, "refused", "address is 198.51.100.9"},
		{"an untrusted proxy", "/", "192.0.2.1", forwarded, "allowed", "[]"},
		{"a custom health path", "/ping", "198.51.100.9", nil, "allowed", "[]"},
		{"a replaced health path", "/healthz", "198.51.100.9", nil, "refused", "[]"},
	} {
		explanation := p.assertExplained(service, apitypes.ExplainRequest{URL: c.path, IP: c.ip, Headers: c.headers}, c.expectedOutcome)
		assert.Equal(t, c.name, explanation.Outcome, c.expectedOutcome)
		assertContains(t, c.name, fmt.Sprint(explanation.Notes), c.expectedNote)
	}
}

func TestExplainUsesCountersAndBreakers(t *testing.T) {
	p := startEmbedded(t)
	service := newTestService(t, p.Etcd)
	service.handler = service.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/fail" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	const rule = "{match: {path: /}, key: 'user:{headers.x-user}', rate: 1, period: 12h}"
	p.save(document("circuit"), "{match: {path: /fail}, breaker: {min_requests: 5, window: 1h, open_for: 1h}}", 0)
	p.waitUntilApplied(p.save(document("api"), rule, 0).Revision, 1)

	request := newUserRequest("ann")
	p.assertExplained(service, request, "allowed")
	request.Draft = &apitypes.Draft{Kind: apitypes.Document, Name: "api", Text: rule}
	assertContains(t, "a spent key", p.assertExplained(service, request, "refused").Summary, `Now refused by "api" on 1 of 1 agent`)
	request.Draft.Text, request.AskAgents = "rate: 5", true
	assert.Equal(t, "a changed draft", call[engine.Explanation](p.client, "POST /services/shop/explain", request).Effective, "allowed")

	failing := apitypes.ExplainRequest{URL: "/fail", IP: "192.0.2.1"}
	for range 10 {
		service.send(failing)
	}
	p.assertExplained(service, failing, "shed")
	assert.WaitUntil(t, "the breaker's rejections are not reported as overload", func() bool {
		items := get[apitypes.RuleMetricsPage](p.client, "/services/shop/figures?rule=circuit").Items
		return len(items) == 1 && items[0].Totals.Shed > 0 && items[0].Totals.Shed == items[0].Totals.ShedByBreaker
	})
}

func TestKeyStatusMatchesResponses(t *testing.T) {
	p := startEmbedded(t)
	service := newTestService(t, p.Etcd)
	revision := p.save(document("api"), twoPerHourRule, 0).Revision
	assertKey := func(user string, expectedState apitypes.KeyState, expectedSummary string, expectedAllowed int) {
		t.Helper()
		status := p.getKeyStatus("api", "user:"+user)
		assert.Equal(t, user+": the state", status.State, expectedState)
		assertContains(t, user+": the summary", status.Summary, expectedSummary)
		assert.Equal(t, user+": admitted requests", service.countAllowed(user), expectedAllowed)
	}
	replaceRule := func(text string) {
		revision = p.save(document("api"), text, revision).Revision
		p.waitUntilApplied(revision, 1)
	}

	p.addLayer("user:ann", "1h", map[string]any{"exempt": true})
	assertKey("ann", apitypes.KeyExempt, "exempt", 10)
	p.addLayer("user:ann", "", map[string]any{"rate": 0})
	assertKey("ann", apitypes.KeyBlocked, "blocked", 0)

	p.addLayer("user:bo", "", map[string]any{"rate": 7})
	p.addLayer("user:bo", "1h", map[string]any{"concurrency": 3})
	assertKey("bo", apitypes.KeyLimited, "7 per 1h and 3 in progress", 7)

	replaceRule(twoPerHourRule + "escalate: {block_after: 3, for: 1h}")
	assertKey("cy", apitypes.KeyLimited, "2 per 1h", 2)
	p.addLayer("user:cy", "1h", map[string]any{"rate": 6})
	assertKey("cy", apitypes.KeyEscalated, "on 1 of 1 agent", 0)
	p.waitUntilApplied(call[apitypes.Done](p.client, "POST /services/shop/reset", apitypes.Reset{Name: "api", Key: "user:cy"}).Revision, 1)
	assertKey("cy", apitypes.KeyLimited, "6 per 1h", 6)

	replaceRule(twoPerHourRule + "mode: shadow")
	assertKey("ann", apitypes.KeyUnenforced, "the rule's mode is shadow", 10)

	replaceRule("key: user:{headers.x-user}\nconcurrency: 4")
	p.addLayer("user:di", "1h", map[string]any{"rate": 0})
	assertKey("di", apitypes.KeyBlocked, "blocked", 0)
	assertKey("ed", apitypes.KeyLimited, "is 4 in progress", 10)
	assert.Equal(t, "the reason", service.send(newUserRequest("di")).Header().Get(adapter.ReasonHeader), "blocked")
	p.assertExplained(service, newUserRequest("di"), "refused")
}

func TestTemporaryLayerInheritsFieldsOnlyWhileTheyApply(t *testing.T) {
	p := startEmbedded(t)
	p.save(document("api"), perUser, 0)
	p.save(override("api", "user:ann"), "rate: 9000\nexpires: 2190-01-01T00:00:00Z\n---\nrate: 1000\n", 0)
	call[apitypes.Entry](p.client, "POST "+override("api", "user:ann"), `{"fields": {"concurrency": 3}, "expires": "2191-01-01T00:00:00Z"}`)
	for year, expected := range map[int]string{2189: "9000 3", 2190: "1000 3", 2191: "1000 0"} {
		request := fmt.Sprintf(`{"url": "/", "headers": {"X-User": "ann"}, "at": "%d-06-01T00:00:00Z"}`, year)
		quota := call[engine.Explanation](p.client, "POST /services/shop/explain", request).Rules[0].Quota
		assert.Equal(t, fmt.Sprint("the rate and the concurrency in ", year), fmt.Sprint(*quota.Rate, quota.Concurrency), expected)
	}
}

func TestEffectiveSettingsMatchResponses(t *testing.T) {
	p := startEmbedded(t)
	service := newTestService(t, p.Etcd)
	p.save(document("api"), "{key: '{ip}', rate: 1000, overrides: [{key: 198.51.100.9, rate: 0}]}", 0)
	sendThrough := func(proxy string) int {
		return service.send(apitypes.ExplainRequest{URL: "/", IP: proxy, Headers: map[string]string{"X-Forwarded-For": "198.51.100.9"}}).Code
	}
	describe := func() string {
		s := get[apitypes.ServiceDetail](p.client, "/services/shop").Settings
		return fmt.Sprint(s.Own.TrustedProxies, s.Shared.TrustedProxies, s.Effective.TrustedProxies, sendThrough("10.0.0.1"), sendThrough("172.16.0.1"))
	}
	p.waitUntilApplied(p.save("/services/_all/settings", "trusted_proxies: [10.0.0.0/8]", 0).Revision, 1)
	assert.Equal(t, "inherited", describe(), "[] [10.0.0.0/8] [10.0.0.0/8] 429 200")
	p.waitUntilApplied(p.save("/services/shop/settings", "trusted_proxies: [172.16.0.0/12]", 0).Revision, 1)
	assert.Equal(t, "replaced", describe(), "[172.16.0.0/12] [10.0.0.0/8] [172.16.0.0/12] 200 429")
}
