//go:build external

package sidecar_test

import (
	"testing"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/spillway-go/spillway/internal/sidecar"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/redistest"
)

func TestAgentsShareGlobalLimits(t *testing.T) {
	const rules = perUser + "  scope: global\n"
	url := redistest.Start(t).URL()
	onRedis := func(c *sidecar.Config) {
		c.Agent.Redis, c.Agent.RedisDeadline, c.Domains = url, time.Minute, map[string]string{"mail": writeFile(t, "mail.yaml", rules)}
	}
	first, second := start(t, rules, onRedis), start(t, rules, onRedis)
	one, other := first.envoy("shop"), second.envoy("shop")

	one.assertStatuses("OK: OK/4", 6, newDescriptor("user=a"))
	other.assertStatuses("OVER_LIMIT: OK/10 OVER_LIMIT/4", 5, newDescriptor("user=b"), newDescriptor("user=a"))
	assert.WaitUntil(t, "the refund to b", func() bool { return decode(t, first.get("/v1/quota?rule=api&key=user:b")).Remaining == 10 })
	other.assertStatuses("OK: OK/6", 0, withHits(newDescriptor("user=a"), -2))
	assert.Equal(t, "by the check API", decode(t, first.post("/v1/check", `{"attrs": {"user": "a"}}`)).Remaining, 5)
	other.assertStatuses("OVER_LIMIT: OVER_LIMIT/0", 0, withHits(newDescriptor("user=a"), 12))
	one.assertStatuses("OVER_LIMIT: OVER_LIMIT/0", 0, withHits(newDescriptor("user=a"), 0))

	first.envoy("mail").assertStatuses("OK: OK/9", 0, newDescriptor("user=a"))
	second.envoy("mail").assertStatuses("OK: OK/8", 0, newDescriptor("user=a"))

	stated := newDescriptor("user=a")
	stated.Limit = &common.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 2, Unit: typev3.RateLimitUnit_YEAR}
	one.assertStatuses("OK: OK/1", 0, stated)
	other.assertStatuses("OK: OK/0", 0, stated)
	one.assertStatuses("OVER_LIMIT: OVER_LIMIT/0", 0, stated)
}
