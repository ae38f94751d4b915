package controlplane

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/pause"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

const (
	registrationTTL      = 6 * time.Second
	registrationInterval = time.Second
)

// registration maintains this replica's discovery key, by which agents find it. The replica with the
// oldest key is the leader and runs leaderTasks. Two leaders may overlap briefly, which the tasks
// tolerate.
type registration struct {
	client *clientv3.Client
	// key is stable across restarts, so a restarted replica replaces its previous key without waiting for
	// the lease to expire.
	key, value  string
	leaderTasks map[string]func(context.Context) error
	log         *slog.Logger
	leaderGauge prometheus.Gauge
	peers       *peers

	lease clientv3.LeaseID
	// renewals is the keepalive channel of lease, or nil.
	renewals <-chan *clientv3.LeaseKeepAliveResponse
}

func (p *registration) register(ctx context.Context) error {
	lease, err := etcdops.Grant(ctx, p.client, registrationTTL)
	if err != nil {
		return err
	}
	_, err = etcdops.Commit(ctx, p.client, nil, []clientv3.Op{clientv3.OpPut(p.key, p.value, clientv3.WithLease(lease))})
	if err == nil {
		p.lease, p.renewals = lease, nil
	}
	return err
}

// keepLeaseAlive starts the client's keepalive of the lease, unless it is running. The client ends it if
// etcd does not respond within the TTL. KeepAliveOnce would open a stream for each renewal, and the client
// logs in again for each stream.
func (p *registration) keepLeaseAlive(ctx context.Context) (err error) {
	for isOpen := p.renewals != nil; isOpen; {
		select {
		case _, isOpen = <-p.renewals:
		default:
			return nil
		}
	}
	p.renewals, err = p.client.KeepAlive(ctx, p.lease)
	return etcdops.ToAPIError(err)
}

// renew keeps this replica registered, and reports whether this replica is the leader.
func (p *registration) renew(ctx context.Context) (isLeader bool, err error) {
	replicas, err := etcdops.Get(ctx, p.client, etcdkeys.DiscoveryPrefix, clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
	if err != nil {
		return false, err
	}
	p.peers.update(replicas.Kvs, p.key)
	first := true
	for _, kv := range replicas.Kvs {
		if string(kv.Key) == p.key {
			if clientv3.LeaseID(kv.Lease) != p.lease {
				return false, errors.New("another control plane advertises the same URL, so agents do not report to this one: give each its own --advertise")
			}
			return first, p.keepLeaseAlive(ctx)
		}
		// A key without a lease does not belong to a running replica.
		first = first && kv.Lease == 0
	}
	return false, p.register(ctx)
}

func (p *registration) run(ctx context.Context) {
	var stopLeaderTasks func()
	errorLog := deduplicatingLogger{log: p.log, task: "announce this control plane in etcd"}
	for running := true; running; {
		isLeader, err := p.renew(ctx)
		errorLog.note(ctx, err)
		if isLeader && stopLeaderTasks == nil {
			stopLeaderTasks = p.startLeaderTasks(ctx)
		}
		if !isLeader && stopLeaderTasks != nil {
			stopLeaderTasks()
			stopLeaderTasks = nil
		}
		running = pause.For(ctx, registrationInterval)
	}
	if stopLeaderTasks != nil {
		stopLeaderTasks()
	}
	// If the revocation fails, the lease expires.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = p.client.Revoke(ctx, p.lease)
}

func (p *registration) startLeaderTasks(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	p.leaderGauge.Set(1)
	var running sync.WaitGroup
	for task, runTask := range p.leaderTasks {
		running.Go(func() {
			errorLog := deduplicatingLogger{log: p.log, task: task}
			for again := true; again; again = pause.For(ctx, registrationInterval) {
				errorLog.note(ctx, runTask(ctx))
			}
		})
	}
	return func() {
		p.leaderGauge.Set(0)
		cancel()
		running.Wait()
	}
}

// deduplicatingLogger logs an error once, and not again on each retry.
type deduplicatingLogger struct {
	log        *slog.Logger
	task, last string
}

func (c *deduplicatingLogger) note(ctx context.Context, err error) {
	switch {
	case err == nil:
		c.last = ""
	case ctx.Err() == nil && err.Error() != c.last:
		c.last = err.Error()
		c.log.Warn("cannot "+c.task+"; retrying", "error", err)
	}
}
