// Package store is the control plane's view of the operators' entries in etcd: documents, overrides and
// settings.
//
// Reads use an in-memory cache, which is validated by the same catalog that agents use and stays available
// while etcd is down. Writes go to etcd as compare-and-swap, and return when the cache contains them.
package store

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/controlplane/fleet"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/internal/rulesource/catalog"
)

// Store is safe for concurrent use. The fleet calls into it with its own lock
// held, so the store never calls the fleet with mu held.
type Store struct {
	etcdops.Follower
	client *clientv3.Client
	fleet  *fleet.Fleet
	feed   feed

	mu       sync.RWMutex
	catalog  *catalog.Catalog
	services services
	// listing is the cache under construction while the mirror lists.
	listing services
	// Rules and settings have separate watches, and the revision seen on each may be ahead of the revision
	// up to which all changes have arrived.
	seenRules, seenSettings int64
	lastChange              int64
}

type services map[string]*service

// service holds the keys of one service.
type service struct {
	// Documents and overrides are sorted in memory for pagination, because etcd scans a whole range to
	// return one page of it.
	documents, overrides *btree.BTree[value]
	settings             value
	// revision is that of the last change to an entry, and changedAt when that was seen.
	revision  int64
	changedAt time.Time

	// Keys that the control plane has written: statuses by status key, and the revisions of last valid
	// copies by original key.
	statuses map[string]etcdkeys.Status
	copies   map[string]int64
	// invalidatedOverrides holds the overrides that became invalid and so need a last valid copy.
	invalidatedOverrides map[string]bool

	// Lazily computed caches. problemSummary is cleared on any change, and rules when a document changes.
	problemSummary atomic.Pointer[problemSummary]
	rules          atomic.Pointer[map[string]rules.NamedRule]
}

// value is an entry. Its name is the etcd key after the service's prefix.
type value struct {
	name, text string
	revision   int64
	lease      clientv3.LeaseID
}

func newService() *service {
	byName := func(a, b value) bool { return a.name < b.name }
	return &service{
		documents: btree.New(32, byName), overrides: btree.New(32, byName),
		statuses: map[string]etcdkeys.Status{}, copies: map[string]int64{}, invalidatedOverrides: map[string]bool{},
	}
}

func (all services) ensure(name string) *service {
	if all[name] == nil {
		all[strings.Clone(name)] = newService()
	}
	return all[name]
}

// find returns the named service, or an empty one.
func (all services) find(name string) *service {
	if s := all[name]; s != nil {
		return s
	}
	return newService()
}

func (s *service) tree(kind apitypes.Kind) *btree.BTree[value] {
	if kind == apitypes.Document {
		return s.documents
	}
	return s.overrides
}

func nameOf(ref apitypes.Ref) string {
	if ref.Kind == apitypes.Override {
		return ref.Name + "/" + ref.Key
	}
	return ref.Name
}

func (s *service) get(ref apitypes.Ref) value {
	if ref.Kind == apitypes.Settings {
		return s.settings
	}
	v, _ := s.tree(ref.Kind).Get(value{name: nameOf(ref)})
	return v
}

func (s *service) set(ref apitypes.Ref, e etcdkeys.Entry) {
	v := value{strings.Clone(nameOf(ref)), string(e.Value), e.Revision, clientv3.LeaseID(e.Lease)}
	if ref.Kind == apitypes.Document {
		s.rules.Store(nil)
	}
	switch {
	case ref.Kind == apitypes.Settings && e.Deleted:
		s.settings = value{}
	case ref.Kind == apitypes.Settings:
		s.settings = v
	case e.Deleted:
		s.tree(ref.Kind).Delete(v)
	default:
		s.tree(ref.Kind).ReplaceOrInsert(v)
	}
	s.revision, s.changedAt = max(s.revision, e.Revision), time.Now()
}

func (s *service) hasEntries() bool {
	return s.documents.Len()+s.overrides.Len() > 0 || s.settings.revision != 0
}

// New returns a store, which is empty until Follow runs.
func New(client *clientv3.Client, fleet *fleet.Fleet) *Store {
	return &Store{client: client, fleet: fleet, catalog: catalog.New(), services: services{}}
}

// Follow keeps the cache up to date until ctx ends.
func (s *Store) Follow(ctx context.Context) {
	s.Run(ctx, s.client, s.apply, etcdkeys.LastValidPrefix, etcdkeys.SettingsPrefix, etcdkeys.RulesPrefix, etcdkeys.StatusPrefix)
}

func (s *Store) apply(u etcdkeys.Update) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.catalog.Apply(u)
	switch u.Kind {
	case etcdkeys.ListStarted:
		s.listing = services{etcdkeys.AllServices: newService()}
		s.seenRules, s.seenSettings, s.lastChange = 0, 0, 0
	case etcdkeys.Listed:
		for _, e := range u.Entries {
			s.applyEntry(s.listing, e)
		}
	case etcdkeys.ListEnded:
		s.services, s.listing = s.listing, nil
		s.feed.invalidate()
	case etcdkeys.Changed:
		for _, e := range u.Entries {
			if ref, isEntry := s.applyEntry(s.services, e); isEntry {
				s.recordChange(ref, e)
			}
		}
	}
}

// applyEntry stores e in into. It returns the Ref and true if e is a document, an override or settings.
func (s *Store) applyEntry(into services, e etcdkeys.Entry) (apitypes.Ref, bool) {
	_, rest, _ := strings.Cut(e.Key[1:], "/")
	name, _, _ := strings.Cut(rest, "/")
	// Keys with an invalid service name are reported as problems of _all.
	usable := into[name] != nil || etcdkeys.CheckService(name) == nil
	if !usable {
		name = etcdkeys.AllServices
	}
	svc := into.ensure(name)
	svc.problemSummary.Store(nil)

	if strings.HasPrefix(e.Key, etcdkeys.StatusPrefix) {
		var status etcdkeys.Status
		_ = json.Unmarshal(e.Value, &status) // An unparsable status is rewritten.
		svc.statuses[e.Key] = status
		if e.Deleted {
			delete(svc.statuses, e.Key)
		}
		return apitypes.Ref{}, false
	}
	if original, isCopy := etcdkeys.OriginalKey(e.Key); isCopy {
		var lastValid struct{ Revision int64 }
		_ = json.Unmarshal(e.Value, &lastValid) // An unparsable copy is rewritten.
		svc.copies[original] = lastValid.Revision
		if e.Deleted {
			delete(svc.copies, original)
		}
		return apitypes.Ref{}, false
	}
	ref, isEntry := apitypes.RefOf(e.Key)
	if !isEntry || !usable {
		return ref, false
	}
	svc.set(ref, e)
	s.lastChange = max(s.lastChange, e.Revision)
	return ref, true
}

func (s *Store) recordChange(ref apitypes.Ref, e etcdkeys.Entry) {
	*s.seenRevisionOf(ref) = e.Revision
	s.feed.add(apitypes.ChangedEntry{Ref: ref, Revision: e.Revision, Deleted: e.Deleted})
	if ref.Kind == apitypes.Override {
		invalidatedOverrides := s.services[ref.Service].invalidatedOverrides
		if v, _ := s.catalog.GetValidation(e.Key); v.TextRevision != 0 && v.TextRevision != v.Revision {
			invalidatedOverrides[e.Key] = true
		} else {
			delete(invalidatedOverrides, e.Key)
		}
	}
	if ref.Kind == apitypes.Document && ref.Service == etcdkeys.AllServices {
		// Any service may have overrides of its rules.
		for _, svc := range s.services {
			svc.problemSummary.Store(nil)
		}
	}
}

func (s *Store) seenRevisionOf(ref apitypes.Ref) *int64 {
	if ref.Kind == apitypes.Settings {
		return &s.seenSettings
	}
	return &s.seenRules
}

// waitUntil waits until done returns true. done is called with mu held.
func (s *Store) waitUntil(ctx context.Context, done func() bool) bool {
	return s.WaitUntil(ctx, etcdops.Timeout, func() bool {
		s.mu.RLock()
		defer s.mu.RUnlock()
		return done()
	})
}

// LastChange is the revision of the newest change to any entry.
func (s *Store) LastChange() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.lastChange
}
