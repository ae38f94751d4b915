package history

import (
	"cmp"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/time/rate"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
)

const (
	maxDeferral = 30 * time.Second
	// bulkLoadIdleTimeout is the idle time that marks the end of a bulk load.
	bulkLoadIdleTimeout = time.Second
)

// backlog holds the changes that are not yet written. Writes are deferred only during a bulk load of
// overrides: writing a million records and then pruning most of them would fill etcd before its next
// compaction.
type backlog struct {
	writeLimiter *rate.Limiter

	changes []change
	notes   []*mvccpb.KeyValue
	// upTo is the highest revision in the backlog, or 0 if it is empty.
	upTo        int64
	first, last time.Time
	deferred    bool
	trimAt      int
}

func newBacklog() *backlog {
	return &backlog{writeLimiter: rate.NewLimiter(rate.Every(maxDeferral/maxChangesPerGroup), maxChangesPerGroup)}
}

func (b *backlog) add(changes []change, notes []*mvccpb.KeyValue, upTo int64, now time.Time) {
	if b.upTo == 0 {
		b.first = now
	}
	onlyOverrides := !slices.ContainsFunc(changes, func(c change) bool { return c.Kind != apitypes.Override })
	b.deferred = onlyOverrides && (b.deferred || !b.writeLimiter.AllowN(now, len(changes)))
	b.appendChanges(changes...)
	b.notes, b.upTo, b.last = append(b.notes, notes...), upTo, now
}

// appendChanges accepts changes in any order. The retention limits bound its memory.
func (b *backlog) appendChanges(changes ...change) {
	b.changes = append(b.changes, changes...)
	if len(b.changes) > b.trimAt {
		b.trim()
		b.trimAt = 2 * max(len(b.changes), maxChangesPerGroup)
	}
}

// trim drops the changes that retention would remove immediately, and sorts the rest by revision.
func (b *backlog) trim() {
	slices.SortStableFunc(b.changes, func(a, b change) int { return cmp.Compare(a.Revision, b.Revision) })
	left := map[indexPartition]int{}
	for _, c := range b.changes {
		left[groupPartition(c.Ref)]++
	}
	b.changes = slices.DeleteFunc(b.changes, func(c change) bool {
		group := groupPartition(c.Ref)
		left[group]--
		return left[group] >= maxChangesPerGroup
	})
}

func (b *backlog) isDue(now time.Time) bool {
	return b.upTo != 0 && (!b.deferred || now.Sub(b.last) >= bulkLoadIdleTimeout || now.Sub(b.first) >= maxDeferral)
}

func (b *backlog) clear() { *b = backlog{writeLimiter: b.writeLimiter} }
