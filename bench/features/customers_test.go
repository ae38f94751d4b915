package features

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/spillway-go/spillway/bench/internal/load"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

const monthlyRule = "{name: api, key: '{attrs.customer}', rate: 1000, period: month, scope: local}"

// BenchmarkCustomers times support work on a monthly quota that each customer has used.
func BenchmarkCustomers(b *testing.B) {
	for _, customerCount := range []int{100, 100_000} {
		b.Run(fmt.Sprint(customerCount), func(b *testing.B) {
			o := newOperator(b)
			o.rate = 1000
			o.rest(b, http.MethodPut, "/document?name=all", apitypes.Save{Text: monthlyRule})
			o.waitUntilEnforced(b, "c0")
			for customer := range customerCount {
				permit := o.agent.Admit(b.Context(), agent.Request{Attrs: map[string]string{"customer": fmt.Sprint("c", customer)}})
				permit.Done(nil)
				assert.OK(b, permit.Err())
			}
			o.spillctl(b, "wait", "bench")
			runAction(b, "grant/rest", func(b *testing.B) {
				o.rate++
				o.rest(b, http.MethodPost, "/grant", apitypes.Grant{Name: "api", Key: "c0", Amount: "1"})
				o.waitUntilEnforced(b, "c0")
			})
			runAction(b, "grant/spillctl", func(b *testing.B) {
				o.rate++
				o.spillctl(b, "grant", "bench", "api", "c0", "1")
				o.waitUntilEnforced(b, "c0")
			})
			runAction(b, "usage/rest", func(b *testing.B) { o.rest(b, http.MethodGet, "/usage?key=c0", nil) })
			runAction(b, "usage/spillctl", func(b *testing.B) { o.spillctl(b, "usage", "bench", "c0") })
			runAction(b, "top/rest", func(b *testing.B) { o.rest(b, http.MethodGet, "/heaviest-keys?name=api", nil) })
			runAction(b, "top/spillctl", func(b *testing.B) { o.spillctl(b, "top", "bench", "api", "--csv") })
		})
	}
}

// BenchmarkStart times a new agent, which has no saved copy, until it enforces the service's rules.
func BenchmarkStart(b *testing.B) {
	for _, s := range sizes {
		b.Run(s.name, func(b *testing.B) {
			o := newOperator(b)
			o.rest(b, http.MethodPut, "/document?name=all", apitypes.Save{Text: o.nextDocument(s.documentRules)})
			token := o.spillctl(b, "token", "create", "--service", "bench")
			start := func(b *testing.B, cfg agent.Config) {
				cfg.StateDir = b.TempDir()
				o.agent = assert.Must(agent.New(b.Context(), cfg))
				o.waitUntilEnforced(b, "10.0.0.1")
				b.StopTimer()
				assert.OK(b, o.agent.Close())
				b.StartTimer()
			}
			direct, joined := load.Config(b, ""), load.Config(b, "")
			direct.Etcd, joined.Join, joined.JoinToken = o.Etcd, o.JoinURL, token
			runAction(b, "etcd", func(b *testing.B) { start(b, direct) })
			runAction(b, "join", func(b *testing.B) { start(b, joined) })
		})
	}
}
