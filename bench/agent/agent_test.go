// Package agent times whole decisions, through Admit and the middleware, beside peers.
package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"

	"github.com/spillway-go/spillway/bench/internal/load"
	"github.com/spillway-go/spillway/pkg/agent"
	"github.com/spillway-go/spillway/pkg/breaker"
)

const (
	clients = 1000
	// perAddressRule is never exhausted.
	perAddressRule = "- {name: api, match: {path: /api/**}, key: '{ip}', rate: 1000000}\n"
)

var errWrongOutcome = errors.New("the call had the wrong outcome")

func newAgent(b *testing.B, document string) *agent.Agent {
	return load.Agent(b, load.Config(b, document))
}

// runOnEachCore runs a call on every core, for the clients in round-robin order.
func runOnEachCore(b *testing.B, call load.Call) {
	load.OnEachCore(b, clients, func() load.Call { return call })
}

func checkOutcome(ok bool) error {
	if !ok {
		return errWrongOutcome
	}
	return nil
}

func buildPathRules(n int) string {
	var document strings.Builder
	for i := range n - 1 {
		fmt.Fprintf(&document, "- {name: r%d, match: {path: /r/%[1]d}, rate: 1}\n", i)
	}
	return document.String() + perAddressRule
}

// exhaustedRule admits each client once, and then refuses it.
var exhaustedRule = strings.Replace(perAddressRule, "rate: 1000000", "rate: 1, period: 1h", 1)

func BenchmarkAdmit(b *testing.B) {
	b.Run("x-time-rate", func(b *testing.B) {
		limiter := rate.NewLimiter(1e12, 1e9)
		runOnEachCore(b, func(int) error { return checkOutcome(limiter.Allow()) })
	})
	for _, c := range []struct {
		name, document string
		admitted       bool
	}{
		{"no-rule", "", true},
		{"per-ip", perAddressRule, true},
		{"refused", exhaustedRule, false},
		{"10-rules", buildPathRules(10), true},
		{"10000-rules", buildPathRules(10_000), true},
	} {
		b.Run(c.name, func(b *testing.B) {
			a, ctx := newAgent(b, c.document), context.Background()
			call := func(client int) error {
				permit := a.Admit(ctx, agent.Request{Method: "GET", Path: "/api/orders", IP: load.Address(client)})
				permit.Done(nil)
				return checkOutcome(permit.Admitted() == c.admitted)
			}
			for client := range clients {
				_ = call(client)
			}
			runOnEachCore(b, call)
		})
	}
}

func BenchmarkMiddleware(b *testing.B) {
	ok := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	peers := make([]string, clients)
	for i := range peers {
		peers[i] = netip.AddrPortFrom(load.Address(i), 40000).String()
	}
	run := func(name string, expected int, handler func(*testing.B) http.Handler) {
		b.Run(name, func(b *testing.B) {
			h := handler(b)
			connect := func() load.Call {
				w, r := load.NewDiscard(), httptest.NewRequest("GET", "/api/orders", nil)
				return func(client int) error {
					r.RemoteAddr = peers[client]
					return w.Serve(h, r, expected)
				}
			}
			for client, call := 0, connect(); client < clients; client++ {
				_ = call(client)
			}
			load.OnEachCore(b, clients, connect)
		})
	}
	// The least that a middleware with overload control must do: read the address,
	// read the clock before and after, and set three headers.
	run("floor", 200, func(*testing.B) http.Handler {
		start := time.Now()
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			peer, _ := netip.ParseAddrPort(r.RemoteAddr)
			h, values, began := w.Header(), []string{"1000000", "999999", "1"}, time.Since(start)
			h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[:1], values[1:2], values[2:]
			ok(w, r)
			if time.Since(start) < began || !peer.IsValid() {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
	})
	run("httprate", 200, func(*testing.B) http.Handler { return httprate.LimitByIP(1e9, time.Second)(ok) }) //nolint:staticcheck // the peer's own per-IP limiter
	run("spillway", 200, func(b *testing.B) http.Handler { return newAgent(b, perAddressRule).Middleware(ok) })
	run("spillway-refused", 429, func(b *testing.B) http.Handler { return newAgent(b, exhaustedRule).Middleware(ok) })
}

func BenchmarkClosedBreaker(b *testing.B) {
	b.Run("gobreaker", func(b *testing.B) {
		cb := gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{})
		runOnEachCore(b, func(int) error {
			_, err := cb.Execute(func() (struct{}, error) { return struct{}{}, nil })
			return err
		})
	})
	b.Run("spillway", func(b *testing.B) {
		cb, _ := breaker.New(breaker.Config{})
		runOnEachCore(b, func(client int) error {
			ticket, _, ok := cb.Allow(breaker.Caller{Client: uint64(client)})
			ticket.Done(breaker.Success, time.Millisecond)
			return checkOutcome(ok)
		})
	})
}
