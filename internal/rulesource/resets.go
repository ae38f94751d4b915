package rulesource

import (
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

// resets selects each reset once, and ignores those written before the first listing of a store.
type resets struct {
	// seen is the revision up to which each range's resets have been processed.
	seen map[string]int64
	// listedAt is the revision of the latest listing, and 0 before the first.
	listedAt int64
	// pending holds resets until the listing ends, because it may be interrupted.
	pending []etcdkeys.Entry
}

func (r *resets) collectDue(u etcdkeys.Update) (due []etcdkeys.Entry) {
	for _, e := range u.Entries {
		rest, isReset := strings.CutPrefix(e.Key, etcdkeys.ResetsPrefix)
		if !isReset {
			break // An update contains keys of only one range.
		}
		service, _, _ := strings.Cut(rest, "/")
		switch {
		case e.Deleted:
		case u.Kind == etcdkeys.Changed:
			r.seen[service] = e.Revision
			due = append(due, e)
		case e.Revision > max(r.listedAt, r.seen[service]):
			r.pending = append(r.pending, e)
		}
	}
	switch u.Kind {
	case etcdkeys.ListStarted:
		r.pending = nil
	case etcdkeys.ListEnded:
		if r.listedAt > 0 && !u.Replaced {
			due = r.pending
		}
		*r = resets{seen: map[string]int64{}, listedAt: u.Revision}
	}
	return due
}
