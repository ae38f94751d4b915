package catalog

import (
	"cmp"
	"slices"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rules"
)

// group is one service's overrides of one rule.
type group struct {
	catalog *Catalog
	// prefix is the common etcd key prefix of the overrides.
	prefix string
	// rule has an empty Name while the overridden rule does not exist.
	rule rules.NamedRule
	keys map[string]*override
	// values interns each distinct text, so that it is parsed and checked once.
	values map[string]*value
	// canonical maps the few keys whose canonical form differs, such as an IPv6 address to its /64.
	// aliases is its inverse.
	canonical map[string]string
	aliases   map[string][]string
	// invalidKeys holds the keys that do not match the key template, or whose value is invalid.
	invalidKeys map[string]struct{}
	// previousValid holds the last valid versions of keys that may need one.
	previousValid map[string]versionedValue
}

// override is one etcd key. There may be a million, so the struct is limited to 32 bytes.
type override struct {
	versionedValue
	created    int64
	generation uint32
	overLimit  bool
	// keyMismatch marks a key that the rule's key template cannot produce.
	keyMismatch bool
}

// versionedValue is a value and the revision at which a key had it.
type versionedValue struct {
	*value
	revision int64
}

type value struct {
	text   string
	parsed *rules.Override
	// err is the parse error if parsed is nil, and otherwise the error from Rule.CheckOverride.
	err            error
	referenceCount int
}

// bind validates the overrides against rule. An edit of the rule that changes no validation result costs
// one check for each distinct text, not for each key. If the overrides were published under another rule
// name or canonical key, withdraw notifies those old entries.
func (g *group) bind(rule rules.NamedRule) (withdraw func()) {
	if rule.Rule == g.rule.Rule {
		return nil
	}
	old, oldCanonical := g.rule, g.canonical
	moved := rule.Name != old.Name || rule.Key.String() != old.Key.String()
	changed := moved
	g.rule = rule
	for _, v := range g.values {
		wasValid := v.err == nil
		g.check(v)
		changed = changed || wasValid != (v.err == nil)
	}
	if !changed {
		return nil
	}
	g.canonical, g.aliases = map[string]string{}, map[string][]string{}
	for key, o := range g.keys {
		g.addAlias(key, o)
		g.updateInvalidKeys(key, o)
	}
	for key := range g.keys {
		g.notifyOverride(key)
	}
	if !moved || old.Name == "" {
		return nil
	}
	return func() {
		for key := range g.keys {
			g.catalog.onOverride(old.Name, cmp.Or(oldCanonical[key], key))
		}
	}
}

// addAlias records the canonical form of key, and sets o.keyMismatch if it has none.
func (g *group) addAlias(key string, o *override) {
	o.keyMismatch = false
	if g.rule.Rule == nil {
		return
	}
	canonical, err := g.rule.CanonicalKey(key)
	o.keyMismatch = err != nil
	if err == nil && canonical != key {
		g.canonical[key] = canonical
		i, _ := slices.BinarySearch(g.aliases[canonical], key)
		g.aliases[canonical] = slices.Insert(g.aliases[canonical], i, key)
	}
}

func (g *group) removeAlias(key string) {
	canonical, isAlias := g.canonical[key]
	if !isAlias {
		return
	}
	delete(g.canonical, key)
	if i, _ := slices.BinarySearch(g.aliases[canonical], key); len(g.aliases[canonical]) > 1 {
		g.aliases[canonical] = slices.Delete(g.aliases[canonical], i, i+1)
	} else {
		delete(g.aliases, canonical)
	}
}

func (g *group) canonicalKey(key string) string { return cmp.Or(g.canonical[key], key) }

// lookup returns the override for a canonical key. If several stored keys have that canonical form, the
// canonical key takes precedence, and then the first in sort order.
func (g *group) lookup(canonical string) *rules.Override {
	if _, isAlias := g.canonical[canonical]; isAlias {
		return nil
	}
	found := g.active(canonical)
	for rest := g.aliases[canonical]; found == nil && len(rest) > 0; rest = rest[1:] {
		found = g.active(rest[0])
	}
	return found
}

// applyLastValid uses the control plane's copy as the last valid version of key, unless the local version
// is newer.
func (g *group) applyLastValid(key string, lastValidCopy etcdkeys.LastValid) {
	if g == nil || g.keys[key] == nil {
		return
	}
	if o := g.keys[key]; max(o.created, g.previousValid[key].revision) <= lastValidCopy.Revision && lastValidCopy.Revision < o.revision {
		g.setPreviousValid(key, versionedValue{g.acquireValue(lastValidCopy.Text), lastValidCopy.Revision})
		g.notifyOverride(key)
	}
}

// lastValid returns a key's newest valid version, with a nil value if it has none.
func (g *group) lastValid(key string) versionedValue {
	if o := g.keys[key]; o != nil && o.err == nil {
		return o.versionedValue
	}
	if earlier, ok := g.previousValid[key]; ok && earlier.err == nil {
		return earlier
	}
	return versionedValue{}
}

func (g *group) active(key string) *rules.Override {
	if valid := g.lastValid(key); valid.value != nil && !g.keys[key].overLimit && !g.keys[key].keyMismatch {
		return valid.parsed
	}
	return nil
}

func (g *group) notifyOverride(key string) {
	if g.rule.Name != "" {
		g.catalog.onOverride(g.rule.Name, g.canonicalKey(key))
	}
}

func (g *group) updateInvalidKeys(key string, o *override) {
	if o.err != nil || o.keyMismatch {
		g.invalidKeys[key] = struct{}{}
	} else {
		delete(g.invalidKeys, key)
	}
}

func (g *group) setPreviousValid(key string, h versionedValue) {
	g.release(g.previousValid[key].value)
	if h.value != nil {
		g.previousValid[key] = h
	} else {
		delete(g.previousValid, key)
	}
}

func (g *group) acquireValue(text []byte) *value {
	v := g.values[string(text)]
	if v == nil {
		v = &value{text: string(text)}
		if parsed, err := parser[*rules.Override](rules.ParseOverride).parseWithRecover(text); err != nil {
			v.err = err
		} else {
			v.parsed = parsed
			g.check(v)
		}
		g.values[v.text] = v
	}
	v.referenceCount++
	return v
}

func (g *group) release(v *value) {
	if v == nil {
		return
	}
	v.referenceCount--
	if v.referenceCount == 0 {
		delete(g.values, v.text)
	}
}

func (g *group) check(v *value) {
	switch {
	case v.parsed == nil:
	case g.rule.Rule == nil:
		v.err = nil
	default:
		v.err = g.rule.CheckOverride(v.parsed)
	}
}
