package spillctl

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane"
	"github.com/spillway-go/spillway/internal/controlplane/etcdembed"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
	"github.com/spillway-go/spillway/pkg/agent"
)

const perUser = "# for each user\nkey: user:{query.user}\nrate: 10\n"

// shell runs spillctl with some flags always given.
type shell struct {
	t     *testing.T
	flags []string
	stdin string
}

func (s shell) execute(args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	code = Run(s.t.Context(), append(s.flags[:len(s.flags):len(s.flags)], args...), strings.NewReader(s.stdin), &out, &errs)
	return code, out.String(), errs.String()
}

// assertExit requires the exit code expected, and output that contains substring.
func (s shell) assertExit(expected int, substring string, args ...string) {
	s.t.Helper()
	if code, stdout, stderr := s.execute(args...); code != expected || !strings.Contains(stdout+stderr, substring) {
		s.t.Fatalf("spillctl %q exited with %d, expected %d and %q:\n%s%s", args, code, expected, substring, stdout, stderr)
	}
}

func (s shell) assertOutput(substring string, args ...string) {
	s.t.Helper()
	s.assertExit(exitOK, substring, args...)
}

func runJSON[T any](s shell, args ...string) (result T) {
	s.t.Helper()
	code, stdout, stderr := s.execute(append(args, "--json")...)
	if err := json.Unmarshal([]byte(stdout), &result); code != exitOK || err != nil {
		s.t.Fatalf("spillctl %q exited with %d, %v:\n%s%s", args, code, err, stdout, stderr)
	}
	return result
}

// testControlPlane is a real control plane, and a shell that is logged in to it.
type testControlPlane struct {
	shell
	*controlplane.Server
}

func newTestControlPlane(t *testing.T) testControlPlane {
	t.Helper()
	server, err := controlplane.Start(t.Context(), controlplane.Config{DataDir: t.TempDir(), Embedded: etcdembed.Config{NoFsync: true}, Logger: slog.New(slog.DiscardHandler)})
	assert.OK(t, err)
	t.Cleanup(server.Close)
	return testControlPlane{shell{t: t, flags: []string{"--server", server.URL, "--token", server.AdminToken}}, server}
}

// stored returns the values under a prefix, by the rest of their keys.
func (p testControlPlane) stored(prefix string) map[string]string {
	p.t.Helper()
	got, err := p.Client().Get(p.t.Context(), prefix, clientv3.WithPrefix())
	assert.OK(p.t, err)
	values := map[string]string{}
	for _, kv := range got.Kvs {
		values[strings.TrimPrefix(string(kv.Key), prefix)] = string(kv.Value)
	}
	return values
}

// put writes directly to etcd, and waits until history has the change.
func (p testControlPlane) put(key, value string, options ...clientv3.OpOption) {
	p.t.Helper()
	put, err := p.Client().Put(p.t.Context(), key, value, options...)
	assert.OK(p.t, err)
	p.waitForHistory(put.Header.Revision)
}

func (p testControlPlane) waitForHistory(revision int64) {
	p.t.Helper()
	assert.WaitUntil(p.t, "the control plane has seen the change", func() bool {
		changes := runJSON[[]apitypes.Change](p.shell, "history", "--limit", "1")
		return len(changes) > 0 && changes[0].Revision >= revision
	})
}

// writeDirectory creates a temporary directory from alternating paths and contents.
func writeDirectory(t *testing.T, pairs ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(pairs); i += 2 {
		path := filepath.Join(dir, pairs[i])
		assert.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
		assert.OK(t, os.WriteFile(path, []byte(pairs[i+1]), 0o600))
	}
	return dir
}

func TestExitCodes(t *testing.T) {
	t.Parallel()
	p := newTestControlPlane(t)
	p.assertOutput("validate", "--help")
	p.assertExit(exitUsage, "--bogus", "mode", "shop", "--bogus")
	p.assertExit(exitUsage, "is invalid", "mode", "a/b")
	p.assertExit(exitUsage, "shadow", "mode", "shop", "shadwo")
	p.assertExit(exitDenied, "", "mode", "shop", "--token", "wrong")
	p.assertExit(exitDenied, "SPILLWAY_TOKEN to one made in the console, or to the admin token, which is by default in spillway-data/admin-token", "mode", "shop", "--token", " ")
	p.assertExit(exitUnavailable, "check that it runs", "mode", "shop", "--server", etcdtest.NewProxy(t, "").Endpoint())
	p.assertExit(exitNotApplied, "0 agents reporting", "wait", "shop", "--timeout", "0s")

	redirect := httptest.NewServer(http.RedirectHandler(p.URL, http.StatusFound))
	defer redirect.Close()
	p.assertExit(exitUnavailable, "302", "mode", "shop", "off", "--server", redirect.URL)
}

func TestModePrintsEffectiveMode(t *testing.T) {
	t.Parallel()
	p := newTestControlPlane(t)
	p.assertOutput("enforce", "mode", "shop")
	p.assertOutput("check its spelling", "mode", "shop", "SHADOW")
	p.assertOutput("off", "mode", "_all", "off")
	p.assertOutput("_all is set to off", "mode", "shop", "enforce")
}

func TestOverrideLayersAreAddedAndDeleted(t *testing.T) {
	t.Parallel()
	p := newTestControlPlane(t)
	p.put("/limiter_rules/shop/api", perUser)
	const key = "user:a/b &c"
	p.assertOutput("rate: 0.5", "override", "set", "shop", "api", key, "rate=0.5", "max_wait=1s")
	p.assertOutput("expires", "override", "set", "shop", "api", key, "exempt=true", "--for", "1h", "--note", "launch")
	if got := runJSON[[]apitypes.Entry](p.shell, "override", "list", "shop", "api"); len(got) != 1 || got[0].Key != key || len(got[0].Layers) != 2 {
		t.Fatalf("listed %+v", got)
	}
	p.assertExit(exitInvalid, "raet", "override", "set", "shop", "api", key, "raet=1")
	p.assertExit(exitUsage, "rate=1000", "override", "set", "shop", "api", key, "5")

	p.assertOutput("layer 0", "override", "delete", "shop", "api", key, "--layer", "0")
	if got := p.stored("/limiter_rules/shop/api/")[key]; strings.Contains(got, "exempt") || !strings.Contains(got, "0.5") {
		t.Fatalf("left %q", got)
	}
	p.assertOutput("deleted", "override", "delete", "shop", "api", key)
	p.assertExit(exitInvalid, "", "override", "delete", "shop", "api", key)
	p.assertOutput("reset at", "reset", "shop", "api", key)
}

func TestOverrideLastsForDays(t *testing.T) {
	t.Parallel()
	p := newTestControlPlane(t)
	p.put("/limiter_rules/shop/api", perUser)
	const week = 7 * 24 * time.Hour
	before := time.Now()
	set := runJSON[apitypes.Entry](p.shell, "override", "set", "shop", "api", "user:ann", "rate=0", "--for", "7d")
	if end := *set.Layers[0].Expires; end.Before(before.Add(week)) || end.After(time.Now().Add(week+time.Second)) {
		t.Fatalf("a week from %v ends at %v", before, end)
	}
	p.assertExit(exitInvalid, "has no unit", "override", "set", "shop", "api", "user:ann", "rate=0", "--for", "7")
}

func TestMisspelledServiceCausesWarning(t *testing.T) {
	t.Parallel()
	p := newTestControlPlane(t)
	p.put("/limiter_rules/shop/api", perUser)
	dir := writeDirectory(t, "api.yaml", perUser)
	for _, service := range []string{"shop", "_all", "shpo"} {
		for _, args := range [][]string{
			{"mode", service},
			{"explain", service, "/"},
			{"apply", "-s", service, dir, "--dry-run"},
			{"apply", "-s", service, dir},
		} {
			code, _, stderr := p.execute(args...)
			if code != exitOK || strings.Contains(stderr, "check its spelling") != (service == "shpo") {
				t.Errorf("spillctl %q exited with %d: %s", args, code, stderr)
			}
		}
	}
}

func TestHistoryAndRollback(t *testing.T) {
	t.Parallel()
	p := newTestControlPlane(t)
	p.put("/limiter_rules/shop/api", "rate: 1 # \u00e9\n")
	result := runJSON[applyResult](p.shell, "apply", "-s", "shop", writeDirectory(t, "api.yaml", "rate: 2\n"), "--why", "sale \x1b[2J")
	p.waitForHistory(result.Changes[0].Revision)

	changes := runJSON[[]apitypes.Change](p.shell, "history", "shop", "api")
	if len(changes) != 2 {
		t.Fatalf("history: %+v", changes)
	}
	p.assertOutput("sale \ufffd[2J", "history", "shop")
	p.assertOutput(etcdAuthor, "history")
	p.assertOutput("+rate: 2", "history", "show", changes[0].ID)
	p.assertOutput("rate: 1 # \u00e9", "rollback", changes[0].ID, "--undo")
	p.assertOutput("rate: 2", "rollback", changes[0].ID)
	p.assertOutput("is deleted", "rollback", changes[1].ID, "--undo")
}

func TestWaitReturnsOnceAnAgentEnforces(t *testing.T) {
	t.Parallel()
	p := newTestControlPlane(t)
	link := etcdtest.NewProxy(t, p.Etcd[0])
	a, err := agent.New(t.Context(), agent.Config{Service: "shop", Etcd: []string{link.Endpoint()}, StateDir: t.TempDir(), Remote: true, Logger: slog.New(slog.DiscardHandler)})
	assert.OK(t, err)
	defer a.Close()
	limit := func() float64 { return a.Peek(t.Context(), agent.Request{}).Limit }

	p.assertOutput("applied on 1 of 1 agent", "apply", writeDirectory(t, "shop/api.yaml", "rate: 7"), "--wait", "1m")
	if limit() != 7 {
		t.Fatalf("the limit is %v", limit())
	}
	link.Disconnect()
	p.assertExit(exitNotApplied, "applied on 0 of", "apply", writeDirectory(t, "shop/api.yaml", "rate: 8"), "--wait", "1ms")
	link.Reconnect()
	p.assertOutput("applied on 1 of 1 agent", "wait", "shop", "--timeout", "1m")
	if limit() != 8 {
		t.Fatalf("the limit is %v", limit())
	}
	p.assertExit(exitNotApplied, "needs 2", "wait", "shop", "--agents", "2", "--timeout", "1ms")
}

func TestExplain(t *testing.T) {
	t.Parallel()
	p := newTestControlPlane(t)
	p.assertOutput("2 changes", "apply", writeDirectory(t,
		"shop/api.yaml", "match: {path: /api/**}\nkey: user:{jwt.sub}\nrate: 10\noverrides: [{when: 'headers[\"x-plan\"] == \"a,b\"', rate: 20}]",
		"shop/login.yaml", "match: {path: /login}\nrate: 1"))
	request := []string{"explain", "shop", "/api/cart", "--claim", "sub=alice", "-H", "X-Plan: a,b"}
	for _, substring := range []string{"key  user:alice", "override applies: rate 20", "no   path /login"} {
		p.assertOutput(substring, request...)
	}
	draft := filepath.Join(writeDirectory(t, "api.yaml", "rate: 0"), "api.yaml")
	if got := runJSON[struct{ Outcome string }](p.shell, append(request, "--draft", draft)...); got.Outcome != "refused" {
		t.Errorf("with the draft: %+v", got)
	}
}

func TestCompletion(t *testing.T) {
	s := shell{t: t}
	for line, expected := range map[string]string{
		"ex":              "export\nexplain\n",
		"override ":       "set\nlist\ndelete\n",
		"apply rules --d": "--dry-run\n",
		"--j":             "--json\n",
		"mode shop s":     "shadow\n",
		"validate ru":     "",
	} {
		if _, got, stderr := s.execute(append([]string{"complete"}, strings.Split(line, " ")...)...); got != expected {
			t.Errorf("%q offers %q, expected %q; %s", line, got, expected, stderr)
		}
	}
	s.assertOutput("complete -o default", "completion", "bash")
}
