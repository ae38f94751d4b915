//go:build external

package redistest

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

// Replica starts a replica of s, and waits until it has caught up.
func (s *Server) Replica() *Server {
	s.t.Helper()
	replica := Start(s.t, "--replicaof", "127.0.0.1", s.Port)
	assert.WaitUntil(s.t, "the replica to catch up", func() bool {
		return strings.Contains(replica.Do("INFO", "replication"), "master_link_status:up")
	})
	return replica
}

// Sentinel is a primary, its replica, and the sentinel that watches them.
type Sentinel struct{ Primary, Replica, Watcher *Server }

// StartSentinel returns a group that is ready to fail over.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	g := &Sentinel{Primary: Start(t)}
	g.Replica = g.Primary.Replica()
	g.Watcher = start(t, fmt.Sprintf(`sentinel monitor main 127.0.0.1 %s 1
sentinel down-after-milliseconds main 1000
sentinel failover-timeout main 3000
`, g.Primary.Port), "--sentinel")
	assert.WaitUntil(t, "the sentinel to find the replica", func() bool {
		return strings.Contains(g.Watcher.Do("SENTINEL", "REPLICAS", "main"), "master-link-status\nok")
	})
	return g
}

// URL names the sentinel and the group.
func (g *Sentinel) URL() string { return g.Watcher.URL() + "?master_set=main" }

// Cluster is three primaries, each with a third of the slots.
type Cluster [3]*Server

// StartCluster returns a cluster that is ready.
func StartCluster(t testing.TB) (c Cluster) {
	t.Helper()
	const slots = 16384
	var firstBus string
	for i := range c {
		bus := FreePort(t)
		c[i] = Start(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no")
		c[i].Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		c[i].Do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/len(c)), strconv.Itoa((i+1)*slots/len(c)-1))
		if i == 0 {
			firstBus = bus
		} else {
			c[i].Do("CLUSTER", "MEET", "127.0.0.1", c[0].Port, firstBus)
		}
	}
	for _, node := range c {
		assert.WaitUntil(t, "the cluster to form", func() bool {
			info := node.Do("CLUSTER", "INFO")
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		})
	}
	return c
}

// URL names one node.
func (c Cluster) URL() string { return c[0].URL() }

// MoveSlot moves the slot of a key that exists to the next node, as resharding
// does, and calls between after each step.
func (c Cluster) MoveSlot(key string, between func()) {
	t := c[0].t
	t.Helper()
	slot := c[0].Do("CLUSTER", "KEYSLOT", key)
	for i, from := range c {
		if from.Do("CLUSTER", "COUNTKEYSINSLOT", slot) == "0" {
			continue
		}
		to := c[(i+1)%len(c)]
		step := func(node *Server, command ...string) {
			if reply := node.Do(command...); reply != "OK" {
				t.Fatalf("%v: %s", command, reply)
			}
			between()
		}
		toID := to.Do("CLUSTER", "MYID")
		step(to, "CLUSTER", "SETSLOT", slot, "IMPORTING", from.Do("CLUSTER", "MYID"))
		step(from, "CLUSTER", "SETSLOT", slot, "MIGRATING", toID)
		keys := strings.Fields(from.Do("CLUSTER", "GETKEYSINSLOT", slot, "1000"))
		step(from, append([]string{"MIGRATE", "127.0.0.1", to.Port, "", "0", "30000", "KEYS"}, keys...)...)
		step(to, "CLUSTER", "SETSLOT", slot, "NODE", toID)
		step(from, "CLUSTER", "SETSLOT", slot, "NODE", toID)
		return
	}
	t.Fatalf("no node has %s", key)
}
