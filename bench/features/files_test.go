package features

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/bench/internal/load"
	"github.com/spillway-go/spillway/internal/spillctl"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

func runSpillctl(b *testing.B, args ...string) (output string) {
	var stdout, stderr bytes.Buffer
	if spillctl.Run(b.Context(), args, nil, &stdout, &stderr) != 0 {
		b.Fatalf("spillctl %s: %.300s", args, &stderr)
	}
	return strings.TrimSpace(stdout.String())
}

// repeatIndexed formats each index below count. format refers to the index as %[1]d.
func repeatIndexed(format string, count int) string {
	var text strings.Builder
	for index := range count {
		fmt.Fprintf(&text, format, index)
	}
	return text.String()
}

// BenchmarkImport times configurations in which every route has its own limit.
func BenchmarkImport(b *testing.B) {
	for _, routeCount := range []int{10, 100, 1000} {
		repeat := func(format string) string { return repeatIndexed(format, routeCount) }
		for _, c := range []struct{ product, fileName, text string }{
			{"nginx", "nginx.conf", "http {\n" + repeat("limit_req_zone $binary_remote_addr zone=z%[1]d:1m rate=10r/s;\n") +
				"server {\nserver_name shop.test;\n" + repeat("location /api/r%[1]d/ { limit_req zone=z%[1]d burst=20 nodelay; }\n") + "}\n}\n"},
			{"kong", "kong.yaml", "_format_version: '3.0'\nservices:\n" + repeat("- {name: s%[1]d, url: 'http://s%[1]d.test', routes: [{name: r%[1]d, paths: [/api/r%[1]d/]}], "+
				"plugins: [{name: rate-limiting, config: {minute: 60, limit_by: ip}}]}\n")},
			{"spring", "application.yaml", "spring.cloud.gateway.routes:\n" + repeat("- {id: r%[1]d, uri: 'http://s%[1]d.test', predicates: ['Path=/api/r%[1]d/**'], "+
				"filters: [{name: RequestRateLimiter, args: {redis-rate-limiter.replenishRate: 10, redis-rate-limiter.burstCapacity: 20}}]}\n")},
			{"envoy", "config.yaml", "domain: shop\ndescriptors:\n" + repeat("- {key: route, value: r%[1]d, descriptors: [{key: user, rate_limit: {unit: minute, requests_per_unit: 60}}]}\n")},
		} {
			b.Run(fmt.Sprint(c.product, "/", routeCount), func(b *testing.B) {
				file := load.File(b, c.fileName, c.text)
				for b.Loop() {
					runSpillctl(b, "import", c.product, file)
				}
			})
		}
	}
}

// BenchmarkRuleTests times "spillctl test" with one case of 31 requests for each rule.
func BenchmarkRuleTests(b *testing.B) {
	for _, ruleCount := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(ruleCount), func(b *testing.B) {
			directory := filepath.Dir(load.File(b, "api.yaml", repeatIndexed("- {name: r%[1]d, match: {path: /r/%[1]d}, key: '{ip}', rate: 30, period: month, scope: local}\n", ruleCount)))
			cases := repeatIndexed("- {name: c%[1]d, request: {url: /r/%[1]d}, steps: [{repeat: 30, expect: allowed}, {expect: refused}]}\n", ruleCount)
			assert.OK(b, os.WriteFile(filepath.Join(directory, "api.test.yaml"), []byte(cases), 0o600))
			for b.Loop() {
				runSpillctl(b, "test", directory)
			}
		})
	}
}
