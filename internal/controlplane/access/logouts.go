package access

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/pause"
)

// Logout ends a session, and reports whether it existed. This replica, and each that it can reach, rejects
// the cookie at once. If etcd is unavailable, retryLogouts deletes the session when it recovers.
func (r *Registry) Logout(ctx context.Context, cookie string) bool {
	ids := []string{hash(cookie)}
	if !r.hasSession(ids[0]) {
		return false
	}
	r.RecordLogouts(ids)
	r.publishLogouts(ctx, ids)
	return true
}

// RecordLogouts makes this replica reject the sessions with the given IDs. It ignores unknown IDs.
func (r *Registry) RecordLogouts(ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		if r.credentials.sessions[id] != nil {
			r.loggedOut[id] = true
		}
	}
}

// publishLogouts deletes sessions from etcd, and sends their IDs to the other replicas. retryLogouts handles
// a failure of either.
func (r *Registry) publishLogouts(ctx context.Context, ids []string) {
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { r.SendLogouts(ctx, ids) })
	for _, id := range ids {
		key := sessionsPrefix + id
		_, _ = r.commit(ctx, keyExists(key), clientv3.OpDelete(key))
	}
}

// retryLogouts publishes each session in r.loggedOut until etcd no longer has it, or ctx ends.
func (r *Registry) retryLogouts(ctx context.Context) {
	for pause.For(ctx, time.Second) {
		r.mu.Lock()
		maps.DeleteFunc(r.loggedOut, func(id string, _ bool) bool { return r.credentials.sessions[id] == nil })
		ids := slices.Collect(maps.Keys(r.loggedOut))
		r.mu.Unlock()
		if len(ids) > 0 {
			r.publishLogouts(ctx, ids)
		}
	}
}
