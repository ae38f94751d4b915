package rules

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

func newKeyedRule(t testing.TB, template string) *Rule {
	t.Helper()
	return mustRule(t, fmt.Sprintf(`{rate: 1, match: {path: "/users/{id}/**"}, key: %q}`, template))
}

func renderKey(r *Rule, req Request) string {
	key, _ := r.AppendKey(nil, newEval(req))
	return string(key)
}

func digest(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }

func TestKeys(t *testing.T) {
	req := Request{
		Method: "post", Host: "Shop.test:443", Path: "/users/al%69ce/a//b", RawQuery: "q=a+b%26c&q=second&access_token=s3&blank=",
		IP: netip.MustParseAddr("2001:db8:0:1:2::3"), Country: "se",
		Header: http.Header{
			"X-User": {"a:b%", "second"}, "x-lower": {"l"}, "X-API-Key": {"s1"}, "Authorization": {"bearer  s2"},
			"Cookie": {`a=1; device="d"`, "JSESSIONID=s4"}, "X-Long": {strings.Repeat("x", 257)}, "X-Binary": {"\xff"},
		},
		Claims: map[string]any{"sub": "bob", "org": map[string]any{"id": 1e7}, "https://a.test/plan": "gold", "n": 5},
		Attrs:  map[string]string{"a.b": "c"},
		Body:   []byte(`{"User": {"name": "Eve"}, "password": "s5", "items": [{"id": 9007199254740993}]}`),
	}
	const byIP = "~ip:2001:db8:0:1::/64"
	for template, expected := range map[string]string{
		"{ip}":                          "2001:db8:0:1::/64",
		"{ip}:{path}":                   "2001:db8:0:1::/64:/users/alice/a/b",
		"{method} {host}":               "POST shop.test",
		"{method}{params.id}":           "POST|alice",
		"user:{jwt.sub}":                "user:bob",
		"{jwt.org.id}-{jwt.n}":          "10000000-5",
		`{jwt["https://a.test/plan"]}`:  "gold",
		"{geo.country}/{attrs.a.b}":     "SE/c",
		"{query.q}":                     "a b&c",
		"{headers.x-user}":              "a:b%",
		"{headers.x-user}:{method}":     "a%3Ab%25:POST",
		"{headers.X-Lower}":             "l",
		"{headers.host}":                "Shop.test:443",
		"{cookies.device}":              "d",
		"{lower(body.user.name)}":       "eve",
		"{body.items[0].id}":            "9007199254740993",
		"everyone":                      "everyone",
		"{headers.x-api-key}":           digest("s1"),
		"k:{headers.authorization}":     "k:" + digest("Bearer s2"),
		"{query.access_token}":          digest("s3"),
		"{cookies.JSESSIONID}":          digest("s4"),
		"{body.password}":               digest("s5"),
		"{headers.x-long}":              digest(strings.Repeat("x", 257)),
		"{headers.x-binary}":            digest("\xff"),
		"{query.blank}":                 byIP,
		"{jwt.org}":                     byIP,
		"user:{jwt.sub}:{headers.none}": byIP,
	} {
		r := newKeyedRule(t, template)
		if got := renderKey(r, req); got != expected {
			t.Errorf("%s gives %q, expected %q", template, got, expected)
		}
		if got, err := r.CanonicalKey(expected); got != expected {
			t.Errorf("%s: the key %q, written by an operator, gives %q, %v", template, expected, got, err)
		}
	}
	assert.DeepEqual(t, renderKey(newKeyedRule(t, "{ip}"), Request{IP: netip.MustParseAddr("::ffff:192.0.2.1")}), "192.0.2.1")
	assert.DeepEqual(t, renderKey(newKeyedRule(t, "{ip}"), Request{}), "~ip:unknown")
	assert.DeepEqual(t, renderKey(newKeyedRule(t, "{params.id}"), Request{Path: "/users/%2e%2e"}), "..")
}

func TestMissingKey(t *testing.T) {
	for choice, expected := range map[string]string{"ip": "kept ~ip:192.0.2.1 1", "skip": "kept  2", "refuse": "kept  3"} {
		r := mustRule(t, "{rate: 1, key: 'user:{jwt.sub}', missing_key: "+choice+"}")
		key, state := r.AppendKey([]byte("kept "), newEval(Request{IP: netip.MustParseAddr("192.0.2.1")}))
		assert.DeepEqual(t, fmt.Sprintf("%s %d", key, state), expected)
	}
}

func TestTenant(t *testing.T) {
	r := mustRule(t, "adaptive: {tenant: {attrs.org}}")
	assert.DeepEqual(t, string(r.AppendTenant(nil, newEval(Request{Attrs: map[string]string{"org": "acme"}}))), "acme")
	assert.DeepEqual(t, string(r.AppendTenant(nil, newEval(Request{IP: netip.MustParseAddr("192.0.2.1")}))), "~ip:192.0.2.1")
}

func TestCanonicalKey(t *testing.T) {
	for _, tt := range []struct{ template, written, expected string }{
		{"{ip}", "2001:DB8::1", "2001:db8::/64"},
		{"{ip}", "::ffff:192.0.2.1", "192.0.2.1"},
		{"{ip}:{path}", "2001:db8::1:/a//b", "2001:db8::/64:/a/b"},
		{"{ip}/{method}", "192.0.2.1/get", "192.0.2.1/GET"},
		{"{ip}/{attrs.n}", "192.0.2.1/32", "192.0.2.1/32"},
		{"{jwt.sub}", "~ip:2001:db8::1", "~ip:2001:db8::/64"},
		{"{lower(jwt.sub)}", "Bob", "bob"},
		{"{attrs.a}:{attrs.b}", "100%:b:c", "100%25:b:c"},
		{"k:{headers.x-api-key}", "k:s1", "k:" + digest("s1")},
		{"{headers.authorization}", "bearer s2", digest("Bearer s2")},
		{"{headers.x-api-key}:{method}", "sha256:" + strings.ToUpper(digest("s1")[7:]) + ":GET", digest("s1") + ":GET"},
	} {
		if got, err := newKeyedRule(t, tt.template).CanonicalKey(tt.written); got != tt.expected {
			t.Errorf("%s: %q gives %q, %v; expected %q", tt.template, tt.written, got, err, tt.expected)
		}
	}
	for _, tt := range []struct{ template, written, expected string }{
		{"user:{jwt.sub}", "alice", "write the full key"},
		{"user:{jwt.sub}", "user:", "write the full key"},
		{"k:{headers.x-api-key}", "hunter2", "write the full key"},
		{"{headers.x-api-key}", "sha256:ab12", "64 hexadecimal digits"},
		{"{ip}", "hunter2", "needs an IP address"},
		{"{ip}", "2001:db8::/32", "range of many keys"},
	} {
		_, err := newKeyedRule(t, tt.template).CanonicalKey(tt.written)
		assertError(t, err, tt.expected)
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error repeats the key: %v", err)
		}
	}
}

func TestKeysNeverCollide(t *testing.T) {
	// Values are built from the fragments that occur in rendered keys.
	fragments := []string{"a", ":", "|", "/", "%", "%3A", "3A", "~", "~ip:unknown", "ip:unknown", "sha256", digest("\n"), digest("\n")[7:], "\n", "é"}
	value := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(fragments), 1, 3), func(parts []string) string { return strings.Join(parts, "") })
	for _, template := range []string{"{attrs.a}:{attrs.b}", "{attrs.a}{attrs.b}", "{attrs.a}ip:{attrs.b}", "{attrs.a}::{attrs.b}/x", "{attrs.a}%{attrs.b}"} {
		r := newKeyedRule(t, template)
		owners := map[string][2]string{renderKey(r, Request{}): {}}
		rapid.Check(t, func(rt *rapid.T) {
			for range 50 {
				values := [2]string{value.Draw(rt, "a"), value.Draw(rt, "b")}
				key := renderKey(r, Request{Attrs: map[string]string{"a": values[0], "b": values[1]}})
				if owner, duplicate := owners[key]; duplicate && owner != values {
					t.Fatalf("%s: %q and %q both give %q", template, owner, values, key)
				}
				owners[key] = values
			}
		})
	}
}

// An operator must be able to copy any rendered key into an override.
func FuzzKey(f *testing.F) {
	f.Add("{attrs.a}:{attrs.b}", "a:b", "~ip:", "192.0.2.1")
	f.Add("{ip}/{path}/{attrs.token}.{host}", "/a/%2e%2e/b", "sha256", "2001:db8::1")
	f.Add("{lower(attrs.a)}{method}{ip}:{attrs.b}", "É%", "64", "::1")
	f.Add("{ip}/{attrs.b}/{path}", "/%2562", "32", "192.0.2.1")
	f.Fuzz(func(t *testing.T, template, a, b, address string) {
		key, err := parseTemplate(template)
		if err != nil {
			return
		}
		r := &Rule{Key: key}
		ip, _ := netip.ParseAddr(address)
		got := renderKey(r, Request{Path: a, Host: b, Method: b, IP: ip, Attrs: map[string]string{"a": a, "b": b, "token": b}})
		if !utf8.ValidString(got) || len(got) > maxTemplateLength+maxTemplateParts*(3*maxValueLength+1) {
			t.Fatalf("%s gives %q", template, got)
		}
		if again, err := r.CanonicalKey(got); again != got {
			t.Fatalf("%s gives %q, whose canonical form is %q, %v", template, got, again, err)
		}
	})
}
