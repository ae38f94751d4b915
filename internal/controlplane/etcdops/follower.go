package etcdops

import (
	"context"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
)

// Follower runs a mirror that feeds an in-memory cache, and tracks its revision and last error. The zero
// value is ready to use.
type Follower struct {
	// Signal is broadcast after each update has been applied.
	Signal

	mu        sync.Mutex
	loaded    bool
	listing   bool
	revision  int64
	lastError error
}

// Run passes each update of prefixes to apply, until ctx ends.
func (f *Follower) Run(ctx context.Context, client *clientv3.Client, apply func(etcdkeys.Update), prefixes ...string) {
	mirror := etcdwatch.Mirror{Client: client}
	for _, prefix := range prefixes {
		mirror.Ranges = append(mirror.Ranges, etcdwatch.Prefix(prefix))
	}
	mirror.Run(ctx, func(u etcdkeys.Update) {
		apply(u)
		f.recordUpdate(u)
		f.Broadcast()
	})
}

func (f *Follower) recordUpdate(u etcdkeys.Update) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastError = u.Err
	f.loaded = f.loaded || u.Kind == etcdkeys.ListEnded
	f.listing = u.Kind == etcdkeys.ListStarted || f.listing && u.Kind != etcdkeys.ListEnded
	f.revision = u.Revision
	if f.listing {
		f.revision = 0
	}
}

// Loaded reports whether the initial listing has completed.
func (f *Follower) Loaded() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.loaded
}

// Err returns the current error in following etcd, or nil.
func (f *Follower) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lastError
}

// Has reports whether the cache contains every change up to revision.
func (f *Follower) Has(revision int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.revision >= revision
}

// WaitForRevision waits up to Timeout until the cache contains revision.
func (f *Follower) WaitForRevision(ctx context.Context, revision int64) {
	f.WaitUntil(ctx, Timeout, func() bool { return f.Has(revision) })
}
