package etcdwatch_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
)

// replica holds the state that a mirror has delivered.
type replica struct {
	t *testing.T

	mu                 sync.Mutex
	keys               map[string]string
	early              map[string]string // the keys at DocumentsListed
	listings, replaced int
	revision           int64
	lost               bool
}

func startMirror(t *testing.T, endpoint string, ranges ...etcdwatch.Range) *replica {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	client, err := etcdwatch.Config{Endpoints: []string{endpoint}}.Dial(ctx)
	assert.OK(t, err)
	r := &replica{t: t}
	var running sync.WaitGroup
	running.Go(func() { (&etcdwatch.Mirror{Client: client, Ranges: ranges}).Run(ctx, r.apply) })
	t.Cleanup(func() { cancel(); running.Wait(); client.Close() })
	r.waitUntil("it has listed", func() bool { return r.listings == 1 })
	return r
}

func (r *replica) apply(u etcdkeys.Update) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revision, r.lost = u.Revision, u.Kind == etcdkeys.Lost
	switch u.Kind {
	case etcdkeys.ListStarted:
		r.keys = map[string]string{}
	case etcdkeys.DocumentsListed:
		r.early = maps.Clone(r.keys)
	case etcdkeys.ListEnded:
		r.listings++
		if u.Replaced {
			r.replaced++
		}
	}
	for _, e := range u.Entries {
		if _, again := r.keys[e.Key]; again && u.Kind == etcdkeys.Listed {
			r.t.Errorf("%s was listed twice", e.Key)
		}
		r.keys[e.Key] = string(e.Value)
		if e.Deleted {
			delete(r.keys, e.Key)
		}
	}
}

func (r *replica) waitUntil(what string, done func() bool) {
	r.t.Helper()
	assert.WaitUntil(r.t, what, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return done()
	})
}

// assertReplicaAt waits for revision, and then requires the state to equal expected without further
// waiting.
func (r *replica) assertReplicaAt(revision int64, expected string) {
	r.t.Helper()
	var got string
	r.waitUntil("it has the revision", func() bool {
		got = fmt.Sprintf("%v, %d listings, %d replaced", r.keys, r.listings, r.replaced)
		return r.revision >= revision && !r.lost
	})
	if got != expected {
		r.t.Fatalf("got %s\nexpected %s", got, expected)
	}
}

func TestMirrorListsDocumentsBeforeMostOverrides(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	documents := []string{"a", "a-b", "a0", "b", "c"}
	for _, name := range documents {
		etcd.Put("/limiter_rules/s/"+name, "document")
	}
	etcdtest.PutMany(t, etcd.Client, "/limiter_rules/s/a/%d", 3000, "override")
	etcdtest.PutMany(t, etcd.Client, "/limiter_rules/s/b/%d", 3000, "override")
	etcd.Put("/limiter_rules/s2/a", "another service")

	r := startMirror(t, etcd.Endpoint(), etcdwatch.Prefix("/limiter_rules/s/"))
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.keys) != 6005 || len(r.early) > 2000 {
		t.Errorf("listed %d keys, %d of them early", len(r.keys), len(r.early))
	}
	for _, name := range documents {
		if r.early["/limiter_rules/s/"+name] == "" {
			t.Errorf("document %s came late", name)
		}
	}
}

func TestMirrorRevisionCoversEveryRange(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	r := startMirror(t, etcd.Endpoint(), etcdwatch.Prefix("a/"), etcdwatch.Key("b"), etcdwatch.Prefix("quiet/"))
	for i := range 10 {
		etcd.Put("b2", "outside")
		etcd.Put("b", fmt.Sprint(i))
		r.assertReplicaAt(etcd.Put("a/k", fmt.Sprint(i)), fmt.Sprintf("map[a/k:%d b:%[1]d], 1 listings, 0 replaced", i))
	}
	r.assertReplicaAt(etcd.Delete("b"), "map[a/k:9], 1 listings, 0 replaced")
}

func TestMirrorResumesByRevisionUnlessCompacted(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	link := etcdtest.NewProxy(t, etcd.Endpoint())
	etcd.Put("a/1", "x")
	r := startMirror(t, link.Endpoint(), etcdwatch.Prefix("a/"))
	etcd.Put("a/1", "y")
	etcd.Put("a/gone", "x")
	r.assertReplicaAt(etcd.Delete("a/gone"), "map[a/1:y], 1 listings, 0 replaced")

	etcd.Restart()
	r.assertReplicaAt(etcd.Put("a/2", "x"), "map[a/1:y a/2:x], 1 listings, 0 replaced")

	link.Disconnect()
	revision := etcd.Delete("a/1")
	etcd.Compact()
	link.Reconnect()
	r.assertReplicaAt(revision, "map[a/2:x], 2 listings, 0 replaced")
}

// The cluster keeps its ID, and is past its old revision when the mirror returns.
func TestMirrorDetectsRestoreWithHigherRevision(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.NewCluster(t)
	link := etcdtest.NewProxy(t, etcd.Members[0].Endpoint())
	scenarios := []struct{ prefix, before, after, expected string }{
		{"lost-put/", "1=new", "", "1:old 2:old"},
		{"lost-delete/", "1=", "", "1:old 2:old"},
		{"unseen-put/", "", "1=new", "1:new 2:old"},
		{"unseen-delete/", "", "1=", "2:old"},
	}
	write := func(prefix, change string) {
		if key, value, ok := strings.Cut(change, "="); value != "" {
			etcd.Put(prefix+key, value)
		} else if ok {
			etcd.Delete(prefix + key)
		}
	}
	for _, s := range scenarios {
		write(s.prefix, "1=old")
		write(s.prefix, "2=old")
	}
	backup := etcd.Snapshot()
	etcdtest.PutMany(t, etcd.Client, "noise/%d", 128*4, "")
	var replicas []*replica
	for _, s := range scenarios {
		write(s.prefix, s.before)
		replicas = append(replicas, startMirror(t, link.Endpoint(), etcdwatch.Prefix(s.prefix)))
	}

	link.Disconnect()
	etcd.Restore(backup)
	for _, s := range scenarios {
		write(s.prefix, s.after)
	}
	etcdtest.PutMany(t, etcd.Client, "noise/%d", 128*20, "")
	revision := etcd.Put("noise/", "")
	link.Reconnect()
	for i, s := range scenarios {
		replicas[i].assertReplicaAt(revision, "map["+s.prefix+strings.ReplaceAll(s.expected, " ", " "+s.prefix)+"], 2 listings, 1 replaced")
	}
}
