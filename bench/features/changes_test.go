package features

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway-go/spillway/bench/internal/load"
	"github.com/spillway-go/spillway/internal/controlplane"
	"github.com/spillway-go/spillway/internal/controlplane/etcdembed"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

// operator has a control plane with its embedded etcd, and one agent that follows it.
type operator struct {
	*controlplane.Server
	agent *agent.Agent
	// rate is that of the last change, so that each one differs.
	rate     int
	revision int64
}

func newOperator(b *testing.B) *operator {
	server, err := controlplane.Start(b.Context(), controlplane.Config{
		Listen: "127.0.0.1:0", DataDir: b.TempDir(), Embedded: etcdembed.Config{Listen: "127.0.0.1:0"}, Logger: slog.New(slog.DiscardHandler),
	})
	assert.OK(b, err)
	b.Cleanup(server.Close)
	cfg := load.Config(b, "")
	cfg.Etcd, cfg.StateDir = server.Etcd, b.TempDir()
	return &operator{Server: server, agent: load.Agent(b, cfg)}
}

func (o *operator) rest(b *testing.B, method, path string, body any) (done apitypes.Done) {
	text, err := json.Marshal(body)
	assert.OK(b, err)
	r, err := http.NewRequest(method, o.URL+"/api/v1/services/bench"+path, bytes.NewReader(text))
	assert.OK(b, err)
	r.Header.Set("Authorization", "Bearer "+o.AdminToken)
	response, err := http.DefaultClient.Do(r)
	assert.OK(b, err)
	defer response.Body.Close()
	text, _ = io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		b.Fatalf("%s: %s %.200s", path, response.Status, text)
	}
	assert.OK(b, json.Unmarshal(text, &done))
	return done
}

func (o *operator) spillctl(b *testing.B, args ...string) (output string) {
	return runSpillctl(b, append(args, "--server", o.URL, "--token", o.AdminToken)...)
}

// nextDocument has the given number of rules, of which the first has a new rate.
func (o *operator) nextDocument(rules int) string {
	o.rate++
	var text strings.Builder
	fmt.Fprintf(&text, "- {name: api, match: {path: /api/**}, key: '{ip}', rate: %d}\n", o.rate)
	for i := range rules - 1 {
		fmt.Fprintf(&text, "- {name: r%d, match: {path: /r/%[1]d}, rate: 1}\n", i)
	}
	return text.String()
}

func (o *operator) waitUntilEnforced(b *testing.B, key string) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Microsecond) {
		if d, _ := o.agent.Remaining("api", key); int(d.Limit) == o.rate {
			return
		}
		if time.Now().After(deadline) {
			b.Fatal("the change did not reach the agent")
		}
	}
}

func runAction(b *testing.B, name string, action func(*testing.B)) {
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			action(b)
		}
	})
}

// BenchmarkChanges times what an operator does. A change counts until the agent enforces it.
func BenchmarkChanges(b *testing.B) {
	for _, s := range sizes {
		b.Run(s.name, func(b *testing.B) {
			o := newOperator(b)
			runAction(b, "save/rest", func(b *testing.B) {
				o.revision = o.rest(b, http.MethodPut, "/document?name=all", apitypes.Save{Text: o.nextDocument(s.documentRules), Revision: o.revision}).Revision
				o.waitUntilEnforced(b, "10.0.0.1")
			})
			runAction(b, "save/spillctl", func(b *testing.B) {
				o.spillctl(b, "apply", "--service", "bench", load.File(b, "all.yaml", o.nextDocument(s.documentRules)))
				o.waitUntilEnforced(b, "10.0.0.1")
			})
			runAction(b, "override/rest", func(b *testing.B) {
				o.rate++
				o.rest(b, http.MethodPost, "/override?name=api&key=10.0.0.2", map[string]any{"fields": map[string]int{"rate": o.rate}})
				o.waitUntilEnforced(b, "10.0.0.2")
			})
			runAction(b, "override/spillctl", func(b *testing.B) {
				o.rate++
				o.spillctl(b, "override", "set", "bench", "api", "10.0.0.2", fmt.Sprint("rate=", o.rate))
				o.waitUntilEnforced(b, "10.0.0.2")
			})
			runAction(b, "explain/rest", func(b *testing.B) {
				o.rest(b, http.MethodPost, "/explain", apitypes.ExplainRequest{URL: "/api/cart", IP: "10.0.0.1"})
			})
			runAction(b, "explain/spillctl", func(b *testing.B) { o.spillctl(b, "explain", "bench", "/api/cart", "--ip", "10.0.0.1") })
			draft := o.nextDocument(s.documentRules)
			runAction(b, "validate/rest", func(b *testing.B) {
				o.rest(b, http.MethodPost, "/validate", map[string]string{"kind": "document", "name": "all", "text": draft})
			})
			file := load.File(b, "all.yaml", draft)
			runAction(b, "validate/spillctl", func(b *testing.B) { o.spillctl(b, "validate", file) })
			runAction(b, "export/spillctl", func(b *testing.B) {
				directory := filepath.Join(b.TempDir(), "rules")
				o.spillctl(b, "export", directory)
				assert.OK(b, os.RemoveAll(directory))
			})
		})
	}
}
