package rules

import (
	"flag"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

func TestMain(m *testing.M) {
	// -rapid.seed on the command line takes precedence.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func newEval(req Request) *Eval {
	e := new(Eval)
	e.Reset(&req, nil)
	return e
}

func matchedNames(parsed []*Rule, req Request) string {
	var found []string
	for _, i := range NewSet(parsed).Match(nil, newEval(req)) {
		found = append(found, parsed[i].Name)
	}
	return strings.Join(found, " ")
}

func TestPaths(t *testing.T) {
	for _, tt := range []struct{ rule, match, miss string }{
		{"rate: 1, match: {path: /a/b}", "/a/b /a//b /a/./b /a/%62 /a/b/ //a/b /a%2Fb /x/../a/b /x/%2e%2e/a/b /%zz/../a/%62 /a/b?c a/b", "/a /a/b/c /a/%2562"},
		{"rate: 1, match: {path: /a/b}", `/A/B /a/%42 /a/b;x=1 /a;x/b /x/..;/a/b /a/b#1 /a/b#/../c /a\b /a/b.json /A/b.x;y`, "/a/b%23 /a/b%3Bx /a.json/b /a/bc /a/b."},
		{`rate: 1, match: {path: "/getUser/{id}/x"}`, "/getuser/7/x /GETUSER/../x", "/getuser/x"},
		{`rate: 1, match: {when: path == "/getUser"}`, "/getUser /GETUSER /getuser;x /getUser.json", "/getUsers"},
		{`rate: 1, match: {when: path startsWith "/admin/"}`, "/ADMIN/a /admin/../a /admin;x/a", "/administrator/a"},
		{`rate: 1, match: {when: 'not (path matches "^/Public/")'}`, "/a /public/a /Public/../a", "/Public/a /Public/A.png"},
		{`rate: 1, match: {when: path endsWith ".php"}`, "/a.php /A.PHP /a.php;x", "/a.png"},
		{`exempt: true, match: {when: path endsWith ".png"}`, "/a.png /A.png", "/a.PNG /login;.png /login#.png"},
		{`exempt: true, match: {when: path != "/login"}`, "/a /A.css", "/login /LOGIN /login;x /login.json"},
		{"exempt: true, match: {path: /robots.txt}", "/robots.txt", "/ROBOTS.TXT /robots.txt;x /robots.txt.json"},
		{"rate: 1, match: {path: /api/**}", "/api /api/ /api/a/b /api/%2e%2e/x /api/../x", "/ /apiary"},
		{`rate: 1, match: {path: "/users/{id}"}`, "/users/7 /users/7/ /users/a%2Fb /users/%2e%2e", "/users /users/ /users/7/x"},
		{"rate: 1, match: {path: /}", "/ // /a/..", "/a"},
		{"rate: 1, match: {path: /shop.Cart/**}", "/shop.Cart/Add", "/shop.Carts/Add"},
		{"rate: 1, match: {path: /caf%C3%A9/}", "/café /caf%c3%a9", "/cafe"},
		{"exempt: true, match: {path: /open/**}", "/open /open/ /open/a%20b", "/OPEN/a /open/..;/admin /open/../admin /admin/../open/a /%6fpen/a //open /open/%2e%2e/admin /open%2Fa /open/a%2Fb%2Fc/../../admin"},
		{"exempt: true, match: {path: /café}", "/café /caf%C3%A9", "/café/ /./café"},
		{"exempt: true, match: {path: /docs/}", "/docs/ /docs", "/docs//"},
		{`exempt: true, match: {when: path startsWith "/open/"}`, "/open/a", "/admin/../open/a /open/../admin /open/a%2Fb%2Fc/../../admin"},
	} {
		parsed := mustParse(t, "{"+tt.rule+"}")
		for path := range strings.FieldsSeq(tt.match + " " + tt.miss) {
			if got := matchedNames(parsed, Request{Path: path}) != ""; got != slices.Contains(strings.Fields(tt.match), path) {
				t.Errorf("%s on %s: %v", tt.rule, path, got)
			}
		}
	}
}

func TestRulesThatNameAnotherSpellingStayApart(t *testing.T) {
	parsed := mustParse(t, `
- {name: lower, rate: 1, match: {path: /report}}
- {name: upper, rate: 1, match: {path: /REPORT}}
- {name: csv, rate: 1, match: {path: /report.csv}}
- {name: any, rate: 1, match: {path: "/{page}"}}`)
	for path, expected := range map[string]string{
		"/report": "lower any", "/REPORT": "upper any", "/REPORT;x": "upper any", "/Report": "lower upper any",
		"/report.csv": "csv any", "/report.json": "lower any",
	} {
		assert.Equal(t, path, matchedNames(parsed, Request{Path: path}), expected)
	}
}

func TestMethods(t *testing.T) {
	parsed := mustParse(t, `
- {name: get, rate: 1, match: {methods: GET}}
- {name: head, rate: 1, match: {methods: HEAD}}
- {name: delete, rate: 1, match: {methods: DELETE}}
- {name: when-get, rate: 1, match: {when: method == "GET"}}
- {name: when-delete, rate: 1, match: {when: method == "DELETE"}}
- {name: exempt-get, exempt: true, match: {methods: GET}}
- {name: exempt-post, exempt: true, match: {methods: POST}}
- {name: exempt-head, exempt: true, match: {when: method == "HEAD"}}`)
	for expected, req := range map[string]Request{
		"get exempt-get when-get":       {Method: "GET", RawQuery: "_method=DELETE"},
		"get head when-get exempt-head": {Method: "HEAD"},
		"exempt-post":                   {Method: "POST"},
		"delete when-delete":            {Method: "POST", Header: http.Header{"X-Http-Method-Override": {"delete"}}},
		"get when-get":                  {Method: "POST", RawQuery: "_method=get"},
	} {
		assert.Equal(t, fmt.Sprint(req), matchedNames(parsed, req), expected)
	}
}

func TestMostSpecificComesFirst(t *testing.T) {
	parsed := mustParse(t, `
- {name: any, rate: 1}
- {name: when, rate: 1, match: {when: has(method)}}
- {name: get, rate: 1, match: {methods: GET}}
- {name: domain, rate: 1, match: {host: "*.shop.test"}}
- {name: host, rate: 1, match: {host: api.shop.test}}
- {name: root, rate: 1, match: {path: /**}}
- {name: tree, rate: 1, match: {path: /a/**}}
- {name: param, rate: 1, match: {path: "/a/{x}"}}
- {name: below, rate: 1, match: {path: /a/b/**}}
- {name: exact, rate: 1, match: {path: /a/b}}
- {name: twin, rate: 1, match: {path: /a/b}}
- {name: off, rate: 1, mode: off}`)
	assert.DeepEqual(t, matchedNames(parsed, Request{Method: "get", Host: "API.shop.test.:443", Path: "/a/b"}), "exact twin below param tree root host domain get when any")
	assert.DeepEqual(t, matchedNames(parsed, Request{Method: "PUT", Host: "shop.test", Path: "/b"}), "root when any")
	assert.DeepEqual(t, matchedNames(parsed, Request{}), "any")
	for _, r := range parsed {
		assert.DeepEqual(t, r.HasExactPath(), r.Match.Path == "/a/b")
	}
}

// The index must return the same rules as calling Matches on each rule.
func TestSetAgreesWithEachRule(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		path := func(segments ...string) string {
			return "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(segments), 0, 3).Draw(rt, "segments"), "/")
		}
		var text strings.Builder
		for i := range 12 {
			pattern := path("a", "b", "*") + rapid.SampledFrom([]string{"/a", "/{x}", "/**"}).Draw(rt, "end")
			fmt.Fprintf(&text, "- {name: r%d, %s, match: {path: %q}}\n", i, ifElse(i%4 == 0, "exempt: true", "rate: 1"), pattern)
		}
		parsed := mustParse(t, text.String())
		set := NewSet(parsed)
		for range 20 {
			e := newEval(Request{Path: path("a", "b", "", "..", "%61", "a%2Fb", "%2e", "A", "a;x", "b#")})
			expected := []int{-1}
			for i, r := range parsed {
				if r.Matches(e) {
					expected = append(expected, i)
				}
			}
			if got := set.Match([]int{-1}, e); !slices.Equal(slices.Sorted(slices.Values(got)), expected) {
				rt.Fatalf("%s matches %v, expected %v, of\n%s", e.Request.Path, got, expected, &text)
			}
		}
	})
}

func TestEvaluationDoesNotAllocate(t *testing.T) {
	parsed := mustParse(t, `
- match: {path: "/users/{id}", methods: GET, host: a.test, when: 'ip in "2001:db8::/32" && "x" in jwt.roles'}
  key: "{ip}:{params.id}:{headers.authorization}:{cookies.device}:{jwt.sub}:{attrs.team}"
  rate: 1
  cost: query.n * 2
  count_when: response.status >= 400
  adaptive: {tenant: "{headers.absent}"}
  overrides:
    - {when: 'headers["x-plan"] == "gold"', rate: 2}
- {key: {ip}, rate: 1, overrides: [{key: "2001:db8::1", rate: 2}]}`)
	set, now := NewSet(parsed), time.Now()
	req := Request{
		Method: "GET", Host: "a.test:80", Path: "/users/7", RawQuery: "a=b&n=3", IP: netip.MustParseAddr("2001:db8::1"),
		Header: http.Header{"Authorization": {"Bearer " + strings.Repeat("x", 500)}, "Cookie": {"a=b; device=d"}, "X-Plan": {"gold"}},
		Claims: map[string]any{"sub": "alice", "roles": []any{"x"}}, Attrs: map[string]string{"team": "t"},
	}
	e, matched, key := new(Eval), make([]int, 0, 8), make([]byte, 0, 256)
	allocations := testing.AllocsPerRun(100, func() {
		e.Reset(&req, nil)
		matched = set.Match(matched[:0], e)
		for _, i := range matched {
			r := parsed[i]
			key, state := r.AppendKey(key, e)
			limit := r.Layer(e, key, nil, now)
			if state != KeyFound || limit.Rate != 2*Unit || r.Charge(e, limit.Cost) == 0 || !r.ShouldCount(e, 401) {
				t.Fatalf("rule %d: key %s, limit %+v", i, key, limit)
			}
			r.AppendTenant(key[:0], e)
		}
	})
	if allocations != 0 || len(matched) != 2 {
		t.Errorf("%v allocations for %d rules", allocations, len(matched))
	}
}

func TestScanPathAtEveryOffset(t *testing.T) {
	isClean := func(p string) bool { return scanPath(p)&needsCleaning == 0 }
	for length := 1; length < 20; length++ {
		for before := range 20 {
			for fragment, clean := range map[string]bool{"%": false, "?": false, "//": false, "/.": false, "./": true, "/a.": true, "/é": true, "/-": true} {
				p := "/a" + strings.Repeat("b", before) + fragment + strings.Repeat("c", length)
				if isClean(p) != clean || isClean(p+"/") || isClean(p[1:]) {
					t.Errorf("%s should be clean: %v; and neither with a final slash, nor without the first", p, clean)
				}
			}
		}
	}
}

func TestEncodedPathWithOneInterpretationIsNotRebuilt(t *testing.T) {
	var e Eval
	request := &Request{Path: "/menus/caf%C3%A9/items/7"}
	allocationCount := testing.AllocsPerRun(10, func() {
		e.Reset(request, nil)
		e.Path()
	})
	if e.Path() != "/menus/café/items/7" || len(e.otherPaths) > 0 || allocationCount > 4 {
		t.Errorf("path is %q and %q after %v allocations; expected one decoded path and at most 4", e.Path(), e.otherPaths, allocationCount)
	}
}
