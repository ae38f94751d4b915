package agent_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
	"github.com/spillway-go/spillway/pkg/agent"
)

var jwtSecret = []byte("a secret that is long enough for HS256")

func newTokenRequest(claims jwt.MapClaims) *http.Request {
	return newGetRequest("/", "Authorization", "Bearer "+assert.Must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(jwtSecret)))
}

func TestSettingsConfigureIdentity(t *testing.T) {
	etcd := etcdtest.New(t)
	etcd.Put("/limiter_rules/shop/each", `{key: "{jwt.sub}", rate: 1, period: 3650d, scope: local}`)
	etcd.Put("/limiter_settings/_all", "{jwt_issuer: us, client_ip_header: X-Real-IP, trusted_proxies: [10.0.0.1]}")
	etcd.Put("/limiter_settings/shop", "jwt_audience: [blog, shop]")
	r := newFixture(t, "", agent.Config{Etcd: etcd.Endpoints(), JWT: agent.JWT{HMACSecret: jwtSecret}}, handleHello)
	r.assertStatus(http.StatusOK, newTokenRequest(jwt.MapClaims{"sub": "alice", "iss": "them", "aud": "shop"}))
	r.assertStatus(http.StatusOK, newTokenRequest(jwt.MapClaims{"sub": "alice", "iss": "us", "aud": "shop"}))
	r.assertStatus(http.StatusTooManyRequests, newTokenRequest(jwt.MapClaims{"sub": "alice", "iss": "us", "aud": "blog"}))
	ip, _ := r.ResolveClient("10.0.0.1:1", http.Header{"X-Forwarded-For": {"192.0.2.1"}, "X-Real-Ip": {"198.51.100.7"}})
	assert.Equal(t, "address", ip.String(), "198.51.100.7")
}

func TestTokenForAnotherAudienceIsReported(t *testing.T) {
	r := newFixture(t, `{key: "{jwt.sub}", rate: 1, period: 3650d, scope: local}`, agent.Config{JWT: agent.JWT{HMACSecret: jwtSecret}}, handleHello)
	r.assertStatus(http.StatusOK, newTokenRequest(jwt.MapClaims{"sub": "alice", "aud": "other-tenant"}))
	r.assertStatus(http.StatusOK, newTokenRequest(jwt.MapClaims{"sub": "alice"}))
	r.assertStatus(http.StatusTooManyRequests, newTokenRequest(jwt.MapClaims{"sub": "alice"}))
	assert.Equal(t, "problems", r.getMetric("problems"), 1)
	assert.Equal(t, "the log names the audience", strings.Contains(r.log.String(), "other-tenant"), true)
	assert.Equal(t, "the log names the setting", strings.Contains(r.log.String(), "jwt_audience"), true)
}

func TestClientIPHeader(t *testing.T) {
	const document = `{key: "{ip}", rate: 1, period: 3650d, scope: local}`
	newRequest := func(claimed string) *http.Request {
		return newGetRequest("/", "peer", "10.0.0.1:1", "X-Real-IP", "198.51.100.7", "X-Forwarded-For", claimed)
	}
	r := newFixture(t, document, agent.Config{TrustedProxies: []string{"10.0.0.1"}, ClientIPHeader: "x-real-ip"}, handleHello)
	r.assertStatus(http.StatusOK, newRequest("192.0.2.1"))
	r.assertStatus(http.StatusTooManyRequests, newRequest("192.0.2.2"))
	assert.Equal(t, "problems with a named header", r.getMetric("problems"), 0)

	r = newFixture(t, document, agent.Config{TrustedProxies: []string{"10.0.0.1"}}, handleHello)
	r.assertStatus(http.StatusOK, newRequest("198.51.100.7"))
	assert.Equal(t, "problems when the headers agree", r.getMetric("problems"), 0)
	r.assertStatus(http.StatusOK, newRequest("192.0.2.1"))
	assert.Equal(t, "problems when they disagree", r.getMetric("problems"), 1)
	assert.Equal(t, "the log names the setting", strings.Contains(r.log.String(), "client_ip_header"), true)
}
