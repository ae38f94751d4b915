package etcdwatch

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

// etcd counts the rest of the range for every page, so small pages make a long
// listing quadratic. Pages start small, and grow while they stay under pageBytes.
const (
	firstPageKeys = 128
	pageBytes     = 4 << 20
)

// listing reads every range at one revision.
type listing struct {
	*Mirror
	found    Position
	snapshot int64
	pageKeys int64
	// deferredRanges holds the remaining overrides of each rule at which a page ended.
	deferredRanges []subrange
}

// subrange is a part of Mirror.Ranges[index].
type subrange struct {
	index int
	Range
}

func (m *Mirror) list(ctx context.Context) error {
	l := listing{Mirror: m, found: Position{Ranges: make([]rangePosition, len(m.Ranges))}}
	for i, r := range m.Ranges {
		l.pageKeys = firstPageKeys
		if err := l.read(ctx, subrange{i, r}, true); err != nil {
			return err
		}
	}
	m.emit(etcdkeys.Update{Kind: etcdkeys.DocumentsListed})
	for _, p := range l.deferredRanges {
		l.pageKeys = 8 * firstPageKeys
		if err := l.read(ctx, p, false); err != nil {
			return err
		}
	}
	l.found.advance(l.snapshot)
	m.Position, m.listed = l.found, true
	m.emit(etcdkeys.Update{Kind: etcdkeys.ListEnded})
	m.replaced = false
	return nil
}

func (l *listing) read(ctx context.Context, p subrange, documentsFirst bool) error {
	for p.Start < p.End {
		page, err := l.get(ctx, p.Range, clientv3.WithRev(l.snapshot), clientv3.WithLimit(l.pageKeys))
		if err != nil {
			return err
		}
		if l.snapshot == 0 {
			l.snapshot, l.found.Cluster = page.Header.Revision, page.Header.ClusterId
			l.emit(etcdkeys.Update{Kind: etcdkeys.ListStarted})
		}
		if len(page.Kvs) == 0 {
			return nil
		}
		entries, size := make([]etcdkeys.Entry, len(page.Kvs)), 0
		for i, kv := range page.Kvs {
			entries[i] = entryOf(kv)
			size += len(kv.Key) + len(kv.Value)
			l.found.Ranges[p.index].recordEntry(entries[i], true)
		}
		l.emit(etcdkeys.Update{Kind: etcdkeys.Listed, Entries: entries})
		if !page.More {
			return nil
		}
		l.pageKeys = max(1, min(8*l.pageKeys, l.pageKeys*pageBytes/int64(size)))
		last := entries[len(entries)-1].Key
		p.Start = last + "\x00"
		if key, err := etcdkeys.ParseRuleKey(last); documentsFirst && err == nil && key.Key != "" {
			end := min(p.End, Prefix(etcdkeys.OverrideKey(key.Service, key.Name, "")).End)
			l.deferredRanges = append(l.deferredRanges, subrange{p.index, Range{p.Start, end}})
			p.Start = end
		}
	}
	return nil
}
