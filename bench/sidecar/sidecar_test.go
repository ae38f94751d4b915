// Package sidecar compares the standalone agent's throughput, over loopback,
// with that of servers that do no limiting. The callers share the cores.
package sidecar

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"

	"github.com/spillway-go/spillway/bench/internal/load"
	"github.com/spillway-go/spillway/internal/sidecar"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

const (
	clients = 1000
	// perAddressRule is never exhausted.
	perAddressRule = "{name: api, key: '{ip}', rate: 10000000}"
)

func start(b *testing.B, upstream string) *sidecar.Server {
	return load.Sidecar(b, load.Config(b, perAddressRule), upstream)
}

func serve(b *testing.B, handler http.Handler) string {
	server := httptest.NewServer(handler)
	b.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func loadHTTP(b *testing.B, server string, request func(ip string) string) {
	requests := make([][]byte, clients)
	for i := range requests {
		requests[i] = []byte(request(load.Address(i).String()))
	}
	load.Concurrently(b, clients, func() load.Call { return load.HTTP(b, server, requests) })
}

var emptyHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// newFixedResponseHandler is the floor: what net/http takes to carry a check and its response.
func newFixedResponseHandler(body string, header http.Header) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		maps.Copy(w.Header(), header)
		_, _ = io.WriteString(w, body)
	}
}

func BenchmarkCheck(b *testing.B) {
	request := func(ip string) string {
		body := `{"method":"GET","path":"/api/items","ip":"` + ip + `"}`
		return fmt.Sprintf("POST /v1/check HTTP/1.1\r\nHost: agent\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	}
	b.Run("nothing", func(b *testing.B) { loadHTTP(b, serve(b, emptyHandler), request) })
	floor := newFixedResponseHandler(`{"allowed":true,"rule":"api","limit":10000000,"remaining":9999999,"reset":0.001}`, http.Header{"Content-Type": {"application/json"}})
	b.Run("fixed-answer", func(b *testing.B) { loadHTTP(b, serve(b, floor), request) })
	b.Run("spillway", func(b *testing.B) { loadHTTP(b, start(b, "").Addr, request) })
}

func BenchmarkForwardAuth(b *testing.B) {
	request := func(ip string) string {
		return "GET /v1/forward-auth HTTP/1.1\r\nHost: agent\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Host: shop.test\r\nX-Forwarded-Uri: /api/items\r\nX-Forwarded-For: " + ip + "\r\n\r\n"
	}
	b.Run("nothing", func(b *testing.B) { loadHTTP(b, serve(b, emptyHandler), request) })
	floor := newFixedResponseHandler("", http.Header{"X-Ratelimit-Limit": {"10000000"}, "X-Ratelimit-Remaining": {"9999999"}, "X-Ratelimit-Reset": {"1"}})
	b.Run("fixed-answer", func(b *testing.B) { loadHTTP(b, serve(b, floor), request) })
	b.Run("spillway", func(b *testing.B) { loadHTTP(b, start(b, "").Addr, request) })
}

func BenchmarkProxy(b *testing.B) {
	request := func(ip string) string {
		return "GET /api/items HTTP/1.1\r\nHost: shop.test\r\nX-Forwarded-For: " + ip + "\r\n\r\n"
	}
	page := strings.Repeat("x", 1024)
	upstream := &url.URL{Scheme: "http", Host: serve(b, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) }))}
	// By default it keeps only two idle connections.
	for _, bare := range []struct {
		name string
		idle int
	}{{"bare", http.DefaultMaxIdleConnsPerHost}, {"bare-keeping-connections", load.Callers}} {
		b.Run(bare.name, func(b *testing.B) {
			proxy, transport := httputil.NewSingleHostReverseProxy(upstream), &http.Transport{MaxIdleConnsPerHost: bare.idle}
			proxy.Transport = transport
			defer transport.CloseIdleConnections()
			loadHTTP(b, serve(b, proxy), request)
		})
	}
	b.Run("spillway", func(b *testing.B) { loadHTTP(b, start(b, upstream.String()).Addr, request) })
}

type alwaysOK struct {
	rls.UnimplementedRateLimitServiceServer
}

func (alwaysOK) ShouldRateLimit(context.Context, *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	return &rls.RateLimitResponse{OverallCode: rls.RateLimitResponse_OK}, nil
}

func loadGRPC(b *testing.B, server string) {
	descriptors := make([]map[string]string, clients)
	for i := range descriptors {
		descriptors[i] = map[string]string{"remote_address": load.Address(i).String()}
	}
	call := load.Envoy(b, server, descriptors)
	load.Concurrently(b, clients, func() load.Call { return call })
}

func BenchmarkEnvoy(b *testing.B) {
	// The agent keeps goroutines for calls, which any server could.
	for _, idle := range []struct {
		name    string
		workers uint32
	}{{"nothing", 0}, {"nothing-with-workers", 64}} {
		b.Run(idle.name, func(b *testing.B) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			assert.OK(b, err)
			server := grpc.NewServer(grpc.NumStreamWorkers(idle.workers))
			rls.RegisterRateLimitServiceServer(server, alwaysOK{})
			go func() { _ = server.Serve(listener) }()
			defer server.Stop()
			loadGRPC(b, listener.Addr().String())
		})
	}
	b.Run("spillway", func(b *testing.B) { loadGRPC(b, start(b, "").GRPCAddr) })
}
