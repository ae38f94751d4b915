package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

const onePerAddress = "key: {ip}\nrate: 1\nperiod: 1m"

func TestAnUntrustedPeerCannotChooseItsAddress(t *testing.T) {
	r := newFixture(t, onePerAddress, agent.Config{}, handleHello)
	r.assertStatus(200, newGetRequest("/", "peer", "10.0.0.1:1", "X-Forwarded-For", "192.0.2.1"))
	r.assertStatus(429, newGetRequest("/", "peer", "10.0.0.1:2", "X-Forwarded-For", "192.0.2.2"))
	assert.Equal(t, "problems", r.getMetric("problems"), 1)
	assert.Equal(t, "the log gives the fix", r.log.Has("10.0.0.1 forwards requests but is not trusted"), true)
}

func TestATrustedProxyGivesTheRightmostUntrustedHop(t *testing.T) {
	r := newFixture(t, onePerAddress, agent.Config{TrustedProxies: []string{"10.0.0.0/8"}}, handleHello)
	r.assertStatus(200, newGetRequest("/", "peer", "10.0.0.1:1", "X-Forwarded-For", "192.0.2.66, 198.51.100.7"))
	r.assertStatus(429, newGetRequest("/", "peer", "198.51.100.7:1"))
	r.assertStatus(200, newGetRequest("/", "peer", "192.0.2.66:1"))
}

func TestIPv6IsKeyedByItsNetwork(t *testing.T) {
	r := newFixture(t, onePerAddress, agent.Config{}, handleHello)
	r.assertStatus(200, newGetRequest("/", "peer", "[2001:db8::1]:1"))
	r.assertStatus(429, newGetRequest("/", "peer", "[2001:db8::2]:1"))
	r.assertStatus(200, newGetRequest("/", "peer", "[2001:db8:0:1::1]:1"))
}

func TestOtherSpellingsOfAPathShareItsLimit(t *testing.T) {
	r := newFixture(t, "{match: {path: /a/b}, rate: 1, period: 1m}", agent.Config{}, handleHello)
	r.assertStatus(200, newGetRequest("/a/b"))
	for _, path := range []string{"/a//b", "/a/./b", "/a/%62", "/a/b/", "/a/c/../b", "/a%2Fb", "http://example.com/a/b?x=1"} {
		r.assertStatus(429, newGetRequest(path))
	}
	r.assertStatus(200, newGetRequest("/a/%2562"))
	r.assertStatus(200, newGetRequest("/a/b%3Fc"))
}

func TestARefusalHasAReasonAndARetryDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "{name: api, rate: 1, period: 106ms}", agent.Config{Headers: agent.BothHeaders}, handleHello)
		r.assertStatus(200, newGetRequest("/"))
		w := r.assertStatus(429, newGetRequest("/"))
		for name, expected := range map[string]string{
			"Retry-After": "1", "X-RateLimit-Limit": "1", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1",
			"RateLimit": `"api";r=0;t=1;a=0;w=1`, "RateLimit-Policy": `"api";q=1`,
			"Content-Type": "application/problem+json", "X-Spillway-Reason": "quota",
		} {
			assert.Equal(t, name, w.Header().Get(name), expected)
		}
		assert.Equal(t, "body", w.Body.String(), `{"title":"Too Many Requests","status":429,"detail":"the rate limit is exceeded","reason":"quota","rule":"api"}`+"\n")
		time.Sleep(106 * time.Millisecond)
		r.assertStatus(200, newGetRequest("/"))
	})
}

func TestHugeLimitsAreNotTruncatedInHeaders(t *testing.T) {
	h := newFixture(t, "{rate: 999999999999, period: 1h}", agent.Config{}, handleHello).assertStatus(200, newGetRequest("/")).Header()
	assert.Equal(t, "headers", h.Get("X-RateLimit-Limit")+" "+h.Get("X-RateLimit-Remaining")+" "+h.Get("X-RateLimit-Reset"), "999999999999 999999999998 1")
}

func TestACostThatCanNeverFitHasNoRetryAfter(t *testing.T) {
	h := newFixture(t, "{rate: 10, burst: 20, cost: query.n}", agent.Config{}, handleHello).assertStatus(429, newGetRequest("/?n=200")).Header()
	assert.Equal(t, "headers", fmt.Sprint(h["X-Spillway-Reason"], h["Retry-After"], h["X-Ratelimit-Remaining"]), "[cost] [] [20]")
}

func TestALeakyBucketPacesAndACancelledWaitIsRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "{algorithm: leaky_bucket, rate: 10}", agent.Config{}, handleHello)
		start := time.Now()
		for range 3 {
			r.assertStatus(200, newGetRequest("/"))
		}
		assert.Equal(t, "time for three", time.Since(start), 200*time.Millisecond)

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*time.Millisecond, cancel)
		assert.Equal(t, "reason", r.Admit(ctx, agent.Request{}).Reason, agent.ReasonCancelled)
		next := r.Admit(t.Context(), agent.Request{})
		next.Done(nil)
		assert.Equal(t, "outcome", next.Outcome, agent.Delayed)
		assert.Equal(t, "time for the next", time.Since(start), 300*time.Millisecond)
	})
}

func TestOnlyFailedLoginsCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var guesses atomic.Int32
		r := newFixture(t, "{key: '{body.user}', rate: 3, period: 1m, count_when: response.status == 401}", agent.Config{}, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(10 * time.Millisecond)
			if r.FormValue("password") != "right" {
				guesses.Add(1)
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
		login := func(form string) *http.Request {
			req := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader(form))
			req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			return req
		}
		for range 10 {
			r.assertStatus(200, login("user=alice&password=right"))
		}
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { r.serve(login("user=alice&password=wrong")) })
		}
		wg.Wait()
		assert.Equal(t, "guesses", guesses.Load(), 3)
		r.assertStatus(200, login("user=bob&password=right"))
	})
}

func TestTheHandlerGetsAllOfABodyThatARuleRead(t *testing.T) {
	r := newFixture(t, "{key: '{body.user}', rate: 1, period: 1m}", agent.Config{}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	body := `{"user": "alice", "photo": "` + strings.Repeat("x", 1<<20) + `"}`
	w := r.assertStatus(200, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
	assert.Equal(t, "the body is intact", w.Body.String() == body, true)
	// JSON too long to inspect shares one counter.
	r.assertStatus(429, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(strings.Replace(body, "alice", "bob", 1))))
}

const onePerUser = "{key: 'user:{jwt.sub}', rate: 1, period: 1m}"

func TestAForgedTokenIsChargedToNoUser(t *testing.T) {
	secret := []byte(strings.Repeat("s", 32))
	bearer := func(key []byte) string {
		token, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": "alice"}).SignedString(key)
		return "Bearer " + token
	}
	r := newFixture(t, onePerUser, agent.Config{JWT: agent.JWT{HMACSecret: secret}}, handleHello)
	r.assertStatus(200, newGetRequest("/", "Authorization", bearer([]byte("forged"))))
	remainingQuota, _ := r.Remaining("rule", "user:alice")
	assert.Equal(t, "left", remainingQuota.Remaining, 1)
	r.assertStatus(200, newGetRequest("/", "Authorization", bearer(secret)))
	r.assertStatus(429, newGetRequest("/", "Authorization", bearer(secret), "peer", "198.51.100.1:1"))
	assert.Equal(t, "problems", r.getMetric("problems"), 0)
}

func TestTheHostProgramCanSupplyClaimsAndAttributes(t *testing.T) {
	r := newFixture(t, "{key: '{jwt.sub}:{attrs.shop}', rate: 1, period: 1m, missing_key: refuse}", agent.Config{}, handleHello)
	assert.Equal(t, "the log names what is lacking", r.log.Has("the rule uses jwt.*"), true)
	r.assertStatus(429, newGetRequest("/"))
	ctx := agent.WithAttrs(agent.WithClaims(t.Context(), map[string]any{"sub": "alice"}), map[string]string{"shop": "a"})
	assert.Equal(t, "peek", r.Peek(ctx, agent.Request{}).Remaining, 1)
	r.assertStatus(200, newGetRequest("/").WithContext(ctx))
	r.assertStatus(429, newGetRequest("/").WithContext(ctx))
	assert.Equal(t, "problems", r.getMetric("problems"), 0)
}

func TestMissingInputsAreReported(t *testing.T) {
	r := newFixture(t, "{key: '{geo.country}', rate: 1, scope: global, fallback: {func: cheap}}", agent.Config{}, handleHello)
	for _, text := range []string{"Config.GeoIPFile", "no Redis", "Config.Fallbacks"} {
		assert.Equal(t, text, r.log.Has(text), true)
	}
}

func TestABlockedKeyIsDisconnectedUnlessThePeerIsAProxy(t *testing.T) {
	r := newFixture(t, onePerAddress+"\nescalate: {block_after: 1, for: 1h}", agent.Config{TrustedProxies: []string{"10.0.0.1"}}, handleHello)
	r.serve(newGetRequest("/"))
	r.serve(newGetRequest("/"))
	assert.Equal(t, "direct", r.assertStatus(429, newGetRequest("/")).Header().Get("Connection"), "close")
	assert.Equal(t, "proxied", r.assertStatus(429, newGetRequest("/", "peer", "10.0.0.1:1", "X-Forwarded-For", "192.0.2.1")).Header().Get("Connection"), "")
}

func TestClientsAddNoMetricSeries(t *testing.T) {
	// On a busy machine, overload control may delay a request, which adds the series of that outcome.
	r := newFixture(t, "- {key: '{ip}', rate: 1, period: 1h}\n- {adaptive: {strategy: off}}", agent.Config{}, handleHello)
	visit := func(n int) {
		permit := r.Admit(t.Context(), agent.Request{IP: netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})})
		permit.Done(nil)
	}
	visit(0)
	visit(0)
	_, before := r.sumMetric("")
	for n := range 1_000_000 {
		visit(n)
	}
	requests, after := r.sumMetric("requests_total")
	assert.Equal(t, "requests", requests, 1_000_002)
	assert.Equal(t, "series", after, before)
}

func TestAdmit(t *testing.T) {
	r := newFixture(t, "{concurrency: 1, breaker: {min_requests: 2, error_rate: 1}}", agent.Config{}, handleHello)
	first := r.Admit(t.Context(), agent.Request{})
	second := r.Admit(t.Context(), agent.Request{})
	refusal, _ := errors.AsType[*agent.Error](second.Err())
	assert.Equal(t, "reason", refusal.Decision.Reason, agent.ReasonConcurrency)
	second.Done(nil)
	first.Done(context.Canceled)
	first.Done(io.EOF)
	for _, err := range []error{refusal, io.EOF, io.EOF} {
		permit := r.Admit(t.Context(), agent.Request{})
		assert.Equal(t, "error", permit.Err(), nil)
		permit.Done(err)
	}
	assert.Equal(t, "reason", r.Admit(t.Context(), agent.Request{}).Reason, agent.ReasonBreaker)
}

func TestRemainingTakesNoOverrideByCondition(t *testing.T) {
	r := newFixture(t, `{key: "{jwt.sub}", rate: 100, overrides: [{when: "!has(jwt.sub)", rate: 5}]}`, agent.Config{}, handleHello)
	d, _ := r.Remaining("rule", "alice")
	assert.Equal(t, "limit", d.Limit, 100)
}
