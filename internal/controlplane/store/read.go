package store

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rules"
)

// DecodeText converts a stored value to UTF-8. A file stored with etcdctl may have another encoding.
func DecodeText(value []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), value) // Invalid bytes are replaced.
	return string(text)
}

// Entry returns an entry, with revision 0 if there is none.
func (s *Store) Entry(ref apitypes.Ref) apitypes.Entry {
	agents := s.fleet.Live(ref.Service)
	s.mu.RLock()
	defer s.mu.RUnlock()
	ref, _ = s.canonicalizeRef(ref)
	return s.describe(ref, s.services.find(ref.Service).get(ref), newTextDescriber(agents))
}

// canonicalizeRef converts an override's key to the canonical form that agents use, unless it is already
// stored in another form. This keeps a pasted credential out of etcd and history. The caller holds mu.
func (s *Store) canonicalizeRef(ref apitypes.Ref) (apitypes.Ref, error) {
	if ref.Kind != apitypes.Override || s.services.find(ref.Service).get(ref).revision != 0 {
		return ref, nil
	}
	rule := s.ruleFor(ref.Service, ref.Name)
	if rule.Rule == nil {
		return ref, nil
	}
	key, err := rule.CanonicalKey(ref.Key)
	if err != nil {
		return ref, err
	}
	written, _ := s.catalog.FindStoredKey(ref.Service, ref.Name, key)
	ref.Key = cmp.Or(written, key)
	return ref, nil
}

// Redact replaces a credential in an override's key, as etcdctl can store it, with the digest that agents
// use. The API accepts that digest as the key.
func (s *Store) Redact(ref apitypes.Ref) apitypes.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.redact(ref)
}

func (s *Store) redact(ref apitypes.Ref) apitypes.Ref {
	if ref.Kind != apitypes.Override {
		return ref
	}
	if rule := s.ruleFor(ref.Service, ref.Name); rule.Rule != nil {
		if key, err := rule.CanonicalKey(ref.Key); err == nil && strings.Contains(key, "sha256:") {
			ref.Key = key
		}
	}
	return ref
}

// describe builds the API representation of v. The caller holds mu.
func (s *Store) describe(ref apitypes.Ref, v value, r textDescriber) apitypes.Entry {
	entry := apitypes.Entry{Ref: s.redact(ref), Text: DecodeText([]byte(v.text)), Revision: v.revision, Leased: v.lease != 0}
	validation, exists := s.catalog.GetValidation(ref.EtcdKey())
	if !exists || v.revision == 0 {
		entry.Valid = true
		return entry
	}
	activeVersion := entry.Text
	if validation.TextRevision != 0 && validation.TextRevision != validation.Revision {
		activeVersion = DecodeText([]byte(validation.Text))
		entry.LastValid = &apitypes.Version{Text: activeVersion, Revision: validation.TextRevision}
	}
	if validation.Err != nil && ref.Kind == apitypes.Override {
		validation.Err = withHint(validation.Err, s.problemSummaryOf(ref.Service).hints[ref.Name])
	}
	entry.ValidationResult = r.describeText(ref, activeVersion, validation.Rules, validation.Err)
	if !entry.Valid && entry.LastValid == nil {
		for i := range entry.Layers {
			entry.Layers[i].State = apitypes.LayerInvalid
		}
	}
	return entry
}

// Validate applies the same checks to text as a save.
func (s *Store) Validate(ref apitypes.Ref, text []byte) apitypes.ValidationResult {
	err := s.checkText(ref, text)
	if err != nil {
		return apitypes.ValidationResult{Problems: problemsOf(err)}
	}
	var parsed []*rules.Rule
	if ref.Kind == apitypes.Document {
		parsed, err = rules.Parse(ref.Name, text)
	}
	result := newTextDescriber(s.fleet.Live(ref.Service)).describeText(ref, string(text), parsed, err)
	s.mu.RLock()
	defer s.mu.RUnlock()
	stored, _ := s.catalog.GetValidation(ref.EtcdKey())
	for _, reset := range rules.FindCounterResets(rules.DocumentChange{Before: stored.Rules, After: parsed}) {
		result.CounterResets = append(result.CounterResets, apitypes.CounterReset(reset))
	}
	return result
}

// IsParsable reports whether text is valid by itself, whatever other entries exist.
func IsParsable(ref apitypes.Ref, text []byte) bool {
	var err error
	switch ref.Kind {
	case apitypes.Document:
		_, err = rules.Parse(ref.Name, text)
	case apitypes.Override:
		_, err = rules.ParseOverride(text)
	case apitypes.Settings:
		_, err = rules.ParseSettings(text)
	}
	return err == nil
}

// checkText validates text, but not an override's key.
func (s *Store) checkText(ref apitypes.Ref, text []byte) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	rule := s.ruleFor(ref.Service, ref.Name)
	if ref.Kind != apitypes.Override || rule.Rule == nil {
		return s.checkEntry(ref, text)
	}
	parsed, err := rules.ParseOverride(text)
	if err != nil {
		return err
	}
	return cmp.Or(rule.CheckOverride(parsed), parsed.CheckUnsigned())
}

// textDescriber describes the texts in one API response.
type textDescriber struct {
	agents int
	now    time.Time
	// layers caches parsed layers by text, because many overrides have the same text.
	layers map[string][]apitypes.Layer
}

func newTextDescriber(agents int) textDescriber {
	return textDescriber{agents, time.Now(), map[string][]apitypes.Layer{}}
}

func (r textDescriber) describeText(ref apitypes.Ref, text string, parsed []*rules.Rule, err error) apitypes.ValidationResult {
	result := apitypes.ValidationResult{Valid: err == nil, Problems: problemsOf(err)}
	switch ref.Kind {
	case apitypes.Document:
		if ref.Service == etcdkeys.AllServices {
			r.agents = 0 // The agent count differs for each service.
		}
		for _, rule := range parsed {
			result.Rules = append(result.Rules, apitypes.Rule{Name: rule.Name, Mode: apitypes.Mode(rule.Mode), Key: rule.Key.String(), Description: rule.Describe(r.agents)})
		}
	case apitypes.Override:
		if r.layers[text] == nil {
			r.layers[text] = splitLayers(text)
			setLayerStates(r.now, r.layers[text])
		}
		result.Layers = slices.Clone(r.layers[text])
	case apitypes.Settings:
		settings, _ := rules.ParseSettings([]byte(text)) // Invalid settings state no mode.
		result.Mode = apitypes.Mode(settings.Mode)
	}
	return result
}

func problemsOf(err error) []apitypes.Problem {
	if err == nil {
		return nil
	}
	located, ok := errors.AsType[*rules.Error](err)
	if !ok {
		return []apitypes.Problem{{Message: err.Error()}}
	}
	var problems []apitypes.Problem
	for _, p := range located.Problems {
		problems = append(problems, apitypes.Problem(p))
	}
	return problems
}
