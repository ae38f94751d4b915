package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rules"
)

// maxListedOverrideProblems is the maximum number of one rule's invalid overrides that are reported
// individually. Above it, one problem summarizes them.
const maxListedOverrideProblems = 20

// ValidationResult is the catalog's validation result for one key.
type ValidationResult struct {
	// Revision is the key's mod_revision.
	Revision int64
	// Err is the reason that the value, or a part of it, is inactive.
	Err error
	// Text is the last valid version, and TextRevision its revision. TextRevision equals Revision if the
	// current value is valid, and is 0 if there is no valid version.
	Text         string
	TextRevision int64
	// Rules has the rules of a document's last valid version.
	Rules []*rules.Rule
	// Override is the last valid version of an override.
	Override *rules.Override
}

// Services returns the sorted names of the services that have a key. The name is empty for keys without a
// service.
func (c *Catalog) Services() []string { return slices.Sorted(maps.Keys(c.services)) }

// Rules returns the active rules of service: its own, then the shared ones.
func (c *Catalog) Rules(service string) []rules.NamedRule {
	if service == etcdkeys.AllServices {
		return slices.Clone(c.find(service).rules)
	}
	return slices.Concat(c.find(service).rules, c.find(etcdkeys.AllServices).rules)
}

// Settings returns the effective settings of service.
func (c *Catalog) Settings(service string) rules.Settings {
	return mergeSettings(c.OwnSettings(etcdkeys.AllServices), c.OwnSettings(service))
}

// OwnSettings returns the active settings of service, without those of _all.
func (c *Catalog) OwnSettings(service string) rules.Settings {
	return c.find(service).settings.active()
}

// mergeSettings gives own precedence over shared, except that the less enforcing mode applies, so that
// mode off in _all affects every service.
func mergeSettings(shared, own rules.Settings) rules.Settings {
	if shared.Mode == rules.Off || shared.Mode == rules.Shadow && own.Mode != rules.Off || own.Mode == "" {
		own.Mode = shared.Mode
	}
	if own.TrustedProxies == nil {
		own.TrustedProxies = shared.TrustedProxies
	}
	if own.TrustedCallers == nil {
		own.TrustedCallers = shared.TrustedCallers
	}
	if own.WatchKeys == nil {
		own.WatchKeys = shared.WatchKeys
	}
	own.JWKSURL = cmp.Or(own.JWKSURL, shared.JWKSURL)
	own.JWTIssuer = cmp.Or(own.JWTIssuer, shared.JWTIssuer)
	if len(own.JWTAudience) == 0 {
		own.JWTAudience = shared.JWTAudience
	}
	own.ClientIPHeader = cmp.Or(own.ClientIPHeader, shared.ClientIPHeader)
	return own
}

// Override returns the active override in service for the canonical key of the rule whose Rule.Name is
// rule, or nil. The layers stored under service precede those stored under _all.
func (c *Catalog) Override(service, rule, key string) *rules.Override {
	own := c.lookUpOverride(service, rule, key)
	if service == etcdkeys.AllServices {
		return own
	}
	return own.Concat(c.lookUpOverride(etcdkeys.AllServices, rule, key))
}

func (c *Catalog) lookUpOverride(owner, rule, key string) *rules.Override {
	g := c.find(owner).groups[strings.TrimPrefix(rule, etcdkeys.SharedPrefix)]
	if g == nil || g.rule.Name != rule {
		return nil
	}
	return g.lookup(key)
}

// OverrideCount is the number of a service's own override keys.
func (c *Catalog) OverrideCount(service string) int { return c.find(service).overrides }

// emptyService represents any service without keys. It is never mutated.
var emptyService = &service{}

func (c *Catalog) find(name string) *service { return cmp.Or(c.services[name], emptyService) }

// GetValidation returns the validation result for the document, override or settings at key, and whether
// it exists.
func (c *Catalog) GetValidation(key string) (ValidationResult, bool) {
	a, ok := parseKey(key)
	s := c.find(a.Service)
	switch {
	case !ok || a.keyError != nil:
		return ValidationResult{}, false
	case a.isSettings():
		return s.settings.validationResult()
	case a.isDocument():
		v, ok := s.documents[a.Name].validationResult()
		v.Err, v.Rules = cmp.Or(v.Err, s.excludedRuleErrors[a.Name]), s.documents[a.Name].active()
		return v, ok
	}
	g := s.groups[a.Name]
	if g == nil || g.keys[a.Key] == nil {
		return ValidationResult{}, false
	}
	o := g.keys[a.Key]
	v := ValidationResult{Revision: o.revision, Err: o.err}
	if valid := g.lastValid(a.Key); valid.value != nil {
		v.Text, v.TextRevision, v.Override = valid.text, valid.revision, valid.parsed
	}
	if v.Err == nil && g.rule.Rule == nil {
		v.Err = etcdkeys.NoSuchRule(a.Name)
	}
	if v.Err == nil && o.keyMismatch {
		_, v.Err = g.rule.CanonicalKey(a.Key)
	}
	if v.Err == nil && o.overLimit {
		v.Err = c.tooManyOverrides()
	}
	return v, true
}

// Check returns an error if storing text at key would leave any part of it inactive, or would deactivate a
// rule of another document.
func (c *Catalog) Check(key string, text []byte) error {
	a, ok := parseKey(key)
	if !ok {
		return fmt.Errorf("key %q holds neither rules nor settings", key)
	}
	if err := cmp.Or(a.keyError, etcdkeys.CheckService(a.Service)); err != nil {
		return err
	}
	switch {
	case a.isSettings():
		_, err := rules.ParseSettings(text)
		return err
	case a.isDocument():
		_, err := c.checkDocuments(a.Service, DocumentEdit{Name: a.Name, Text: text})
		return err
	}
	return c.checkOverride(a, text)
}

func (c *Catalog) checkOverride(a parsedKey, text []byte) error {
	parsed, err := rules.ParseOverride(text)
	if err != nil {
		return err
	}
	rule := c.FindRule(a.Service, a.Name)
	if rule.Rule == nil {
		return etcdkeys.NoSuchRule(a.Name)
	}
	s := c.find(a.Service)
	g := s.groups[a.Name]
	if isWithinLimit := g != nil && g.keys[a.Key] != nil && !g.keys[a.Key].overLimit; !isWithinLimit && s.overrides >= c.maxOverrides {
		return c.tooManyOverrides()
	}
	_, keyMismatch := rule.CanonicalKey(a.Key)
	return cmp.Or(rule.CheckOverride(parsed), parsed.CheckUnsigned(), keyMismatch)
}

// Problems returns the problems in the keys of service, sorted by key. Many invalid overrides of one rule
// are summarized by one problem with their common prefix.
func (c *Catalog) Problems(service string) []report.Problem {
	s := c.find(service)
	problems := slices.Collect(maps.Values(s.malformedKeys))
	addAs := func(key, shown string) {
		if v, _ := c.GetValidation(key); v.Err != nil {
			problems = append(problems, report.Problem{Key: shown, Revision: v.Revision, Message: v.Err.Error()})
		}
	}
	add := func(key string) { addAs(key, key) }
	add(etcdkeys.SettingsKey(service))
	for name, d := range s.documents {
		if d.err != nil || s.excludedRuleErrors[name] != nil {
			add(etcdkeys.DocumentKey(service, name))
		}
	}
	for name, g := range s.groups {
		bad, count, why := maps.Keys(g.invalidKeys), len(g.invalidKeys), "they are invalid, or their keys do not match the rule's key template"
		if g.rule.Rule == nil {
			bad, count, why = maps.Keys(g.keys), len(g.keys), etcdkeys.NoSuchRule(name).Error()
		}
		if count > maxListedOverrideProblems {
			problems = append(problems, report.Problem{Key: g.prefix, Message: fmt.Sprintf("%d overrides are not active: %s", count, why)})
			continue
		}
		for key := range bad {
			addAs(g.prefix+key, g.prefix+g.canonicalKey(key)) // The canonical key contains no credential.
		}
	}
	if excess := s.overrides - c.maxOverrides; excess > 0 {
		problems = append(problems, report.Problem{Key: etcdkeys.ServicePrefix(service), Message: fmt.Sprintf("the newest %d overrides are not active: %v", excess, c.tooManyOverrides())})
	}
	slices.SortFunc(problems, func(a, b report.Problem) int { return strings.Compare(a.Key, b.Key) })
	return problems
}

func (c *Catalog) tooManyOverrides() error {
	return fmt.Errorf("the limit is %d overrides in a service", c.maxOverrides)
}

// FindStoredKey returns the key under which service stores the override of rule for a canonical key: the
// canonical key itself, or else an alias.
func (c *Catalog) FindStoredKey(service, rule, canonical string) (written string, ok bool) {
	g := c.find(service).groups[rule]
	switch {
	case g == nil:
	case g.keys[canonical] != nil:
		return canonical, true
	case len(g.aliases[canonical]) > 0:
		return g.aliases[canonical][0], true
	}
	return "", false
}
