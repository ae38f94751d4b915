package compatibility

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
	"github.com/spillway-go/spillway/pkg/agent"
)

// loadTimeout is long because a test machine may be under load.
const loadTimeout = time.Minute

// savedRulesName returns the file name that the first release used for an etcd endpoint.
func savedRulesName(endpoint string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", "shop", []string{endpoint}))
	return fmt.Sprintf("shop-%x.rules", sum[:8])
}

func TestSavedRules(t *testing.T) {
	stored := decodeFixture[manifest](t, "manifest.json")
	assert.Equal(t, "file name", savedRulesName(stored.EtcdEndpoint), stored.SavedRulesName)

	// A proxy without a target simulates an etcd that is down.
	endpoint, directory := etcdtest.NewProxy(t, "").Endpoint(), t.TempDir()
	assert.OK(t, os.WriteFile(filepath.Join(directory, savedRulesName(endpoint)), readFixture("saved.rules"), 0o600))
	assertLimits(t, startAgent(t, agent.Config{Etcd: []string{endpoint}, StateDir: directory, EtcdWait: time.Millisecond}))
}

func TestStoredResetClearsUsage(t *testing.T) {
	etcd := etcdtest.New(t)
	var reset etcdEntry
	for _, entry := range decodeFixture[[]etcdEntry](t, "etcd.json") {
		switch {
		case strings.HasPrefix(entry.Key, etcdkeys.RulesPrefix):
			etcd.Put(entry.Key, entry.Value)
		case strings.HasPrefix(entry.Key, etcdkeys.ResetsPrefix):
			reset = entry
		}
	}
	a := startAgent(t, agent.Config{Etcd: etcd.Endpoints(), StateDir: t.TempDir(), EtcdWait: loadTimeout})
	request := agent.Request{Path: "/api/items", Header: map[string][]string{"X-User": {"permanent"}}}
	a.Charge(t.Context(), request, 20)
	assert.Equal(t, "admitted before the reset", a.Peek(t.Context(), request).Admitted(), false)

	etcd.Put(reset.Key, reset.Value)
	assert.WaitUntil(t, "the reset is applied", func() bool { return a.Peek(t.Context(), request).Remaining == 20 })
}
