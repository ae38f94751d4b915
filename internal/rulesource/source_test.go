package rulesource

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
	"github.com/spillway-go/spillway/internal/testing/sinktest"
)

const shop = "/limiter_rules/shop/"

func jsonOf(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}

func TestStartsWithTheCurrentRulesAndFollowsChanges(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	etcd.Put(shop+"api", perUser(10))
	etcd.Put(shop+"api/alice", "rate: 50")
	etcd.Put("/limiter_rules/shop2/other", "rate: 1")
	etcd.Put("/limiter_settings/shop2", "mode: off")
	config := etcdConfig(t, etcd.Endpoint())
	var changes atomic.Int64
	config.OnChange = func() { changes.Add(1) }
	s := start(t, config)
	s.assertState("api=10 api[alice]=50")

	s.assertStateAt(etcd.Put("/limiter_rules/_all/api", "rate: 5"), "_all/api=5 api=10 api[alice]=50")
	s.assertStateAt(etcd.Put("/limiter_settings/_all", "mode: shadow"), "_all/api=5 api=10 api[alice]=50 mode:shadow")
	s.assertStateAt(etcd.Delete(shop+"api/alice"), "_all/api=5 api=10 mode:shadow")
	s.assertStateAt(etcd.Delete(shop+"api"), "_all/api=5 mode:shadow")
	s.assertNoProblems()

	plane := etcdkeys.Discovery{Format: etcdkeys.DiscoveryFormat, URL: "http://127.0.0.1:1", Token: "t"}
	s.assertStateAt(etcd.Put(etcdkeys.DiscoveryPrefix+"a", jsonOf(plane)), "_all/api=5 mode:shadow")
	if got := s.ControlPlanes(); len(got) != 1 || got[0] != plane {
		t.Errorf("control planes: %v", got)
	}
	s.assertStateAt(etcd.Delete(etcdkeys.DiscoveryPrefix+"a"), "_all/api=5 mode:shadow")
	if got := s.ControlPlanes(); len(got) != 0 {
		t.Errorf("control planes: %v", got)
	}
	assert.WaitUntil(t, "each change has an event", func() bool { return changes.Load() >= 7 })
}

func TestAnAgentThatStartsLateUsesTheLastValidCopy(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	for key, valid := range map[string]string{shop + "api": perUser(10), shop + "api/alice": "rate: 50", "/limiter_settings/shop": "mode: shadow"} {
		revision := etcd.Put(key, valid)
		etcd.Put(etcdkeys.LastValidKey(key), jsonOf(etcdkeys.LastValid{Format: 1, Revision: revision, Text: []byte(valid)}))
		etcd.Put(key, "raet: 1")
	}
	var log bytes.Buffer
	config := etcdConfig(t, etcd.Endpoint())
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	s := start(t, config)
	s.assertState("api=10 api[alice]=50 mode:shadow")
	if status := s.Status(); len(status.Problems) != 3 || status.ReloadErrors != 3 {
		t.Errorf("status: %+v", status)
	}
	s.Close()
	if strings.Count(log.String(), "not active") != 3 || strings.Contains(log.String(), "alice") {
		t.Errorf("log: %s", &log)
	}
}

func TestEachResetIsAppliedOnce(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	link := etcdtest.NewProxy(t, etcd.Endpoint())
	reset := func(service, rule, key string) int64 {
		return etcd.Put(etcdkeys.ResetKey(service, rule, key), jsonOf(etcdkeys.Reset{Format: 1, Rule: rule, Key: key}))
	}
	etcd.Put(shop+"a", perUser(1))
	etcd.Put("/limiter_rules/_all/a", perUser(2))
	reset("shop", "a", "old")
	s := start(t, etcdConfig(t, link.Endpoint()))
	expected := "_all/a=2 a=1"
	s.assertState(expected)

	expected += " reset:a[x]"
	s.assertStateAt(reset("shop", "a", "x"), expected)
	expected += " reset:_all/a[y]"
	s.assertStateAt(reset("_all", "a", "y"), expected)

	link.Disconnect()
	revision := reset("shop", "_all/a", "missed")
	etcd.Compact()
	link.Reconnect()
	s.assertStateAt(revision, expected+" reset:_all/a[missed]")
}

func TestSavedRulesArePrivateAndPerService(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	etcd.Put(shop+"api", perUser(10))
	config := etcdConfig(t, etcd.Endpoint())
	start(t, config).Close()
	etcd.Stop()
	config.Wait = time.Millisecond

	files, _ := filepath.Glob(filepath.Join(config.StateDir, "*"))
	if len(files) != 1 {
		t.Fatalf("saved %v", files)
	}
	if info, err := os.Stat(files[0]); err != nil || info.Mode() != 0o600 {
		t.Errorf("saved with %v, %v", info.Mode(), err)
	}
	start(t, config).assertState("api=10")

	otherService, otherCluster := config, config
	otherService.Service = "Shop"
	otherCluster.Etcd.Endpoints = []string{etcdtest.NewProxy(t, "").Endpoint()}
	start(t, otherService).assertState("")
	start(t, otherCluster).assertState("")

	saved, err := os.ReadFile(files[0])
	assert.OK(t, err)
	saved[len(saved)-6] ^= 1
	assert.OK(t, os.WriteFile(files[0], saved, 0o600))
	start(t, config).assertState("")
}

// The file was written by the first release, and every later one must read it.
func TestSavedRulesOfFormat1(t *testing.T) {
	config := etcdConfig(t, etcdtest.NewProxy(t, "").Endpoint())
	config.Service, config.Wait = "shop", time.Millisecond
	saved, err := os.ReadFile("testdata/format1.rules")
	assert.OK(t, err)
	assert.OK(t, os.WriteFile(newFollower(&Source{config: config}).savedFile(), saved, 0o600))
	start(t, config).assertState("_all/edge=5 api=10 api[alice]=50 mode:shadow")
}

func TestAnUnwritableStateDirectoryIsOnlyAProblem(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	config := etcdConfig(t, etcd.Endpoint())
	assert.OK(t, os.WriteFile(filepath.Join(config.StateDir, "file"), nil, 0o600))
	config.StateDir = filepath.Join(config.StateDir, "file", "state")
	s := start(t, config)
	s.waitForProblem("cannot save the rules")
	s.assertStateAt(etcd.Put(shop+"api", "rate: 1"), "api=1")
}

func TestSourceRecoversFromPanic(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	config := etcdConfig(t, etcd.Endpoint())
	var armed atomic.Bool
	config.OnChange = func() {
		if armed.Swap(false) {
			panic("the host has a bug")
		}
	}
	s := start(t, config)
	etcd.Put(shop+"panic", "rate: 1")
	s.waitForProblem("the sink has a bug")
	armed.Store(true)
	etcd.Delete(shop + "panic")
	s.waitForProblem("the host has a bug")
	s.assertStateAt(etcd.Put(shop+"api", "rate: 1"), "api=1")
}

// startEtcdWithAuth starts an etcd with one rule, and the user root with the password "secret".
func startEtcdWithAuth(t *testing.T) *etcdtest.Server {
	t.Parallel()
	etcd := etcdtest.New(t)
	etcd.Put(shop+"api", "rate: 1")
	_, err := etcd.Client.UserAdd(t.Context(), "root", "secret")
	assert.OK(t, err)
	_, err = etcd.Client.UserGrantRole(t.Context(), "root", "root")
	assert.OK(t, err)
	_, err = etcd.Client.AuthEnable(t.Context())
	assert.OK(t, err)
	return etcd
}

func TestALeastPrivilegedUserOutlivesItsToken(t *testing.T) {
	etcd := startEtcdWithAuth(t)
	root, err := etcdwatch.Config{Endpoints: etcd.Endpoints(), Username: "root", Password: "secret"}.Dial(t.Context())
	assert.OK(t, err)
	defer root.Close()
	etcd.Client = root
	done := func(_ any, err error) { t.Helper(); assert.OK(t, err) }
	grant := func(prefix string) {
		done(root.RoleGrantPermission(t.Context(), "shop", prefix, etcdwatch.Prefix(prefix).End, clientv3.PermissionType(clientv3.PermRead)))
	}
	done(root.RoleAdd(t.Context(), "shop"))
	done(root.UserAdd(t.Context(), "shop", "other"))
	done(root.UserGrantRole(t.Context(), "shop", "shop"))
	for _, prefix := range []string{"/limiter_rules/%s/", "/limiter_settings/%s", "/limiter_valid/%s/", "/limiter_resets/%s/"} {
		grant(fmt.Sprintf(prefix, "shop"))
		grant(fmt.Sprintf(prefix, "_all"))
	}
	config := etcdConfig(t, etcd.Endpoint())
	config.Wait, config.Etcd.Username, config.Etcd.Password = time.Millisecond, "shop", "other"
	s := start(t, config)
	s.waitForProblem("permission denied: grant the etcd user read access to /limiter_discovery/")
	grant("/limiter_discovery/")
	s.assertStateAt(etcd.Put(shop+"api", "rate: 2"), "api=2")

	// A change of password ends the user's tokens.
	done(root.UserChangePassword(t.Context(), "shop", "other"))
	s.assertStateAt(etcd.Put(shop+"api", "rate: 3"), "api=3")
	etcd.Restart()
	s.assertStateAt(etcd.Put(shop+"api", "rate: 4"), "api=4")
	s.assertNoProblems()
}

func TestLoggingInWhileEtcdIsDown(t *testing.T) {
	etcd := startEtcdWithAuth(t)
	etcd.Stop()

	config := etcdConfig(t, etcd.Endpoint())
	config.Wait, config.Etcd.Username, config.Etcd.Password = time.Millisecond, "root", "secret"
	s := start(t, config)
	etcd.Start()
	s.waitForState("api=1")

	config.Etcd.Password = "wrong"
	start(t, config).waitForProblem("invalid user ID or password")
}

func TestContextBoundsOnlyTheStart(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	config, sink := etcdConfig(t, etcd.Endpoint()), sinktest.NewRecorder()
	config.Service, config.Logger = "shop", slog.New(slog.DiscardHandler)
	s, err := Start(ctx, config, sink)
	assert.OK(t, err)
	defer s.Close()
	running{s, t, sink}.assertStateAt(etcd.Put(shop+"api", "rate: 1"), "api=1")
}

func TestStartRejectsInvalidConfig(t *testing.T) {
	at := func(endpoint string) etcdwatch.Config { return etcdwatch.Config{Endpoints: []string{endpoint}} }
	for expected, config := range map[string]Config{
		"is invalid":            {Service: "a/b"},
		"every service":         {Service: "_all"},
		"only one of them":      {Service: "a", File: "rules.yaml", Etcd: at("127.0.0.1:1")},
		"use HOST:PORT":         {Service: "a", Etcd: at("localhost")},
		"name one rule file":    {Service: "a", File: t.TempDir()},
		"cannot read the rules": {Service: "a", File: filepath.Join(t.TempDir(), "missing")},
	} {
		if _, err := Start(t.Context(), config, sinktest.NewRecorder()); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
