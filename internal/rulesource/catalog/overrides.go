package catalog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

// overrideRef is an override with its group and key.
type overrideRef struct {
	group *group
	key   string
	*override
}

func (s *service) group(name string) *group {
	g := s.groups[name]
	if g == nil {
		g = &group{
			catalog:       s.catalog,
			prefix:        etcdkeys.OverrideKey(s.name, name, ""),
			rule:          s.catalog.FindRule(s.name, name),
			keys:          map[string]*override{},
			values:        map[string]*value{},
			canonical:     map[string]string{},
			aliases:       map[string][]string{},
			invalidKeys:   map[string]struct{}{},
			previousValid: map[string]versionedValue{},
		}
		s.groups[strings.Clone(name)] = g
	}
	return g
}

func (s *service) putOverride(name, key string, e etcdkeys.Entry) {
	c, g := s.catalog, s.group(name)
	o, before := g.keys[key], g.lastValid(key)
	if o == nil {
		key = strings.Clone(key) // The copy lets the rest of the etcd key be freed.
		o = &override{overLimit: s.overrides >= c.maxOverrides}
		g.keys[key] = o
		g.addAlias(key, o)
		s.overrides++
		if o.overLimit {
			s.overflowQueue = append(s.overflowQueue, overrideRef{g, key, o})
		}
	}
	now := versionedValue{g.acquireValue(e.Value), e.Revision}
	var fallbackVersion versionedValue
	if now.err != nil && o.revision != e.Revision {
		c.rejected++
	}
	if now.err != nil && before.value != nil {
		if revision, ok := c.inherit(before.revision, o.generation, e); ok {
			fallbackVersion = versionedValue{g.acquireValue([]byte(before.text)), revision}
		}
	}
	g.release(o.value)
	o.versionedValue, o.created, o.generation = now, e.Created, c.generation
	g.setPreviousValid(key, fallbackVersion)
	g.updateInvalidKeys(key, o)
	if g.lastValid(key).value != before.value {
		g.notifyOverride(key)
	}
	if lastValidCopy, ok := c.copies[e.Key]; ok {
		g.applyLastValid(key, lastValidCopy)
	}
}

func (s *service) deleteOverride(name, key string) {
	g := s.groups[name]
	if g == nil || g.keys[key] == nil {
		return
	}
	o := g.keys[key]
	delete(g.keys, key)
	delete(g.invalidKeys, key)
	g.setPreviousValid(key, versionedValue{})
	g.release(o.value)
	o.value = nil
	g.notifyOverride(key)
	g.removeAlias(key)
	if len(g.keys) == 0 {
		delete(s.groups, name)
	}
	s.overrides--
	if len(s.overflowQueue) > 2*max(0, s.overrides-s.catalog.maxOverrides)+2 {
		s.overflowQueue = slices.DeleteFunc(s.overflowQueue, func(p overrideRef) bool { return p.value == nil })
	}
	for vacant := !o.overLimit; vacant && len(s.overflowQueue) > 0; s.overflowQueue = s.overflowQueue[1:] {
		if next := s.overflowQueue[0]; next.value != nil {
			next.setOverLimit(false)
			vacant = false
		}
	}
}

func (s *service) sweepOverrides() {
	for name, g := range s.groups {
		for key, o := range g.keys {
			if o.generation != s.catalog.generation {
				s.deleteOverride(name, key)
			}
		}
	}
}

// rankOverrides deactivates the newest overrides that exceed the limit. A listing arrives in key order, so
// this must run after it ends.
func (s *service) rankOverrides() {
	s.overflowQueue = nil
	limit := s.catalog.maxOverrides
	if s.overrides <= limit {
		return
	}
	all := make([]overrideRef, 0, s.overrides)
	for _, g := range s.groups {
		for key, o := range g.keys {
			all = append(all, overrideRef{g, key, o})
		}
	}
	slices.SortFunc(all, func(a, b overrideRef) int {
		if a.created != b.created {
			return cmp.Compare(a.created, b.created)
		}
		return cmp.Or(strings.Compare(a.group.prefix, b.group.prefix), strings.Compare(a.key, b.key))
	})
	for i, p := range all {
		p.setOverLimit(i >= limit)
	}
	s.overflowQueue = slices.Clone(all[limit:])
}

func (p overrideRef) setOverLimit(past bool) {
	if p.overLimit != past {
		p.overLimit = past
		p.group.notifyOverride(p.key)
	}
}
