package rules

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

var (
	beforeExpiry = time.Date(2029, 12, 31, 23, 59, 59, 0, time.UTC)
	atExpiry     = beforeExpiry.Add(time.Second)
)

func mustOverride(t *testing.T, text string) *Override {
	t.Helper()
	if text == "" {
		return nil
	}
	o, err := ParseOverride([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return o
}

const layered = `
key: user:{attrs.user}
rate: 10
overrides:
  - {when: attrs.plan == "trial", rate: 15, expires: 2030-01-01T01:00:00+01:00}
  - {when: attrs.plan == "staff", exempt: true}
  - {when: has(attrs.plan), rate: 20, max_wait: 1s}
  - {key: "user:ann", burst: 3, concurrency: 2}
  - {key: "user:bob", rate: 0, expires: 2030-01-01T00:00:00Z}
  - {key: "user:bob", cost: 2}
`

func TestLayering(t *testing.T) {
	r := mustRule(t, layered)
	const temporary = "rate: 99\nexpires: 2030-01-01T00:00:00Z\n---\nrate: 50"
	for _, tt := range []struct {
		user, plan, stored string
		now                time.Time
		expected           string // rate, burst, concurrency, wait, cost, exempt, layers
	}{
		{"zed", "", "", beforeExpiry, "10 10 0 0s 1 false 000"},
		{"zed", "trial", "", beforeExpiry, "15 15 0 0s 1 false 001"},
		{"zed", "trial", "", atExpiry, "20 20 0 1s 1 false 001"},
		{"ann", "gold", "", beforeExpiry, "20 3 2 1s 1 false 011"},
		{"ann", "gold", "rate: 0.5", beforeExpiry, "0.5 3 2 1s 1 false 111"},
		{"zed", "", "rate: 0.5", beforeExpiry, "0.5 1 0 0s 1 false 100"},
		{"bob", "", "", beforeExpiry, "0 1 0 0s 1 false 010"},
		{"bob", "", "", atExpiry, "10 10 0 0s 2 false 010"},
		{"zed", "", temporary, beforeExpiry, "99 99 0 0s 1 false 100"},
		{"zed", "", temporary, atExpiry, "50 50 0 0s 1 false 100"},
		{"zed", "", "{rate: 99, expires: 2030-01-01T00:00:00Z}", atExpiry, "10 10 0 0s 1 false 000"},
		{"zed", "staff", "", beforeExpiry, "10 10 0 0s 1 true 001"},
		{"zed", "staff", "rate: 0", beforeExpiry, "0 1 0 0s 1 false 101"},
		{"zed", "staff", "exempt: false", beforeExpiry, "10 10 0 0s 1 false 101"},
	} {
		attrs := map[string]string{"user": tt.user}
		if tt.plan != "" {
			attrs["plan"] = tt.plan
		}
		e := newEval(Request{Attrs: attrs})
		key, _ := r.AppendKey(nil, e)
		l := r.Layer(e, key, mustOverride(t, tt.stored), tt.now)
		if got := fmt.Sprintf("%s %s %d %s %s %v %03b", l.Rate, l.Burst, l.Concurrency, l.MaxWait, r.Charge(e, l.Cost), l.Exempt, l.Layers); got != tt.expected {
			t.Errorf("%+v: got %s", tt, got)
		}
	}
}

func TestExemptOverrideRequiresRawPathMatch(t *testing.T) {
	r := mustRule(t, `{rate: 1, overrides: [{when: path == "/open", exempt: true}]}`)
	for path, expected := range map[string]bool{"/open": true, "/admin/../open": false} {
		assert.DeepEqual(t, r.Layer(newEval(Request{Path: path}), nil, nil, beforeExpiry).Exempt, expected)
	}
}

func TestCharge(t *testing.T) {
	r := mustRule(t, "{rate: 1, cost: query.n * 0.1}")
	for n, expected := range map[string]Amount{
		"3": 300_000, "1e-9": 1, "1e999": MaxAmount, "Inf": MaxAmount, "123456789012": 12_345_678_901_200_000,
		"": Unit, "0": Unit, "-5": Unit, "NaN": Unit, "many": Unit,
	} {
		if got := r.Charge(newEval(Request{RawQuery: "n=" + n}), r.Limit.Cost); got != expected {
			t.Errorf("n=%s costs %s, expected %s", n, got, expected)
		}
	}
}

func TestShouldCount(t *testing.T) {
	r, e := mustRule(t, "rate: 1\ncount_when: response.status in [401, 403]"), newEval(Request{})
	assert.DeepEqual(t, []bool{r.ShouldCount(e, 401), r.ShouldCount(e, 200), mustRule(t, "rate: 1").ShouldCount(e, 200)}, []bool{true, false, true})
}

func TestInvalidOverrides(t *testing.T) {
	for text, expected := range map[string]string{
		"":                          "empty",
		"1000":                      `such as "rate: 100"`,
		"note: why":                 "changes nothing",
		"{rate: 1, key: a}":         "key has no effect here",
		"rate: 1\n---\nrat: 2":      `line 3, column 1: unknown field "rat" in an override: did you mean "rate"?`,
		"{rate: 1, expires: 1h}":    "RFC 3339",
		"{rate: 1, period: 1m}":     "can only be set on the rule",
		"{exempt: true, burst: 10}": "no effect with exempt",
	} {
		_, err := ParseOverride([]byte(text))
		assertError(t, err, expected)
	}
	window := mustRule(t, "{key: {ip}, rate: 1, algorithm: fixed_window}")
	assert.DeepEqual(t, window.CheckOverride(mustOverride(t, "{rate: 5, concurrency: 1}")), nil)
	assertError(t, window.CheckOverride(mustOverride(t, "rate: 5\n---\nburst: 2")), "line 3, column 1: burst has no effect with fixed_window")
	assertError(t, window.CheckOverride(mustOverride(t, "timezone: Asia/Tokyo")), "calendar period")
	assertError(t, window.CheckOverride(mustOverride(t, "cost: params.n")), "params.n is never present")
	assertError(t, mustRule(t, "rate: 1").CheckOverride(mustOverride(t, "rate: 5")), "has no key")
}

func TestExplain(t *testing.T) {
	r := mustRule(t, `
match:
  path: /a/**
  methods: GET
  when: has(headers.authorization) && (query.v > 1 || "admin" in jwt.roles) && has(body.login)
key: "{cookies.session}"
rate: 10
overrides:
  - {when: has(attrs.plan), rate: 20}
  - {key: hunter2, burst: 3, note: a customer}
  - {key: someone else, burst: 4}`)
	req := Request{
		Method: "GET", Path: "/a//b", Header: http.Header{"Authorization": {"hunter2"}, "Cookie": {"session=hunter2"}},
		Claims: map[string]any{"roles": []any{"admin"}}, Body: []byte(`{"login": {"password": "hunter2"}}`),
	}
	stored := mustOverride(t, "{rate: 99, expires: 2030-01-01T00:00:00Z}\n---\nrate: 50")
	trace := r.Explain(newEval(req), func(key string) *Override { return ifElse(key == digest("hunter2"), stored, nil) }, atExpiry)

	assert.DeepEqual(t, trace.Match[0], Clause{Field: "path", Text: "/a/**", Result: true, Values: []Value{{"path", "/a/b", true}}})
	assert.DeepEqual(t, trace.Match[2].Parts[1:3], []Clause{
		{Field: "when", Text: "query.v > 1", Values: []Value{{Name: "query.v"}}},
		{Field: "when", Text: `"admin" in jwt.roles`, Result: true, Values: []Value{{"jwt.roles", `["admin"]`, true}}},
	})
	var overrides []string
	for _, o := range trace.Overrides {
		overrides = append(overrides, fmt.Sprintf("line %d: result %v, expired %v, applied %v", o.Line, o.Result, o.Expired, o.Applied))
	}
	assert.DeepEqual(t, overrides, []string{
		"line 9: result false, expired false, applied false", "line 10: result true, expired false, applied true",
		"line 1: result true, expired true, applied false", "line 3: result true, expired false, applied true",
	})
	assert.DeepEqual(t, []Amount{trace.Limit.Rate, trace.Limit.Burst, trace.Cost}, []Amount{50 * Unit, 3 * Unit, Unit})
	if encoded, _ := json.Marshal(trace); strings.Contains(string(encoded)+r.Describe(1), "hunter2") {
		t.Errorf("a credential shows in %s or %s", encoded, r.Describe(1))
	}

	req.Method = "PUT"
	trace = r.Explain(newEval(req), nil, atExpiry)
	assert.DeepEqual(t, []bool{trace.Matched, trace.Match[0].Result, trace.Match[1].Result, trace.Match[2].Result}, []bool{false, true, false, true})
}
