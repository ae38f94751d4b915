package etcdwatch

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

// scanLimit is the maximum key count of a range that an agent scans when it reconnects.
const scanLimit = 20_000

// Position is a mirror's revision, with a fingerprint that identifies the store. A wiped or restored
// cluster may keep its ID, and its revision may have passed the old one when an agent reconnects. It is
// saved on disk.
type Position struct {
	Cluster uint64
	Ranges  []rangePosition
}

// rangePosition describes one range as it was at Revision.
type rangePosition struct {
	Revision int64
	Count    int64
	// The latest put. NewestKey is empty once that key has been deleted.
	NewestKey      string
	NewestRevision int64
	NewestSum      uint32
}

// Clone returns a deep copy of p.
func (p Position) Clone() Position { return Position{p.Cluster, slices.Clone(p.Ranges)} }

func (p Position) revision() int64 {
	var least int64
	for i, r := range p.Ranges {
		if i == 0 || r.Revision < least {
			least = r.Revision
		}
	}
	return least
}

func (p Position) advance(revision int64) {
	for i := range p.Ranges {
		p.Ranges[i].Revision = max(p.Ranges[i].Revision, revision)
	}
}

func (r *rangePosition) recordEntry(e etcdkeys.Entry, isNew bool) {
	if e.Deleted {
		r.Count--
		if e.Key == r.NewestKey {
			r.NewestKey = ""
		}
		return
	}
	if isNew {
		r.Count++
	}
	if e.Revision > r.NewestRevision {
		r.NewestKey, r.NewestRevision, r.NewestSum = e.Key, e.Revision, crc32.ChecksumIEEE(e.Value)
	}
}

// checkStore compares etcd's contents at the mirror's position with the fingerprint, and forces a new
// listing if they differ or that revision is compacted.
func (m *Mirror) checkStore(ctx context.Context) error {
	if len(m.Position.Ranges) != len(m.Ranges) {
		return nil
	}
	same, err := m.sameStore(ctx)
	switch {
	case errors.Is(err, rpctypes.ErrCompacted):
		m.listed = false
	case errors.Is(err, rpctypes.ErrFutureRev), err == nil && !same:
		m.Position, m.listed, m.replaced = Position{}, false, true
	default:
		return err
	}
	return nil
}

func (m *Mirror) sameStore(ctx context.Context) (bool, error) {
	now, err := m.get(ctx, Key(m.Ranges[0].Start), clientv3.WithCountOnly())
	if err != nil || now.Header.ClusterId != m.Position.Cluster {
		return false, err
	}
	for i, r := range m.Ranges {
		if same, err := m.sameRange(ctx, r, m.Position.Ranges[i]); !same {
			return false, err
		}
	}
	return true, nil
}

func (m *Mirror) sameRange(ctx context.Context, r Range, at rangePosition) (bool, error) {
	then := clientv3.WithRev(at.Revision)
	search := []clientv3.OpOption{then, clientv3.WithCountOnly()}
	if at.Count <= scanLimit {
		search = []clientv3.OpOption{then, clientv3.WithKeysOnly(), clientv3.WithMinModRev(at.NewestRevision + 1)}
	}
	unseen, err := m.get(ctx, r, search...)
	if err != nil || unseen.Count != at.Count || len(unseen.Kvs) > 0 {
		return false, err
	}
	if at.NewestKey == "" {
		return true, nil
	}
	newest, err := m.get(ctx, Key(at.NewestKey), then)
	if err != nil || len(newest.Kvs) == 0 {
		return false, err
	}
	kv := newest.Kvs[0]
	return kv.ModRevision == at.NewestRevision && crc32.ChecksumIEEE(kv.Value) == at.NewestSum, nil
}
