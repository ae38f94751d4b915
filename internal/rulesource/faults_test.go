package rulesource

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
)

// Each test in this file runs against a three-member cluster that starts with this state.
const initialState = "api=10 api[alice]=50"

func startCluster(t *testing.T) *etcdtest.Cluster {
	t.Parallel()
	etcd := etcdtest.NewCluster(t)
	etcd.Put(shop+"api", perUser(10))
	etcd.Put(shop+"api/alice", "rate: 50")
	return etcd
}

func (r running) waitForConnected(expected bool) {
	r.t.Helper()
	assert.WaitUntil(r.t, fmt.Sprint("connected is ", expected), func() bool { return r.Status().Connected == expected })
}

func TestLeaderLoss(t *testing.T) {
	etcd := startCluster(t)
	s := start(t, etcdConfig(t, etcd.Endpoints()...))
	for rate := range 3 {
		etcd.Leader().Stop()
		s.assertStateAt(etcd.Put(shop+"api", perUser(rate)), fmt.Sprintf("api=%d api[alice]=50", rate))
		etcd.Start()
	}
}

func TestPartitionedMember(t *testing.T) {
	etcd := startCluster(t)
	member := etcd.Leader()
	// The second source starts on that member, and can later reach the others.
	endpoints := []string{member.Endpoint()}
	var links []*etcdtest.Proxy
	for _, other := range etcd.Members {
		if other != member {
			link := etcdtest.NewProxy(t, other.Endpoint())
			link.Disconnect()
			links, endpoints = append(links, link), append(endpoints, link.Endpoint())
		}
	}
	singleEndpoint, multiEndpoint := start(t, etcdConfig(t, member.Endpoint())), start(t, etcdConfig(t, endpoints...))
	for _, link := range links {
		link.Reconnect()
	}

	member.Isolate()
	singleEndpoint.waitForProblem("no leader")
	revision := etcd.Put(shop+"api/alice", "rate: 60")
	multiEndpoint.assertStateAt(revision, "api=10 api[alice]=60")
	singleEndpoint.assertState(initialState)
	if status := singleEndpoint.Status(); status.Connected || status.Revision >= revision {
		t.Errorf("the singleEndpoint source claims %+v", status)
	}

	member.Rejoin()
	singleEndpoint.assertStateAt(revision, "api=10 api[alice]=60")
	singleEndpoint.assertNoProblems()
}

func TestUnresponsiveMember(t *testing.T) {
	etcd := startCluster(t)
	first, second := etcdtest.NewProxy(t, etcd.Members[0].Endpoint()), etcdtest.NewProxy(t, etcd.Members[1].Endpoint())
	second.Disconnect()
	s := start(t, etcdConfig(t, first.Endpoint(), second.Endpoint()))
	second.Reconnect()
	first.Freeze()
	s.assertStateAt(etcd.Delete(shop+"api/alice"), "api=10")
}

func TestDisconnectedDuringChangeAndCompaction(t *testing.T) {
	etcd := startCluster(t)
	etcd.Put(shop+"old", "rate: 1")
	link := etcdtest.NewProxy(t, etcd.Members[0].Endpoint())
	s := start(t, etcdConfig(t, link.Endpoint()))

	link.Disconnect()
	s.waitForConnected(false)
	etcd.Delete(shop + "old")
	etcd.Delete(shop + "api/alice")
	etcd.Put(shop+"api/bob", "rate: 7")
	revision := etcd.Put(shop+"api", perUser(20))
	etcd.Compact()
	s.assertState(initialState + " old=1")

	link.Reconnect()
	s.assertStateAt(revision, "api=20 api[bob]=7")

	// Deliberately deleted rules are removed, even if none remain.
	link.Disconnect()
	etcd.Delete(shop + "api/bob")
	revision = etcd.Delete(shop + "api")
	etcd.Compact()
	link.Reconnect()
	s.assertStateAt(revision, "")
}

func TestRestoreFromASnapshot(t *testing.T) {
	etcd := startCluster(t)
	backup := etcd.Snapshot()
	s := start(t, etcdConfig(t, etcd.Endpoints()...))
	etcdtest.PutMany(t, etcd.Client, "noise/%d", 128*10, "")
	etcd.Put(shop+"later", "rate: 1")
	before := etcd.Delete(shop + "api/alice")
	s.assertStateAt(before, "api=10 later=1")

	etcd.Restore(backup)
	s.waitForState(initialState)
	s.waitForConnected(true)
	if revision := s.Status().Revision; revision >= before {
		t.Errorf("still claims revision %d", revision)
	}
	s.assertStateAt(etcd.Put(shop+"api", perUser(30)), "api=30 api[alice]=50")
}

func TestWipe(t *testing.T) {
	etcd := startCluster(t)
	config := etcdConfig(t, etcd.Endpoints()...)
	s := start(t, config)

	etcd.Wipe()
	s.waitForProblem("wiped")
	s.assertState(initialState)
	// mode: off still applies, and an invalid document does not end the retention.
	etcd.Put(shop+"typo", "raet: 1")
	s.assertStateAt(etcd.Put("/limiter_settings/shop", "mode: shadow"), initialState+" mode:shadow")

	s.Close()
	s = start(t, config)
	s.assertState(initialState + " mode:shadow")
	s.waitForProblem("wiped")

	etcd.Delete(shop + "typo")
	s.assertStateAt(etcd.Put(shop+"fresh", "rate: 3"), "fresh=3 mode:shadow")
	s.assertNoProblems()
}

func TestWipeWhileTheAgentIsDown(t *testing.T) {
	etcd := startCluster(t)
	config := etcdConfig(t, etcd.Endpoints()...)
	start(t, config).Close()
	etcd.Wipe()
	etcdtest.PutMany(t, etcd.Client, "noise/%d", 128*10, "")
	s := start(t, config)
	s.assertState(initialState)
	s.waitForProblem("wiped")
}

func TestFullQuota(t *testing.T) {
	etcd := startCluster(t)
	etcd.Stop()
	etcd.Quota = 256 << 10
	etcd.Start()
	s := start(t, etcdConfig(t, etcd.Endpoints()...))
	assert.WaitUntil(t, "etcd is full", func() bool {
		_, err := etcd.Client.Put(t.Context(), "filler", strings.Repeat("x", 64<<10))
		return errors.Is(err, rpctypes.ErrNoSpace)
	})
	s.assertState(initialState)
	start(t, etcdConfig(t, etcd.Endpoints()...)).assertState(initialState)
	s.assertStateAt(etcd.Delete(shop+"api/alice"), "api=10")
}

// A member whose disk is full exits, so several full disks cause a loss of quorum.
func TestLossOfQuorum(t *testing.T) {
	etcd := startCluster(t)
	s := start(t, etcdConfig(t, etcd.Endpoints()...))
	etcd.Members[0].Stop()
	etcd.Members[1].Stop()
	s.waitForConnected(false)
	s.assertState(initialState)
	etcd.Start()
	s.assertStateAt(etcd.Delete(shop+"api/alice"), "api=10")
}

func TestStartingWhileEtcdIsDown(t *testing.T) {
	etcd := startCluster(t)
	etcd.Put("/limiter_settings/shop", "mode: shadow")
	config := etcdConfig(t, etcd.Endpoints()...)
	start(t, config).Close()
	revision := etcd.Delete(shop + "api/alice")
	etcd.Stop()

	config.Wait = 10 * time.Millisecond
	saved := start(t, config)
	saved.assertState(initialState + " mode:shadow")
	saved.waitForProblem("cannot read etcd")
	config.StateDir = t.TempDir()
	bare := start(t, config)
	bare.assertState("")

	etcd.Start()
	saved.assertStateAt(revision, "api=10 mode:shadow")
	bare.assertStateAt(revision, "api=10 mode:shadow")
	saved.assertNoProblems()
}

func TestAFieldFromALaterVersion(t *testing.T) {
	etcd := startCluster(t)
	config := etcdConfig(t, etcd.Endpoints()...)
	s := start(t, config)
	revision := etcd.Put(shop+"api", perUser(20)+"teleport: true\n")
	for range 2 {
		s.assertStateAt(revision, initialState)
		if p := s.Status().Problems; len(p) != 1 || p[0].Key != shop+"api" || p[0].Revision != revision || !strings.Contains(p[0].Message, "line 3") {
			t.Fatalf("problems: %v", p)
		}
		s.Close()
		s = start(t, config)
	}
}
