package store

import (
	"net/http"
	"slices"
	"time"

	"github.com/spillway-go/spillway/internal/counterstore"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// ListRatedRules returns the rules that count a rate for each key on the agents of service.
func (s *Store) ListRatedRules(service string) []rules.NamedRule {
	return slices.DeleteFunc(s.listKeyedRules(service), func(rule rules.NamedRule) bool { return !rule.Limit.HasRate || rule.Mode == rules.Off })
}

// listKeyedRules returns the rules with a key on the agents of service.
func (s *Store) listKeyedRules(service string) (keyed []rules.NamedRule) {
	isDependency := s.isDependency(service)
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, rule := range s.catalog.Rules(service) {
		if rule.Key != nil && (!isDependency || !etcdkeys.IsShared(rule.Name)) {
			keyed = append(keyed, rule)
		}
	}
	return keyed
}

// FindRule returns the named rule of service, or a 404 error.
func (s *Store) FindRule(service, name string) (rules.NamedRule, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	rule := s.ruleFor(service, name)
	if rule.Rule == nil {
		return rule, apitypes.Errorf(http.StatusNotFound, "%s has no rule named %q%s", service, name, s.suggestRule(service, name))
	}
	return rule, nil
}

// FindRatedRule returns the named rule of service, or an error if it does not count a rate for each key.
func (s *Store) FindRatedRule(service, name string) (rules.NamedRule, error) {
	rule, err := s.FindRule(service, name)
	if err == nil && (!rule.Limit.HasRate || rule.Key == nil) {
		return rule, apitypes.Errorf(http.StatusUnprocessableEntity, "rule %q does not count a rate for each key: it needs both rate and key", name)
	}
	return rule, err
}

// GetLimit returns the limit of a canonical key at now, for requests that have plan.
func (s *Store) GetLimit(service string, rule rules.NamedRule, key string, plan rules.Plan, now time.Time) rules.Limit {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return rule.LayerForPlan(plan, []byte(key), s.catalog.Override(service, rule.Name, key), now)
}

// GetPeriodEnd returns the end of the current period of a canonical key, if no conditional override
// applies to it. An algorithm without windows has no boundaries, so its period starts at now.
func (s *Store) GetPeriodEnd(service string, rule rules.NamedRule, key string, now time.Time) time.Time {
	if rule.Algorithm != limiter.FixedWindow && rule.Algorithm != limiter.SlidingWindow {
		return RoundUpToSecond(now.Add(rule.Period.Duration))
	}
	limit := s.GetLimit(service, rule, key, rules.Plan{}, now)
	return time.Unix(0, counterstore.Remote.GetWindowEnd(rule.GetCounterLimit(&limit), now.UnixNano())).UTC()
}

// RoundUpToSecond keeps the text of a time short, and never shortens a duration.
func RoundUpToSecond(t time.Time) time.Time {
	return t.Add(time.Second - 1).Truncate(time.Second).UTC()
}
