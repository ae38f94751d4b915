//go:build external

package rulesource_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/controlplane"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
	"github.com/spillway-go/spillway/pkg/agent"
)

// readRecipes returns the script under each heading of docs/etcdctl.md.
func readRecipes(t *testing.T) map[string]string {
	page, err := os.ReadFile("../../docs/etcdctl.md")
	if err != nil {
		t.Fatal(err)
	}
	scripts := map[string]string{}
	for _, found := range regexp.MustCompile("(?s)\n### ([^\n]+)\n.*?```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		scripts[found[1]] = found[2]
	}
	if blocks := strings.Count(string(page), "```sh"); blocks != len(scripts) {
		t.Fatalf("%d scripts under %d headings", blocks, len(scripts))
	}
	return scripts
}

func TestEtcdctlRecipes(t *testing.T) {
	dir, quiet, unused := t.TempDir(), slog.New(slog.DiscardHandler), readRecipes(t)
	// The proxy keeps etcd's address the same when the control plane restarts.
	etcd := etcdtest.NewProxy(t, "")
	startPlane := func() *controlplane.Server {
		plane, err := controlplane.Start(t.Context(), controlplane.Config{DataDir: filepath.Join(dir, "spillway-data"), Logger: quiet})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(plane.Close)
		etcd.SetTarget(plane.Etcd[0])
		return plane
	}
	plane := startPlane()
	a, err := agent.New(t.Context(), agent.Config{Service: "checkout", Etcd: []string{etcd.Endpoint()}, StateDir: t.TempDir(), Remote: true, Logger: quiet})
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	service := a.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	shell := func(script string) (string, error) {
		command := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
		command.Dir, command.Env = dir, append(os.Environ(), "ETCDCTL_API=3", "ETCDCTL_ENDPOINTS="+etcd.Endpoint(), "ETCDCTL_DIAL_TIMEOUT=30s", "ETCDCTL_COMMAND_TIMEOUT=30s")
		output, err := command.CombinedOutput()
		return string(output), err
	}
	run := func(heading, prints string) {
		t.Helper()
		script, ok := unused[heading]
		delete(unused, heading)
		if output, err := shell(script); !ok || err != nil || !strings.Contains(output, prints) {
			t.Fatalf("%s (found: %t): %v\n%s", heading, ok, err, output)
		}
	}
	gets := func(user string, status int, limit string) {
		t.Helper()
		assert.WaitUntil(t, user+" gets "+http.StatusText(status)+" with the limit "+limit, func() bool {
			watchResult := httptest.NewRecorder()
			service.ServeHTTP(watchResult, httptest.NewRequest(http.MethodGet, "/?user="+user, nil))
			return (status == 0 || watchResult.Code == status) && watchResult.Header().Get("X-RateLimit-Limit") == limit
		})
	}

	run("Put a rule", "OK")
	gets("carol", 0, "100")
	run("Override one key", "OK")
	gets("alice", 0, "1000")
	run("Override for a time", "OK")
	gets("bob", http.StatusTooManyRequests, "0")
	run("Switch off", "OK")
	gets("bob", http.StatusOK, "")
	run("Switch on again", "OK")
	gets("bob", http.StatusTooManyRequests, "0")
	if output, err := shell(`etcdctl lease revoke "$(printf %x "$(etcdctl get -w fields /limiter_rules/checkout/api/user:bob | awk '/"Lease"/ {print $3}')")"`); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	gets("bob", 0, "100")
	run("Change several keys in a transaction", "SUCCESS")
	gets("alice", 0, "200")

	invalid := strings.Replace(unused["Wait for a rollout"], "concurrency: 50", "concurency: 50", 1)
	run("Wait for a rollout", "applied\n")
	if output, err := shell(invalid); err == nil || !strings.Contains(output, `did you mean "concurrency"`) {
		t.Fatalf("publishing an invalid document: %v\n%s", err, output)
	}

	run("Back up", "saved")
	if output, err := shell("etcdctl put /limiter_rules/checkout/api 'rate: 7'"); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	gets("alice", 0, "7")
	plane.Close()
	run("Restore", "")
	startPlane()
	gets("alice", 0, "200")

	for heading := range unused {
		t.Errorf("the recipe %q was not run", heading)
	}
}
