package agent_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

// newCacheFixture admits n requests, and then responds from the cache or with 429.
func newCacheFixture(t *testing.T, n int, cache string, handler http.HandlerFunc) *fixture {
	return newFixture(t, fmt.Sprintf("{rate: %d, period: 12h, fallback: {on: [quota], cache: %s}}", n, cache), agent.Config{CacheBytes: 100_000}, handler)
}

func withHeader(header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Add(header[i], header[i+1])
		}
		handleHello(w, r)
	}
}

func TestTheChainIsCacheThenFuncThenStatic(t *testing.T) {
	cheap := func(_ context.Context, req agent.Request, why agent.Decision) *agent.Response {
		switch req.Path {
		case "/func":
			return &agent.Response{Body: []byte("because " + why.Reason.String())}
		case "/panic":
			panic("boom")
		}
		return nil
	}
	r := newFixture(t, "{rate: 1, period: 1h, fallback: {on: [quota], cache: {ttl: 1m}, func: cheap, status: 202, body: later}}",
		agent.Config{Fallbacks: map[string]agent.FallbackFunc{"cheap": cheap}}, withHeader("Etag", "1"))
	r.assertStatus(200, newGetRequest("/cache"))
	for path, expected := range map[string]string{"/cache": "200 cache hello 1", "/func": "200 func because quota ", "/other": "202 static later ", "/panic": "202 static later "} {
		w := r.serve(newGetRequest(path))
		assert.Equal(t, path, fmt.Sprintf("%d %s %s %s", w.Code, w.Header().Get("X-Spillway-Fallback"), w.Body, w.Header().Get("Etag")), expected)
	}
	assert.Equal(t, "fallbacks", r.getMetric("requests_total", "fallback", "quota"), 4)
	assert.Equal(t, "refusals", r.getMetric("requests_total", "refused"), 0)
}

func TestAFallbackDoesNotCoverQuotasByDefault(t *testing.T) {
	r := newFixture(t, "{rate: 0, fallback: {status: 200}}", agent.Config{}, handleHello)
	r.assertStatus(429, newGetRequest("/"))
}

func TestTheCacheIsNeverSharedBetweenUsers(t *testing.T) {
	r := newCacheFixture(t, 1, "{ttl: 1m}", func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("X-Odd-Credential")
		handleHello(w, r)
	})
	alice := func(header ...string) *http.Request {
		return newGetRequest("/me", append(header, "X-Odd-Credential", "alice")...)
	}
	r.assertStatus(200, alice("Traceparent", "1"))
	r.assertStatus(200, alice("Traceparent", "2"))

	withCertificate := alice()
	withCertificate.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte("bob")}}}
	for _, other := range []*http.Request{
		newGetRequest("/me"), newGetRequest("/me", "X-Odd-Credential", "bob"), newGetRequest("/me?a=1", "X-Odd-Credential", "alice"),
		alice("peer", "192.0.2.2:1"), alice("Cookie", "a=b"), withCertificate,
		alice().WithContext(agent.WithClaims(t.Context(), map[string]any{"sub": "bob"})),
		alice().WithContext(agent.WithAttrs(t.Context(), map[string]string{"user": "bob"})),
	} {
		r.assertStatus(429, other)
	}
	assert.Equal(t, "refusals", r.getMetric("requests_total", "refused"), 8)
}

func TestTheCacheDistinguishesNumericClaims(t *testing.T) {
	r := newCacheFixture(t, 1, "{ttl: 1m}", handleHello)
	user := func(id int64) *http.Request {
		return newGetRequest("/me").WithContext(agent.WithClaims(t.Context(), map[string]any{"sub": id}))
	}
	r.assertStatus(200, user(5_000_001))
	r.assertStatus(200, user(5_000_001))
	r.assertStatus(429, user(5_000_002))
}

func TestAResponseLargerThanTheCacheEvictsNothing(t *testing.T) {
	r := newCacheFixture(t, 2, "{ttl: 1m}", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/large" {
			_, _ = w.Write(make([]byte, 200_000))
		}
	})
	r.assertStatus(200, newGetRequest("/small"))
	r.assertStatus(200, newGetRequest("/large"))
	r.assertStatus(200, newGetRequest("/small"))
}

func TestWhatTheCacheStoresAndShares(t *testing.T) {
	for _, c := range []struct {
		shared      bool
		header      []string
		same, other int
	}{
		{false, nil, 200, 429},
		{true, nil, 200, 200},
		{false, []string{"Cache-Control", "max-age=5, Public"}, 200, 200},
		{true, []string{"Cache-Control", "private"}, 200, 429},
		{true, []string{"Cache-Control", "no-store"}, 429, 429},
		{true, []string{"Cache-Control", "no-cache"}, 429, 429},
		{true, []string{"Cache-Control", "max-age=0, must-revalidate"}, 429, 429},
		{true, []string{"Set-Cookie", "a=b"}, 429, 429},
		{true, []string{"Vary", "*"}, 429, 429},
		{true, []string{"Vary", "accept, accept-language"}, 200, 429},
		{true, []string{"Vary", "Accept"}, 200, 200},
		{true, []string{"Content-Encoding", "br"}, 200, 429},
		{true, []string{"Content-Length", "99"}, 429, 429},
	} {
		t.Run(fmt.Sprint(c.shared, c.header), func(t *testing.T) {
			r := newCacheFixture(t, 1, fmt.Sprintf("{ttl: 1m, shared: %v}", c.shared), withHeader(c.header...))
			r.assertStatus(200, newGetRequest("/", "Accept-Language", "sv", "Accept-Encoding", "br"))
			r.assertStatus(c.same, newGetRequest("/", "Accept-Language", "sv", "Accept-Encoding", "br"))
			r.assertStatus(c.other, newGetRequest("/", "peer", "192.0.2.2:1"))
		})
	}
}

func TestALostPermissionEvictsButAnErrorDoesNot(t *testing.T) {
	for second, expected := range map[int]int{401: 429, 403: 429, 500: 200} {
		statuses := []int{200, second}
		r := newCacheFixture(t, 2, "{ttl: 1m}", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(statuses[0])
			statuses = statuses[1:]
		})
		r.assertStatus(200, newGetRequest("/"))
		r.assertStatus(second, newGetRequest("/"))
		r.assertStatus(expected, newGetRequest("/"))
	}
}

func TestTheCacheIsBoundedInAgeAndBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newCacheFixture(t, 20, "{ttl: 1m}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, strings.Repeat("x", 10_000)) })
		for i := range 20 {
			r.assertStatus(200, newGetRequest(fmt.Sprint("/", i)))
		}
		if bytes := r.getMetric("fallback_cache_bytes"); bytes < 80_000 || bytes > 100_000 {
			t.Fatalf("the cache holds %v bytes of 100000", bytes)
		}
		r.assertStatus(429, newGetRequest("/0"))
		time.Sleep(59 * time.Second)
		assert.Equal(t, "age", r.assertStatus(200, newGetRequest("/19")).Header().Get("Age"), "59")
		time.Sleep(time.Second)
		r.assertStatus(429, newGetRequest("/19"))
	})
}

func TestWhatOpensABreaker(t *testing.T) {
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		opens   bool
	}{
		"errors":     {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(502) }, true},
		"slow calls": {func(http.ResponseWriter, *http.Request) { time.Sleep(600 * time.Millisecond) }, true},
		"timeouts":   {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, true},
		"4xx":        {http.NotFound, false},
		"streams": {func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			time.Sleep(600 * time.Millisecond)
		}, false},
		"another Spillway's shedding": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Spillway-Reason", "cpu")
			w.WriteHeader(503)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newFixture(t, "breaker: {min_requests: 3, slow: 500ms, timeout: 1s}\nfallback: {on: [breaker], status: 200, body: sorry}", agent.Config{}, c.handler)
				for i := range 3 {
					r.serve(newGetRequest("/", "peer", fmt.Sprintf("192.0.2.%d:1", i)))
				}
				assert.Equal(t, "open", r.serve(newGetRequest("/", "peer", "192.0.2.9:1")).Body.String() == "sorry", c.opens)
			})
		})
	}
}

func TestOneClientsErrorsOpenNoBreakerForOthers(t *testing.T) {
	r := newFixture(t, "breaker: {}", agent.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/poison" {
			w.WriteHeader(500)
		}
	})
	for range 20 {
		r.assertStatus(500, newGetRequest("/poison"))
	}
	assert.Equal(t, "retry", r.assertStatus(503, newGetRequest("/poison")).Header().Get("Retry-After"), "5")
	r.assertStatus(200, newGetRequest("/", "peer", "192.0.2.2:1"))
}
