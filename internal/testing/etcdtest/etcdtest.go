// Package etcdtest provides a real etcd for tests: one member, or a cluster of three. Endpoints are stable
// across restarts, and everything is cleaned up when the test ends.
package etcdtest

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane/etcdembed"
	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

// operationTimeout bounds each wait. It is long because a test machine may be under load.
const operationTimeout = 60 * time.Second

// Store reads and writes an etcd, and fails the test on any error.
type Store struct {
	// Client outlives restarts.
	Client *clientv3.Client

	t         testing.TB
	endpoints []string
}

func connect(t testing.TB, endpoints ...string) Store {
	t.Helper()
	client, err := etcdwatch.Config{Endpoints: endpoints}.Dial(context.Background())
	assert.OK(t, err)
	t.Cleanup(func() { client.Close() })
	return Store{Client: client, t: t, endpoints: endpoints}
}

// Endpoints are the members' HOST:PORT.
func (s *Store) Endpoints() []string { return s.endpoints }

// Put writes a key and returns the revision.
func (s *Store) Put(key, value string) int64 {
	s.t.Helper()
	return s.do(clientv3.OpPut(key, value)).Put().Header.Revision
}

// Delete removes a key and returns the revision.
func (s *Store) Delete(key string, options ...clientv3.OpOption) int64 {
	s.t.Helper()
	return s.do(clientv3.OpDelete(key, options...)).Del().Header.Revision
}

// Get returns a key's value, or "" if there is none.
func (s *Store) Get(key string) string {
	s.t.Helper()
	for _, kv := range s.do(clientv3.OpGet(key)).Get().Kvs {
		return string(kv.Value)
	}
	return ""
}

// Compact erases all history.
func (s *Store) Compact() {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), operationTimeout)
	defer cancel()
	_, err := s.Client.Compact(ctx, s.Put("/compacted", ""), clientv3.WithCompactPhysical())
	assert.OK(s.t, err)
}

// do retries, since a member may be restarting or an election under way.
func (s *Store) do(op clientv3.Op) clientv3.OpResponse {
	s.t.Helper()
	for deadline := time.Now().Add(operationTimeout); ; time.Sleep(20 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(context.Background()), 3*time.Second)
		response, err := s.Client.Do(ctx, op)
		cancel()
		if err == nil || time.Now().After(deadline) {
			assert.OK(s.t, err)
			return response
		}
	}
}

// Server is one member, as the control plane embeds it.
type Server struct {
	Store
	dir         string
	clientProxy *Proxy
	member      *etcdembed.Server
}

// New starts a member with no keys.
func New(t testing.TB) *Server {
	t.Helper()
	s := &Server{dir: t.TempDir(), clientProxy: NewProxy(t, "")}
	s.t = t
	s.Start()
	t.Cleanup(s.Stop)
	s.Store = connect(t, s.clientProxy.Endpoint())
	return s
}

// Endpoint is the member's HOST:PORT.
func (s *Server) Endpoint() string { return s.clientProxy.Endpoint() }

// Start restarts a stopped member with its data.
func (s *Server) Start() {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), operationTimeout)
	defer cancel()
	member, err := etcdembed.Start(ctx, etcdembed.Config{Dir: s.dir, Listen: "127.0.0.1:0", NoFsync: true, Logger: slog.New(slog.DiscardHandler)})
	assert.OK(s.t, err)
	s.member = member
	s.clientProxy.SetTarget(member.Endpoint())
}

// Stop stops the member.
func (s *Server) Stop() {
	s.clientProxy.SetTarget("")
	s.member.Close()
}

// Restart stops and starts the member.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.Start()
}

// Wipe restarts the member with its data deleted.
func (s *Server) Wipe() {
	s.t.Helper()
	s.Stop()
	assert.OK(s.t, os.RemoveAll(s.dir))
	s.Start()
}

// PutMany writes value at count keys. keyFormat has one verb for the key's index.
func PutMany(t testing.TB, client *clientv3.Client, keyFormat string, count int, value string) {
	t.Helper()
	var puts []clientv3.Op
	for i := range count {
		puts = append(puts, clientv3.OpPut(fmt.Sprintf(keyFormat, i), value))
		if len(puts) == 128 || i == count-1 {
			if _, err := client.Txn(t.Context()).Then(puts...).Commit(); err != nil {
				t.Fatal(err)
			}
			puts = nil
		}
	}
}
