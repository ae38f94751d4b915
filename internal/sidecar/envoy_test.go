package sidecar_test

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/spillway-go/spillway/internal/sidecar"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
)

func dial(t *testing.T, address string) *grpc.ClientConn {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	assert.OK(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// envoy calls the service through Envoy's own stubs.
type envoy struct {
	rls.RateLimitServiceClient
	t      *testing.T
	domain string
}

func (r *fixture) envoy(domain string) envoy {
	return envoy{rls.NewRateLimitServiceClient(dial(r.t, r.GRPCAddr)), r.t, domain}
}

// newDescriptor takes "key=value".
func newDescriptor(pairs ...string) *common.RateLimitDescriptor {
	d := new(common.RateLimitDescriptor)
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		d.Entries = append(d.Entries, &common.RateLimitDescriptor_Entry{Key: key, Value: value})
	}
	return d
}

func withHits(d *common.RateLimitDescriptor, hits int64) *common.RateLimitDescriptor {
	d.HitsAddend, d.IsNegativeHits = wrapperspb.UInt64(uint64(max(hits, -hits))), hits < 0
	return d
}

func (e envoy) try(hits uint32, descriptors ...*common.RateLimitDescriptor) (*rls.RateLimitResponse, error) {
	return e.ShouldRateLimit(e.t.Context(), &rls.RateLimitRequest{Domain: e.domain, HitsAddend: hits, Descriptors: descriptors})
}

func (e envoy) call(hits uint32, descriptors ...*common.RateLimitDescriptor) *rls.RateLimitResponse {
	e.t.Helper()
	response, err := e.try(hits, descriptors...)
	assert.OK(e.t, err)
	assert.OK(e.t, response.ValidateAll())
	return response
}

// assertStatuses compares the overall code, and each status's code and remaining quota.
func (e envoy) assertStatuses(expected string, hits uint32, descriptors ...*common.RateLimitDescriptor) {
	e.t.Helper()
	response := e.call(hits, descriptors...)
	got := response.OverallCode.String() + ":"
	for _, s := range response.Statuses {
		got += " " + s.Code.String()
		if s.CurrentLimit != nil {
			got += fmt.Sprint("/", s.LimitRemaining)
		}
	}
	assert.Equal(e.t, fmt.Sprint(descriptors), got, expected)
}

func TestEnvoyHasAStatusForEachDescriptorAndChargesAllOrNone(t *testing.T) {
	e := start(t, perUser).envoy("shop")
	e.assertStatuses("OK: OK/9", 0, newDescriptor("user=a"))
	e.assertStatuses("OK: OK/5 OK OK/6", 4, newDescriptor("user=a"), newDescriptor("other=x"), newDescriptor("user=b"))
	e.assertStatuses("OVER_LIMIT: OK/6 OVER_LIMIT/5 OK/10", 6, newDescriptor("user=b"), newDescriptor("user=a"), newDescriptor("user=c"))
	e.assertStatuses("OK: OK/0 OK/1 OK/5", 5, newDescriptor("user=a"), newDescriptor("user=b"), newDescriptor("user=c"))

	refusal := e.call(0, newDescriptor("user=a"))
	assertContains(t, "headers", fmt.Sprint(refusal.ResponseHeadersToAdd), "retry-after")
	assertContains(t, "body", string(refusal.RawBody), `"rule":"api"`)
	if reset := refusal.Statuses[0].DurationUntilReset; reset.Seconds < 3000 || reset.Seconds > 3600 {
		t.Errorf("the reset is in %v, expected within the hour", reset)
	}
}

func TestEnvoyHitsOfADescriptor(t *testing.T) {
	e := start(t, perUser).envoy("shop")
	user := func(hits int64) *common.RateLimitDescriptor { return withHits(newDescriptor("user=a"), hits) }
	e.assertStatuses("OK: OK/10", 5, user(0))
	e.assertStatuses("OK: OK/7", 5, user(3))
	e.assertStatuses("OK: OK/9", 0, user(-2))
	// A cost that arrives after the response counts although it does not fit.
	e.assertStatuses("OVER_LIMIT: OVER_LIMIT/0", 0, user(12))
	e.assertStatuses("OVER_LIMIT: OVER_LIMIT/0", 0, user(0))
	e.assertStatuses("OK: OK/0", 0, user(-1))
	e.assertStatuses("OK: OK/2", 0, user(-4))
	e.assertStatuses("OK: OK/10", 0, user(-math.MaxInt64))

	negative := newDescriptor("user=b")
	e.assertStatuses("OK: OK/4", 6, negative)
	negative.IsNegativeHits = true
	e.assertStatuses("OK: OK/6", 2, negative)
}

func TestEnvoyLimitOfADescriptor(t *testing.T) {
	limited := func(user string, rate uint32) *common.RateLimitDescriptor {
		d := newDescriptor("user=" + user)
		d.Limit = &common.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: rate, Unit: typev3.RateLimitUnit_YEAR, UnitMultiplier: wrapperspb.UInt32(10)}
		return d
	}
	e := start(t, perUser).envoy("shop")
	e.assertStatuses("OK: OK/0", 20, limited("a", 20))
	e.assertStatuses("OVER_LIMIT: OVER_LIMIT/0", 0, limited("a", 20))
	e.assertStatuses("OK: OK/4", 0, limited("a", 25))
	e.assertStatuses("OK: OK/1 OK/9", 0, limited("b", 2), newDescriptor("user=a"))
	e.assertStatuses("OVER_LIMIT: OVER_LIMIT/0", 0, limited("c", 0))
	limit := e.call(0, limited("d", 7)).Statuses[0].CurrentLimit
	assert.Equal(t, "limit", fmt.Sprint(limit.RequestsPerUnit, limit.Unit, limit.UnitMultiplier.GetValue()), "7 YEAR 10")

	start(t, perUser, func(c *sidecar.Config) { c.Agent.Mode = "shadow" }).envoy("shop").assertStatuses("OK: OK", 0, limited("a", 0))
}

func TestEnvoyLimitsFitTheProtocol(t *testing.T) {
	for rule, expected := range map[string]string{
		"rate: 100, burst: 20":                 "100 SECOND 0 19",
		"rate: 5, period: 90s":                 "5 SECOND 90 4",
		"rate: 5, period: 100ms":               "50 SECOND 0 4",
		"rate: 5, period: 2h":                  "5 HOUR 2 4",
		"rate: 5, period: month, scope: local": "5 MONTH 0 4",
		"rate: 1e11, period: 1m":               "4294967295 MINUTE 0 4294967295",
	} {
		s := start(t, "{name: r, "+rule+"}").envoy("shop").call(0, newDescriptor("a=b")).Statuses[0]
		assert.Equal(t, rule, fmt.Sprint(s.CurrentLimit.RequestsPerUnit, s.CurrentLimit.Unit, s.CurrentLimit.UnitMultiplier.GetValue(), s.LimitRemaining), expected)
		assert.Equal(t, "name", s.CurrentLimit.Name, "r")
	}
}

func TestEnvoyIsNeverDelayed(t *testing.T) {
	e := start(t, "{rate: 1, period: 1h, max_wait: 2h}").envoy("shop")
	e.assertStatuses("OK: OK/0", 0, newDescriptor("a=b"))
	e.assertStatuses("OVER_LIMIT: OVER_LIMIT/0", 0, newDescriptor("a=b"))
}

func TestEnvoyDescribesAnHTTPRequest(t *testing.T) {
	e := start(t, `{match: {path: /login, methods: POST, host: shop.test, when: 'headers["x-plan"] == "free"'}, key: "{ip}", rate: 1, period: 1h}`).envoy("shop")
	from := func(ip string) *common.RateLimitDescriptor {
		return newDescriptor("remote_address="+ip, "spillway.method=POST", "spillway.host=shop.test:443", "spillway.path=/login?a", "spillway.headers.x-plan=free")
	}
	e.assertStatuses("OK: OK/0", 0, from("192.0.2.1"))
	e.assertStatuses("OK: OK/0", 0, from("192.0.2.2"))
	e.assertStatuses("OVER_LIMIT: OVER_LIMIT/0", 0, from("192.0.2.1"))
	e.assertStatuses("OK: OK", 0, newDescriptor("remote_address=192.0.2.1"))
}

func TestEnvoyRejectsMalformedCalls(t *testing.T) {
	r := start(t, perUser)
	noUnit := newDescriptor("user=a")
	noUnit.Limit = &common.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 1}
	_, noDomain := r.envoy("").try(0, newDescriptor("user=a"))
	_, noDescriptor := r.envoy("shop").try(0)
	_, badLimit := r.envoy("shop").try(0, newDescriptor("user=a"), noUnit)
	for _, err := range []error{noDomain, noDescriptor, badLimit} {
		assert.Equal(t, fmt.Sprint(err), status.Code(err), codes.InvalidArgument)
	}
	r.envoy("shop").assertStatuses("OK: OK/9", 0, newDescriptor("user=a"))
}

func TestEnvoyOverJSON(t *testing.T) {
	r := start(t, perUser)
	const call = `{"domain": "shop", "hits_addend": 6, "descriptors": [{"entries": [{"key": "user", "value": "a"}]}]}`
	first, second := r.post("/json", call), r.post("/json", call)
	assert.Equal(t, "statuses", fmt.Sprint(first.status, second.status), "200 429")
	assertContains(t, "first", strings.ReplaceAll(first.body, " ", ""), `"limitRemaining":4`)
	assertContains(t, "second", strings.ReplaceAll(second.body, " ", ""), `"overallCode":"OVER_LIMIT"`)
}

func TestEnvoyHealth(t *testing.T) {
	client := healthpb.NewHealthClient(dial(t, start(t, "").GRPCAddr))
	for _, name := range []string{"", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"} {
		response, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: name})
		assert.OK(t, err)
		assert.Equal(t, name, response.Status, healthpb.HealthCheckResponse_SERVING)
	}
}

func TestDomainsFromFiles(t *testing.T) {
	r := start(t, perUser, func(c *sidecar.Config) { c.Domains = map[string]string{"mail": writeFile(t, "mail.yaml", perUser)} })
	r.envoy("shop").assertStatuses("OK: OK/7", 3, newDescriptor("user=a"))
	r.envoy("mail").assertStatuses("OK: OK/9", 0, newDescriptor("user=a"))
	r.envoy("typo").assertStatuses("OK: OK", 0, newDescriptor("user=a"))
	assertContains(t, "log", r.log.String(), "domain=typo")
	assertContains(t, "metrics", r.metrics(), `spillway_requests_total{outcome="allowed",reason="",service="mail"} 1`)
	bytes := regexp.MustCompile(`spillway_key_bytes\S+ (\S+)`)
	r.envoy("mail").call(0, newDescriptor("user=b"), newDescriptor("user=c"))
	held := bytes.FindAllStringSubmatch(r.metrics(), -1)
	assert.Equal(t, "one budget for counters", held[0][1], held[1][1])
}

func TestDomainsFromEtcdAreBounded(t *testing.T) {
	etcd := etcdtest.New(t)
	etcd.Put("/limiter_rules/mail/api", perUser)
	r := start(t, "", func(c *sidecar.Config) { c.Agent.Etcd, c.Agent.StateDir = etcd.Endpoints(), t.TempDir() })
	e := r.envoy("mail")
	e.assertStatuses("OK: OK/9", 0, newDescriptor("user=a"))
	followed := 1
	for i := range 70 {
		other := e
		other.domain = fmt.Sprint("d", i)
		if _, err := other.try(0, newDescriptor("user=a")); err == nil {
			followed++
		}
	}
	assert.Equal(t, "domains followed", followed, 64)
	e.assertStatuses("OK: OK/8", 0, newDescriptor("user=a"))
}
