// Package rules_test times the rule language: conditions beside expr's virtual
// machine, and matching as the number of rules grows.
package rules_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/vm"

	"github.com/spillway-go/spillway/internal/request/identity"
	"github.com/spillway-go/spillway/internal/rules"
)

const condition = `headers["x-priority"] == "high"`

func parse(b *testing.B, text string) []*rules.Rule {
	parsed, err := rules.Parse("bench", []byte(text))
	if err != nil {
		b.Fatal(err)
	}
	return parsed
}

func browserHeader() http.Header {
	return http.Header{"Accept": {"*/*"}, "Accept-Encoding": {"gzip"}, "User-Agent": {"bench"}, "X-Priority": {"high"}}
}

func BenchmarkHeaderCondition(b *testing.B) {
	b.Run("spillway", func(b *testing.B) {
		rule := parse(b, "rate: 1\nmatch:\n  when: "+condition)[0]
		var e rules.Eval
		e.Reset(&rules.Request{Header: browserHeader()}, nil)
		for b.Loop() {
			if !rule.Matches(&e) {
				b.Fatal("no match")
			}
		}
	})
	// expr gets its best case: a typed environment, a reused VM, and headers in a plain map.
	b.Run("expr", func(b *testing.B) {
		env := &struct {
			Headers map[string]string `expr:"headers"`
		}{Headers: map[string]string{}}
		for name, values := range browserHeader() {
			env.Headers[strings.ToLower(name)] = values[0]
		}
		program, err := expr.Compile(condition, expr.Env(env), expr.AsBool())
		if err != nil {
			b.Fatal(err)
		}
		var machine vm.VM
		for b.Loop() {
			if result, err := machine.Run(program, env); err != nil || result != true {
				b.Fatal(result, err)
			}
		}
	})
}

func generateRules(count int, pattern string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "- {rate: 1, match: {path: %q}}\n", fmt.Sprintf(pattern, i))
	}
	return text.String()
}

// BenchmarkMatch resets an Eval and finds the one rule that matches a request. The
// requests cycle through 10 of the rules ("few") or through all of them, in
// scattered order.
func BenchmarkMatch(b *testing.B) {
	for _, kind := range []struct{ name, pattern, path string }{
		{"exact", "/api/v1/thing%05d", "/api/v1/thing%05d"},
		{"param", "/api/thing%05d/{id}", "/api/thing%05d/42"},
	} {
		for _, size := range []struct {
			name         string
			rules, paths int
		}{{"10", 10, 10}, {"10000-few", 10_000, 10}, {"10000-all", 10_000, 10_000}} {
			b.Run(kind.name+"/"+size.name, func(b *testing.B) {
				set := rules.NewSet(parse(b, generateRules(size.rules, kind.pattern)))
				paths := make([]string, size.paths)
				for i := range paths {
					paths[i] = fmt.Sprintf(kind.path, i*7919%size.rules)
				}
				e, req, found, next := new(rules.Eval), rules.Request{Method: "GET"}, make([]int, 0, 8), 0
				for b.Loop() {
					req.Path = paths[next]
					next++
					if next == len(paths) {
						next = 0
					}
					e.Reset(&req, nil)
					if len(set.Match(found, e)) != 1 {
						b.Fatal("no match for", req.Path)
					}
				}
			})
		}
	}
}

func BenchmarkKey(b *testing.B) {
	req := rules.Request{
		IP: netip.MustParseAddr("198.51.100.17"), Claims: map[string]any{"sub": "alice"},
		Header: http.Header{"X-Api-Key": {"0123456789abcdef0123456789abcdef"}},
	}
	for _, template := range []string{"{ip}", "user:{jwt.sub}", "{headers.x-api-key}"} {
		b.Run(template, func(b *testing.B) {
			rule := parse(b, "rate: 1\nkey: "+template)[0]
			e, key := new(rules.Eval), make([]byte, 0, 128)
			e.Reset(&req, nil)
			for b.Loop() {
				if _, state := rule.AppendKey(key, e); state != rules.KeyFound {
					b.Fatal("no key")
				}
			}
		})
	}
}

func BenchmarkClientIP(b *testing.B) {
	proxies, header := identity.NewProxies([]netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, ""), browserHeader()
	header.Set("X-Forwarded-For", "198.51.100.17")
	for name, peer := range map[string]string{"direct": "203.0.113.9:40000", "proxied": "10.0.0.1:40000"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				proxies.ClientIP(peer, header)
			}
		})
	}
}

func BenchmarkParse10000Rules(b *testing.B) {
	text := generateRules(10_000, "/api/thing%05d/{id}")
	for b.Loop() {
		rules.NewSet(parse(b, text))
	}
}
