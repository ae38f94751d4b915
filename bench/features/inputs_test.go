// Package features times each feature through each interface, on small and large inputs.
package features

import (
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/spillway-go/spillway/bench/internal/load"
	"github.com/spillway-go/spillway/internal/testing/geotest"
	"github.com/spillway-go/spillway/pkg/agent"
)

type size struct {
	name                       string
	clients, moreHeaders       int
	overrides, networkBits     int
	promptBytes, responseBytes int
	documentRules              int
}

var sizes = []size{
	{name: "small", clients: 100, overrides: 10, networkBits: 8, promptBytes: 200, responseBytes: 200, documentRules: 1},
	{name: "large", clients: 2000, moreHeaders: 30, overrides: 10_000, networkBits: 20, promptBytes: 100 << 10, responseBytes: 32 << 10, documentRules: 10_000},
}

type feature struct {
	name, document string
	// hasPrompt makes the request a call to a language model.
	hasPrompt bool
	// configure and modify change the agent's configuration and each request. Either may be nil.
	configure func(*testing.B, *agent.Config)
	modify    func(*agent.Request)
}

// hasBody is false for a feature that any protocol can use.
func (f feature) hasBody() bool { return f.hasPrompt || strings.Contains(f.document, "body.") }

func (s size) features() []feature {
	const highRateRule = "key: '{ip}'\nrate: 1e9\n"
	var overrides strings.Builder
	overrides.WriteString("overrides:\n- {when: 'headers[\"x-plan\"] == \"pro\"', rate: 2e9}\n")
	for i := range s.overrides {
		fmt.Fprintf(&overrides, "- {key: %s, rate: 3e9}\n", load.Address(i))
	}
	var grants strings.Builder
	grants.WriteString("overrides:\n- {when: 'headers[\"x-plan\"] == \"pro\"', rate: 2e9, starts: 2020-01-01T00:00:00Z, expires: 2100-01-01T00:00:00Z}\n")
	for i := range s.overrides {
		fmt.Fprintf(&grants, "- {key: %s, grant: 1000, expires: 2100-01-01T00:00:00Z}\n", load.Address(i))
	}
	order := []byte(`{"items":[` + strings.Repeat(`{"sku":"A-1042","count":2,"note":"gift wrap"},`, s.promptBytes/46) + `{}],"account":"acme"}`)
	return []feature{
		{name: "no-rule"},
		{name: "token-bucket", document: highRateRule},
		{name: "leaky-bucket", document: highRateRule + "algorithm: leaky_bucket"},
		{name: "fixed-window", document: highRateRule + "algorithm: fixed_window"},
		{name: "sliding-window", document: highRateRule + "algorithm: sliding_window"},
		{name: "sliding-log", document: highRateRule + "algorithm: sliding_log"},
		{name: "concurrency", document: highRateRule + "concurrency: 100"},
		{name: "overrides", document: highRateRule + overrides.String()},
		{name: "grants", document: highRateRule + "period: month\nscope: local\n" + grants.String()},
		{name: "jwt", document: "{key: '{jwt.sub}', rate: 1e9, missing_key: refuse}"},
		{name: "geoip", document: "{key: '{geo.country}', rate: 1e9, missing_key: refuse}"},
		{name: "breaker", document: highRateRule + "breaker: {}"},
		{name: "timeout", document: highRateRule + "breaker: {timeout: 10s}"},
		{name: "cache", document: highRateRule + "fallback: {cache: {}}"},
		{name: "spellings", document: highRateRule + "match: {path: /shop/v2/orders/*/items}", modify: func(req *agent.Request) {
			req.Path += ";jsessionid=1A530637"
		}},
		{name: "cors", document: highRateRule, modify: func(req *agent.Request) { req.Header.Set("Origin", "https://app.test") }},
		{name: "memory", document: highRateRule, configure: func(b *testing.B, _ *agent.Config) {
			previous := debug.SetMemoryLimit(4 << 30)
			b.Cleanup(func() { debug.SetMemoryLimit(previous) })
		}},
		{name: "load-reports", document: highRateRule, configure: func(_ *testing.B, cfg *agent.Config) { cfg.LoadReports = true }},
		{name: "on-decision", document: highRateRule, configure: func(_ *testing.B, cfg *agent.Config) {
			cfg.OnDecision = func(context.Context, agent.Request, agent.Decision) {}
		}},
		{
			name: "baggage", document: highRateRule,
			configure: func(_ *testing.B, cfg *agent.Config) { cfg.TrustedCallers = []string{"10.0.0.0/8", "127.0.0.1"} },
			modify: func(req *agent.Request) {
				req.Header.Set("Baggage", strings.Repeat("experiment=blue,", s.moreHeaders)+"spillway.priority=high,spillway.cohort=17,spillway.caller=web")
			},
		},
		{name: "body-key", document: "{key: '{body.account}', rate: 1e9, missing_key: refuse}", modify: func(req *agent.Request) {
			req.Method, req.Body = http.MethodPost, order
			req.Header.Set("Content-Type", "application/json")
		}},
		{name: "budget", document: "{key: '{ip}', rate: 1e12, cost: llm.input_tokens + llm.output_tokens}", hasPrompt: true},
	}
}

var secret = []byte(strings.Repeat("s", 32))

func (s size) config(b *testing.B, f feature) agent.Config {
	cfg := load.Config(b, f.document)
	cfg.JWT.HMACSecret = secret
	if strings.Contains(f.document, "geo.") {
		cfg.GeoIPFile = load.File(b, "country.mmdb", string(geotest.Deep("SE", s.networkBits)))
	}
	if f.configure != nil {
		f.configure(b, &cfg)
	}
	return cfg
}

// traffic is a request for each client, with a token and the headers of a browser, and the response that all of them get.
type traffic struct {
	requests     []agent.Request
	responseBody []byte
}

func (s size) traffic(f feature) (t traffic) {
	text := func(bytes int) string { return strings.Repeat("some plain words ", bytes/17) }
	method, prompt := http.MethodGet, []byte(nil)
	if f.hasPrompt {
		method = http.MethodPost
		prompt = fmt.Appendf(nil, `{"model":"small","max_tokens":100,"messages":[{"role":"user","content":%q}]}`, text(s.promptBytes))
	}
	if f.hasBody() {
		s.clients = min(s.clients, 100) // each has a copy of the body
	}
	t.responseBody = fmt.Appendf(nil, `{"choices":[{"message":{"content":%q}}],"usage":{"prompt_tokens":50,"completion_tokens":20}}`, text(s.responseBytes))
	for i := range s.clients {
		token, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": fmt.Sprint("user-", i)}).SignedString(secret)
		header := http.Header{
			"Authorization": {"Bearer " + token}, "Accept": {"application/json"}, "Accept-Encoding": {"gzip, br"}, "X-Plan": {"pro"},
			"User-Agent": {strings.Repeat("browser ", 14) + "1.0"}, "Cookie": {"theme=dark; device=" + token[len(token)-20:]},
		}
		for n := range s.moreHeaders {
			header.Set(fmt.Sprint("X-Detail-", n), token[len(token)-40:])
		}
		req := agent.Request{
			Method: method, Host: "shop.test", Path: fmt.Sprintf("/shop/v2/orders/%d/items", i), Header: header, IP: load.Address(i), Body: prompt,
		}
		if f.modify != nil {
			f.modify(&req)
		}
		t.requests = append(t.requests, req)
	}
	return t
}

func (t traffic) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", fmt.Sprint(len(t.responseBody)))
	_, _ = w.Write(t.responseBody)
}
