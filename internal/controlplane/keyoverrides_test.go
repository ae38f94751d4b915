package controlplane_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

// summarizeLayerStates returns the rule, the service and the state of each layer of key.
func (c client) summarizeLayerStates(key string) string {
	c.t.Helper()
	var lines []string
	for _, item := range get[apitypes.KeyOverrides](c, "/services/shop/key-overrides?key="+key).Items {
		for _, entry := range item.Stored {
			for _, layer := range entry.Layers {
				lines = append(lines, fmt.Sprintf("%s %s %s", item.Rule, entry.Service, layer.State))
			}
		}
	}
	return strings.Join(lines, "; ")
}

func TestServiceLayersPrecedeSharedLayers(t *testing.T) {
	p := startEmbedded(t)
	service := newTestService(t, p.Etcd)
	p.put(etcdkeys.DocumentKey(etcdkeys.AllServices, "api"), twoPerHourRule)
	for _, user := range []string{"granted", "scheduled", "expired", "replaced", "concurrent"} {
		p.put(etcdkeys.OverrideKey(etcdkeys.AllServices, "api", "user:"+user), "rate: 5")
	}
	p.put(etcdkeys.OverrideKey(etcdkeys.AllServices, "api", "user:blocked"), "rate: 0")
	for _, key := range []string{"user:granted", "user:blocked"} {
		call[apitypes.Granted](p.client, "POST /services/shop/grant", apitypes.Grant{Name: "api", Key: key, Amount: "3"})
	}
	call[apitypes.Entry](p.client, "POST "+override("api", "user:scheduled"), apitypes.AddLayer{Fields: map[string]any{"rate": 9}, Starts: new(time.Now().Add(time.Hour))})
	p.save(override("api", "user:expired"), "{rate: 9, expires: 2020-01-01T00:00:00Z}", 0)
	p.addLayer("user:replaced", "", map[string]any{"rate": 1})
	p.addLayer("user:concurrent", "1h", map[string]any{"concurrency": 4})

	for _, c := range []struct {
		user, ownState, sharedState string
		expectedCount               int
	}{
		{"granted", "in_effect", "in_effect", 8},
		{"blocked", "superseded", "in_effect", 0},
		{"scheduled", "scheduled", "in_effect", 5},
		{"expired", "expired", "in_effect", 5},
		{"replaced", "in_effect", "superseded", 1},
		{"concurrent", "in_effect", "superseded", 5},
	} {
		assert.Equal(t, c.user+": admitted requests", service.countAllowed(c.user), c.expectedCount)
		assert.Equal(t, c.user+": layers", p.summarizeLayerStates("user:"+c.user), "_all/api shop "+c.ownState+"; _all/api _all "+c.sharedState)
	}
}

func TestKeyOverridesFollowRuleOwnership(t *testing.T) {
	p := startEmbedded(t)
	for _, service := range []string{"shop", etcdkeys.AllServices} {
		p.put(etcdkeys.DocumentKey(service, "api"), perUser)
		p.put(etcdkeys.OverrideKey(service, "api", "user:ann"), "rate: 7")
	}
	p.save(document("other"), "{key: 'org:{headers.x-org}', rate: 1}", 0)
	p.save(document("slots"), "{key: 'user:{headers.x-user}', concurrency: 1, overrides: [{key: 'user:ann', concurrency: 2}]}", 0)
	p.put(etcdkeys.OverrideKey("shop", "slots", "user:ann"), "burst: 3")

	assert.Equal(t, "layers", p.summarizeLayerStates("user:ann"), "api shop in_effect; slots shop invalid; _all/api _all in_effect")
	items := get[apitypes.KeyOverrides](p.client, "/services/shop/key-overrides?key=user:ann").Items
	assert.Equal(t, "rule count", len(items), 3)
	assert.Equal(t, "overrides in documents", fmt.Sprint(items[0].InDocument, items[1].InDocument), "false true")
}
