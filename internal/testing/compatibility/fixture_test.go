package compatibility

import (
	"encoding/json/v2"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

var discardLogger = slog.New(slog.DiscardHandler)

type manifest struct {
	Captured       time.Time `json:"captured"`
	AdminToken     string    `json:"admin_token"`
	EditorToken    string    `json:"editor_token"`
	SessionCookie  string    `json:"session_cookie"`
	EtcdEndpoint   string    `json:"etcd_endpoint"`
	SavedRulesName string    `json:"saved_rules_name"`
}

type etcdEntry struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

func readFixture(name string) []byte {
	return assert.Must(os.ReadFile(filepath.Join("testdata", "v1", name)))
}

func decodeFixture[T any](t *testing.T, name string) (value T) {
	t.Helper()
	assert.OK(t, json.Unmarshal(readFixture(name), &value))
	return value
}

func startAgent(t *testing.T, config agent.Config) *agent.Agent {
	t.Helper()
	config.Service, config.Logger = "shop", discardLogger
	a, err := agent.New(t.Context(), config)
	assert.OK(t, err)
	t.Cleanup(func() { assert.OK(t, a.Close()) })
	return a
}

// assertLimits checks that a enforces the rules and overrides of the fixtures.
func assertLimits(t *testing.T, a *agent.Agent) {
	t.Helper()
	for _, c := range []struct {
		rule, key string
		expected  float64
	}{
		{"api", "user:alice", 10},
		{"api", "user:permanent", 20},
		{"api", "user:temporary", 30},
		{"api", "user:layered", 41},
		{"api", "user:expired", 50},
		{"api", "user:leased", 60},
		{"api", "user:a/å", 80},
		{"api", "user:invalid", 90}, // the last valid version
		{"search", "", 3},           // the last valid version
		{"_all/edge", "user:alice", 7},
		{"_all/edge", "user:permanent", 70},
	} {
		decision, _ := a.Remaining(c.rule, c.key)
		assert.Equal(t, "limit of "+c.rule+" for "+c.key, decision.Limit, c.expected)
	}
	_, exists := a.Remaining("removed", "")
	assert.Equal(t, "the deleted rule exists", exists, false)
}
