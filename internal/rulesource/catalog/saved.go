package catalog

import (
	"iter"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

// SavedEntry is the last valid version of one key. Its field names are part of the saved copy's format.
type SavedEntry struct {
	Key, Text         string
	Revision, Created int64
}

// SavedEntries yields every key that has a valid version, overrides last. The catalog may change between
// iterations.
func (c *Catalog) SavedEntries() iter.Seq[SavedEntry] {
	return func(yield func(SavedEntry) bool) {
		for _, s := range c.services {
			if !s.settings.save(etcdkeys.SettingsKey(s.name), yield) {
				return
			}
			for name, d := range s.documents {
				if !d.save(etcdkeys.DocumentKey(s.name, name), yield) {
					return
				}
			}
		}
		for _, s := range c.services {
			for _, g := range s.groups {
				for key, o := range g.keys {
					valid := g.lastValid(key)
					if valid.value != nil && !o.overLimit && !yield(SavedEntry{g.prefix + key, valid.text, valid.revision, o.created}) {
						return
					}
				}
			}
		}
	}
}

func (s *stored[T]) save(key string, yield func(SavedEntry) bool) bool {
	return s == nil || s.valid == nil || yield(SavedEntry{key, s.valid.text, s.valid.revision, s.created})
}

// Restore applies entries in the order of SavedEntries, as if etcd had listed them. replaced is the result
// that HasReplacedValues had when they were saved.
func (c *Catalog) Restore(replaced bool, entries iter.Seq[SavedEntry]) {
	c.replaced = replaced
	for e := range entries {
		if parsed, _ := parseKey(e.Key); parsed.Key != "" {
			c.resolve() // Resolve rules first, so that each override is bound once.
		}
		c.apply(etcdkeys.Entry{Key: e.Key, Value: []byte(e.Text), Revision: e.Revision, Created: e.Created})
	}
	c.resolve()
}

// HasReplacedValues reports whether values from a store that was wiped or replaced may remain.
func (c *Catalog) HasReplacedValues() bool { return c.replaced }
