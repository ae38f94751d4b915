//go:build external

package agent_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
	"github.com/spillway-go/spillway/internal/testing/redistest"
	"github.com/spillway-go/spillway/pkg/agent"
)

// busyRules have one limit that the load never reaches, and a small one for the test to count with.
const busyRules = `
- {name: busy, match: {path: /busy}, key: "{attrs.user}", rate: 1000000000, concurrency: 1000, ` + decadeWindow + `}
- {name: leased, match: {path: /busy}, rate: 1000000000, sync: leased, scope: global}
- {name: small, match: {path: /}, key: "{attrs.user}", rate: 3, ` + decadeWindow + `}`

// load keeps an agent busy until stop, and fails the test if a request is rejected.
func (r *fixture) load() (made *atomic.Int64, stop func()) {
	var callers sync.WaitGroup
	var stopped atomic.Bool
	made = new(atomic.Int64)
	for range 4 {
		callers.Go(func() {
			for ; !stopped.Load(); time.Sleep(2 * time.Millisecond) {
				if d := r.call(agent.Request{Path: "/busy", Attrs: newUserRequest("a").Attrs}); !d.Admitted() {
					// The test's context ends before its cleanup stops the callers.
					if d.Reason != agent.ReasonCancelled || r.Context().Err() == nil {
						r.Errorf("a request failed: %v", d.Err())
					}
					return
				}
				made.Add(1)
			}
		})
	}
	stop = func() { stopped.Store(true); callers.Wait() }
	r.Cleanup(stop)
	return made, stop
}

// waitUntilCounting waits until a new key's use reaches an agent that has just connected to url.
func (r *fixture) waitUntilCounting(url string) {
	r.Helper()
	witness := onRedis(r.T, busyRules, url, longRedisDeadline)
	assert.WaitUntil(r.T, "counting to resume", func() bool {
		user := fmt.Sprint(time.Now().UnixNano())
		r.call(newUserRequest(user))
		return witness.remaining("small", user) == 2
	})
}

func TestAnExhaustedBudgetStaysExhaustedWithoutRedis(t *testing.T) {
	t.Parallel()
	for _, sync := range []string{"exact", "leased"} {
		redis := redistest.Start(t)
		agents := startFleet(t, 2, `{key: "{attrs.user}", rate: 10, period: month, scope: global, sync: `+sync+`}`, redis.URL(), longRedisDeadline)
		a, b := agents[0], agents[1]
		a.assertAdmissions(newUserRequest("spent"), "++++++++++")
		b.assertAdmissions(newUserRequest("spent"), "-")
		a.assertAdmissions(newUserRequest("half"), "++++")
		a.assertAdmissions(newUserRequest("nearly"), "+++++++++")
		redis.Kill()
		for _, r := range agents {
			r.waitForRedis(0)
			assert.Equal(t, "reason", r.assertAdmissions(newUserRequest("spent"), "--").Reason, agent.ReasonQuota)
			r.assertAdmissions(newUserRequest("new"), "+++++-")
		}
		a.assertAdmissions(newUserRequest("half"), "+++-")
		a.assertAdmissions(newUserRequest("nearly"), "+-")
		assert.Equal(t, "problems", a.getMetric("problems"), 1)
		assert.Equal(t, "logged", a.log.Has("Redis is unavailable"), true)
	}
}

func TestAnAgentStartsWithoutRedisAndConnectsLater(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Kill()
	r := newFixture(t, `
- {name: share, match: {path: /share}, rate: 3, concurrency: 1, `+decadeWindow+`}
- {name: allow, match: {path: /allow}, rate: 3, on_redis_down: allow, `+decadeWindow+`}
- {name: refuse, match: {path: /refuse}, rate: 3, on_redis_down: refuse, `+decadeWindow+`}`,
		agent.Config{Redis: redis.URL(), RedisDeadline: longRedisDeadline}, handleHello)
	r.assertAdmissions(agent.Request{Path: "/share"}, "+")
	holder := r.Admit(t.Context(), agent.Request{Path: "/share"})
	assert.Equal(t, "reason", r.assertAdmissions(agent.Request{Path: "/share"}, "-").Reason, agent.ReasonConcurrency)
	r.assertAdmissions(agent.Request{Path: "/allow"}, "+++++")
	assert.Equal(t, "reason", r.assertAdmissions(agent.Request{Path: "/refuse"}, "-").Reason, agent.ReasonRedisDown)

	redis.Restart()
	r.waitForRedis(1)
	assert.WaitUntil(t, "what was used meanwhile to reach Redis", func() bool {
		return r.remaining("share", "") == 1 && r.remaining("allow", "") == 0 && len(redis.Keys("*:slots")) == 1
	})
	holder.Done(nil)
	r.assertAdmissions(agent.Request{Path: "/share"}, "+-")
	r.assertAdmissions(agent.Request{Path: "/refuse"}, "+++-")
	assert.Equal(t, "time was degraded", r.getMetric("redis_degraded_seconds_total") > 0, true)
	assert.Equal(t, "problems", r.getMetric("problems"), 0)
}

func TestRedisIsKilledOrFrozenUnderLoad(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	r := onRedis(t, busyRules, redis.URL(), 50*time.Millisecond)
	r.load()
	for _, fault := range [][2]func(){{redis.Kill, redis.Restart}, {redis.Freeze, redis.Thaw}} {
		fault[0]()
		r.waitForRedis(0)
		// The four callers may each have begun to wait just before.
		late := r.getMetric("redis_late_total")
		r.assertAdmissions(agent.Request{Path: "/busy", Attrs: newUserRequest("b").Attrs}, strings.Repeat("+", 100))
		if waited := r.getMetric("redis_late_total") - late; waited > 4*3 {
			t.Errorf("%v calls waited during the outage", waited)
		}
		fault[1]()
		r.waitUntilCounting(redis.URL())
	}
	redis.CheckExpiry()
}

func TestALateReplyIsChargedOnceOrRefunded(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	const document = `
- {name: kept, match: {path: /kept}, rate: 5, ` + decadeWindow + `}
- {name: refused, match: {path: /refused}, rate: 5, on_redis_down: refuse, ` + decadeWindow + `}`
	r, witness := onRedis(t, document, redis.URL(), 300*time.Millisecond), onRedis(t, document, redis.URL(), longRedisDeadline)
	redis.Freeze()
	var calls sync.WaitGroup
	calls.Go(func() { r.assertAdmissions(agent.Request{Path: "/refused"}, "-") })
	r.assertAdmissions(agent.Request{Path: "/kept"}, "+")
	calls.Wait()
	redis.Thaw()
	assert.WaitUntil(t, "one charge and one refund", func() bool {
		return r.getMetric("redis_pending_operations") == 0 && witness.remaining("refused", "") == 5 && witness.remaining("kept", "") == 4
	})
}

func TestScriptsAreFlushedAndThePrimaryIsDemoted(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica, address := primary.Replica(), etcdtest.NewProxy(t, primary.Addr)
	r := onRedis(t, busyRules, "redis://"+address.Endpoint(), longRedisDeadline)
	r.assertAdmissions(newUserRequest("a"), "+")
	primary.Do("SCRIPT", "FLUSH")
	assert.Equal(t, "remaining", r.assertAdmissions(newUserRequest("a"), "+").Remaining, 1)
	assert.Equal(t, "errors", r.getMetric("redis_errors_total"), 0)

	assert.WaitUntil(t, "replication", func() bool {
		key := primary.Keys("spillway:1:shop:small:*")[0]
		return replica.Do("GET", key) == primary.Do("GET", key)
	})
	r.load()
	replica.Do("REPLICAOF", "NO", "ONE")
	primary.Do("REPLICAOF", "127.0.0.1", replica.Port)
	r.waitForRedis(0)
	address.SetTarget(replica.Addr)
	r.waitUntilCounting(replica.URL())
	r.assertAdmissions(newUserRequest("a"), "+-")
}

func TestSentinelFailsOverUnderLoad(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	r := onRedis(t, busyRules, group.URL(), longRedisDeadline)
	r.assertAdmissions(newUserRequest("a"), "++")
	assert.WaitUntil(t, "replication", func() bool {
		key := group.Primary.Keys("spillway:1:shop:small:*")[0]
		return group.Replica.Do("GET", key) == group.Primary.Do("GET", key)
	})
	r.load()
	group.Primary.Kill()
	r.waitUntilCounting(group.Replica.URL())
	r.assertAdmissions(newUserRequest("a"), "+-")
}

func TestAClusterMovesASlotAndLosesANode(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	r := onRedis(t, busyRules, cluster.URL(), longRedisDeadline)
	for user := range 60 {
		r.assertAdmissions(newUserRequest(fmt.Sprint(user)), "+")
	}
	made, stop := r.load()
	progress := func() {
		from := made.Load()
		assert.WaitUntil(t, "more requests", func() bool { return made.Load() > from+20 })
	}
	progress()
	var moving []string
	for _, node := range cluster {
		assert.Equal(t, "a node has a rule's keys", len(node.Keys("spillway:1:shop:small:*")) > 5, true)
		moving = append(moving, node.Keys("spillway:1:shop:busy:"+strings.Repeat("?", 22))...)
	}
	cluster.MoveSlot(moving[0], progress)
	stop()
	assert.Equal(t, "counted", 1e9-r.remaining("busy", "a"), float64(made.Load()))
	assert.Equal(t, "decided without Redis", r.getMetric("redis_unanswered_decisions_total"), 0)

	lost := len(cluster[2].Keys("spillway:1:shop:small:*"))
	cluster[2].Kill()
	for user := range 60 {
		r.assertAdmissions(newUserRequest(fmt.Sprint(user)), "++-")
	}
	// A few keys of another node may share a range of slots with the lost one.
	if without := int(r.getMetric("redis_unanswered_decisions_total")); without < 3*lost || without > 3*(lost+3) {
		t.Errorf("%d keys were lost, and %d calls went without Redis", lost, without)
	}
}

func TestTheSlotsOfADeadAgentExpire(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	const rule = `{concurrency: 2, scope: global}`
	link := etcdtest.NewProxy(t, redis.Addr)
	alive, dying := onRedis(t, rule, redis.URL(), longRedisDeadline), onRedis(t, rule, "redis://"+link.Endpoint(), longRedisDeadline)
	for _, r := range []*fixture{alive, dying} {
		assert.Equal(t, "admitted", r.Admit(t.Context(), newUserRequest("a")).Admitted(), true)
	}
	link.Disconnect()
	alive.assertAdmissions(newUserRequest("a"), "-")
	assert.WaitUntil(t, "the slot to lapse", func() bool { return alive.Admit(t.Context(), newUserRequest("a")).Admitted() })
	alive.assertAdmissions(newUserRequest("a"), "-") // The live agent's slot, which is older, was renewed.
}

func TestTLSAndALeastPrivilegedUser(t *testing.T) {
	t.Parallel()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "redis"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	assert.OK(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	assert.OK(t, err)
	file := filepath.Join(t.TempDir(), "redis.pem")
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := os.WriteFile(file, both, 0o600); err != nil {
		t.Fatal(err)
	}
	port := redistest.FreePort(t)
	redis := redistest.Start(t, "--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-ca-cert-file", file)
	manual, err := os.ReadFile("../../docs/global.md")
	if err != nil {
		t.Fatal(err)
	}
	_, grant, _ := strings.Cut(string(manual), "ACL SETUSER ")
	grant, _, _ = strings.Cut(strings.Replace(grant, "PASSWORD", "se/cret", 1), "\n")
	assert.Equal(t, "the manual's user", redis.Do(append([]string{"ACL", "SETUSER"}, strings.Fields(grant)...)...), "OK")

	redis.Do("ACL", "SETUSER", "spillway", "-info") // The manual says that it is optional.

	const rule = `{rate: 2, period: 1h, algorithm: sliding_log, concurrency: 1, scope: global}`
	url := "rediss://spillway:se%2Fcret@127.0.0.1:" + port + "?ca_file=" + file + "&cert_file=" + file + "&key_file=" + file
	r := onRedis(t, rule, url, longRedisDeadline)
	r.assertAdmissions(newUserRequest("a"), "++-")
	assert.Equal(t, "errors", r.getMetric("redis_errors_total"), 0)

	wrong := newFixture(t, rule, agent.Config{Redis: strings.Replace(url, "se%2Fcret", "mistaken", 1)}, handleHello)
	assert.WaitUntil(t, "the cause in the log", func() bool { return wrong.log.Has("WRONGPASS") })
	assert.Equal(t, "the password is logged", wrong.log.Has("mistaken"), false)
}
