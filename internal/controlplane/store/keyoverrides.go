package store

import (
	"slices"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rules"
)

// ListKeyOverrides returns an item for each rule with a quota whose template can produce key.
func (s *Store) ListKeyOverrides(service, key string) apitypes.KeyOverrides {
	result := apitypes.KeyOverrides{Items: []apitypes.KeyRuleOverrides{}}
	keyedRules := s.listKeyedRules(service)
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, rule := range keyedRules {
		canonical, err := rule.CanonicalKey(key)
		if err != nil || !rule.HasQuota() {
			continue
		}
		result.Items = append(result.Items, apitypes.KeyRuleOverrides{
			Rule: rule.Name, Key: canonical, Stored: s.findOverrides(service, rule, canonical), InDocument: rule.HasOverrideForKey([]byte(canonical)),
		})
	}
	return result
}

// findOverrides returns the stored overrides of key that the agents of service use for rule, in order of
// precedence. The caller holds mu.
func (s *Store) findOverrides(service string, rule rules.NamedRule, key string) []apitypes.Entry {
	entries, describer := []apitypes.Entry{}, newTextDescriber(0)
	var layerLists [][]apitypes.Layer
	for _, owner := range slices.Compact([]string{service, etcdkeys.AllServices}) {
		ref, _ := s.canonicalizeRef(apitypes.Ref{Service: owner, Kind: apitypes.Override, Name: rule.Rule.Name, Key: key}) // An invalid key has no entry.
		stored := s.services.find(owner).get(ref)
		if stored.revision == 0 || s.ruleFor(owner, ref.Name).Name != rule.Name {
			continue
		}
		entry := s.describe(ref, stored, describer)
		entries, layerLists = append(entries, entry), append(layerLists, entry.Layers)
	}
	setLayerStates(describer.now, layerLists...)
	return entries
}

// getSharedLayers returns the layers under _all that follow those of the override at ref.
func (s *Store) getSharedLayers(ref apitypes.Ref) []apitypes.Layer {
	s.mu.RLock()
	defer s.mu.RUnlock()
	rule := s.ruleFor(ref.Service, ref.Name)
	if ref.Service == etcdkeys.AllServices || !etcdkeys.IsShared(rule.Name) {
		return nil
	}
	entries := s.findOverrides(etcdkeys.AllServices, rule, ref.Key)
	if len(entries) == 0 {
		return nil
	}
	return slices.DeleteFunc(entries[0].Layers, func(layer apitypes.Layer) bool { return layer.State == apitypes.LayerInvalid })
}

// setLayerStates sets the state at now of each layer that is not invalid. layerLists is in order of precedence.
func setLayerStates(now time.Time, layerLists ...[]apitypes.Layer) {
	var active *apitypes.Layer
	var grants []*apitypes.Layer
	for _, layers := range layerLists {
		for i := range layers {
			switch layer := &layers[i]; {
			case layer.State == apitypes.LayerInvalid:
			case layer.Expires != nil && !layer.Expires.After(now):
				layer.State = apitypes.LayerExpired
			case !isInEffect(*layer, now):
				layer.State = apitypes.LayerScheduled
			case isGrant(*layer):
				layer.State, grants = apitypes.LayerInEffect, append(grants, layer)
			case active == nil:
				layer.State, active = apitypes.LayerInEffect, layer
			default:
				layer.State = apitypes.LayerSuperseded
			}
		}
	}
	if active != nil && isBlockOrExemption(*active) {
		for _, grant := range grants {
			grant.State = apitypes.LayerSuperseded
		}
	}
}
