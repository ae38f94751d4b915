package etcdtest

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

// Cluster is three members that reach each other, and are reached, through proxies.
type Cluster struct {
	Store
	Members []*Member
	// Quota is each member's storage quota in bytes from its next start, or 0 for etcd's default.
	Quota int64
}

// Member is one member of a Cluster.
type Member struct {
	cluster           *Cluster
	name, dir         string
	clientProxy, peer *Proxy
	etcd              *embed.Etcd
	served            chan *grpc.Server
}

// NewCluster starts three members with no keys.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{}
	var endpoints []string
	for i := range 3 {
		m := &Member{cluster: c, name: fmt.Sprint("m", i), dir: filepath.Join(t.TempDir(), "etcd"), clientProxy: NewProxy(t, ""), peer: NewProxy(t, "")}
		c.Members = append(c.Members, m)
		endpoints = append(endpoints, m.Endpoint())
	}
	t.Cleanup(c.Stop)
	c.Store = connect(t, endpoints...)
	c.Start()
	return c
}

// Start starts every member that is stopped, and waits until all serve.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, m := range c.Members {
		if m.etcd == nil {
			m.start()
		}
	}
	for _, m := range c.Members {
		select {
		case <-m.etcd.Server.ReadyNotify():
		case <-time.After(operationTimeout):
			c.t.Fatalf("etcd member %s did not become ready", m.name)
		}
	}
}

// Stop stops every member.
func (c *Cluster) Stop() {
	for _, m := range c.Members {
		m.clientProxy.SetTarget("")
	}
	for _, m := range c.Members {
		m.Stop()
	}
}

// Wipe restarts the cluster with its data deleted. Its ID stays the same.
func (c *Cluster) Wipe() {
	c.t.Helper()
	c.deleteData()
	c.Start()
}

func (c *Cluster) deleteData() {
	c.t.Helper()
	c.Stop()
	for _, m := range c.Members {
		assert.OK(c.t, os.RemoveAll(m.dir))
	}
}

// Snapshot backs the cluster up, as "etcdctl snapshot save" does, and returns the file.
func (c *Cluster) Snapshot() string {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), operationTimeout)
	defer cancel()
	file := filepath.Join(c.t.TempDir(), "backup.db")
	_, err := snapshot.NewV3(zap.NewNop()).Save(ctx, clientv3.Config{Endpoints: []string{c.Leader().Endpoint()}, Logger: zap.NewNop()}, file)
	assert.OK(c.t, err)
	return file
}

// Restore restarts the cluster from a backup, as "etcdutl snapshot restore"
// does. Its ID stays the same, and its revision goes back.
func (c *Cluster) Restore(file string) {
	c.t.Helper()
	c.deleteData()
	for _, m := range c.Members {
		assert.OK(c.t, snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
			SnapshotPath:        file,
			Name:                m.name,
			OutputDataDir:       m.dir,
			PeerURLs:            []string{"http://" + m.peer.Endpoint()},
			InitialCluster:      c.peers(),
			InitialClusterToken: embed.NewConfig().InitialClusterToken,
		}))
	}
	c.Start()
}

// Leader waits for a leader and returns it.
func (c *Cluster) Leader() *Member {
	c.t.Helper()
	var i int
	assert.WaitUntil(c.t, "etcd has a leader", func() bool {
		i = slices.IndexFunc(c.Members, func(m *Member) bool { return m.etcd != nil && m.etcd.Server.Leader() == m.etcd.Server.MemberID() })
		return i >= 0
	})
	return c.Members[i]
}

func (c *Cluster) peers() string {
	var peers []string
	for _, m := range c.Members {
		peers = append(peers, m.name+"=http://"+m.peer.Endpoint())
	}
	return strings.Join(peers, ",")
}

// Endpoint is the member's HOST:PORT.
func (m *Member) Endpoint() string { return m.clientProxy.Endpoint() }

func (m *Member) start() {
	m.cluster.t.Helper()
	loopback := func(address string) []url.URL { return []url.URL{{Scheme: "http", Host: address}} }
	c := embed.NewConfig()
	c.Name, c.Dir, c.InitialCluster = m.name, m.dir, m.cluster.peers()
	c.ListenClientUrls, c.AdvertiseClientUrls = loopback("127.0.0.1:0"), loopback(m.clientProxy.Endpoint())
	c.ListenPeerUrls, c.AdvertisePeerUrls = loopback("127.0.0.1:0"), loopback(m.peer.Endpoint())
	c.TickMs, c.ElectionMs = 30, 300
	c.QuotaBackendBytes = m.cluster.Quota
	c.EnableGRPCGateway, c.UnsafeNoFsync = false, true
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	served := make(chan *grpc.Server, 1)
	c.ServiceRegister = func(server *grpc.Server) { served <- server }
	etcd, err := embed.StartEtcd(c)
	assert.OK(m.cluster.t, err)
	m.etcd, m.served = etcd, served
	m.clientProxy.SetTarget(etcd.Clients[0].Addr().String())
	m.peer.SetTarget(etcd.Peers[0].Addr().String())
}

// Stop simulates a crash: it stops the member without transferring leadership.
func (m *Member) Stop() {
	if m.etcd == nil {
		return
	}
	m.clientProxy.SetTarget("")
	m.peer.SetTarget("")
	m.etcd.Server.HardStop()
	select {
	case server := <-m.served:
		server.Stop()
	default:
	}
	m.etcd.Close()
	m.etcd = nil
}

// Isolate partitions the member from the other two. Clients can still reach it.
func (m *Member) Isolate() {
	// A member names itself in a header of each request to a peer.
	from := []byte("X-Server-From: " + m.etcd.Server.MemberID().String())
	m.peer.Disconnect()
	for _, other := range m.cluster.Members {
		other.peer.reconfigure(func() {
			other.peer.dropFilter = func(firstBytes []byte) bool { return bytes.Contains(firstBytes, from) }
		})
	}
}

// Rejoin undoes Isolate.
func (m *Member) Rejoin() {
	m.peer.Reconnect()
	for _, other := range m.cluster.Members {
		other.peer.reconfigure(func() { other.peer.dropFilter = nil })
	}
}
