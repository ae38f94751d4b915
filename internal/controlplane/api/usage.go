package api

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"strings"
	"time"

	"github.com/spillway-go/spillway/internal/controlplane/fleet"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rules"
)

// maxUsageRules bounds the rules of one look-up, so that it ends within its timeout.
const maxUsageRules = 500

func (s *server) receiveAnswer(c *call) (any, error) {
	var answer report.Answer
	if c.decode(&answer, false); c.err == nil {
		s.Fleet.RecordAnswer(&answer)
	}
	return nil, c.err
}

// requireAgents rejects the service that has only rules.
func (c *call) requireAgents() {
	if c.service == etcdkeys.AllServices {
		c.reject("each service counts the rules of %s separately: name a service", etcdkeys.AllServices)
	}
}

func (s *server) getUsage(c *call) (any, error) {
	c.requireAgents()
	key, name := c.requireParameter("key"), c.query.Get("name")
	if c.err != nil {
		return nil, c.err
	}
	var keys []fleet.RuleKey
	if name != "" {
		ruleKey, err := s.findRuleKey(c.service, name, key)
		if err != nil {
			return nil, err
		}
		keys = append(keys, ruleKey)
	} else {
		for _, rule := range s.Store.ListRatedRules(c.service) {
			if canonical, err := rule.CanonicalKey(key); err == nil {
				keys = append(keys, fleet.RuleKey{Rule: rule, Key: canonical})
			}
		}
	}
	if len(keys) > maxUsageRules {
		return nil, apitypes.Errorf(http.StatusUnprocessableEntity, "%d rules can have this key; maximum is %d: name one rule", len(keys), maxUsageRules)
	}
	page, err := s.Fleet.LookUpUsage(c.ctx, c.service, keys)
	serviceMode := s.Fleet.CountModes(c.service).GetEffective(s.Store.Summary(c.service).Mode)
	for i, k := range keys {
		if cause := findUnenforcedCause(k.Rule.Rule, serviceMode); cause != "" {
			page.Items[i].Note = strings.TrimSuffix("the limit is not enforced, because "+cause+"; "+page.Items[i].Note, "; ")
		}
	}
	return page, convertLookUpError(err)
}

func (s *server) findRuleKey(service, ruleName, key string) (fleet.RuleKey, error) {
	rule, err := s.Store.FindRatedRule(service, ruleName)
	if err != nil {
		return fleet.RuleKey{}, err
	}
	return newRuleKey(rule, key)
}

func newRuleKey(rule rules.NamedRule, key string) (fleet.RuleKey, error) {
	canonical, err := rule.CanonicalKey(key)
	if err != nil {
		return fleet.RuleKey{}, apitypes.Errorf(http.StatusUnprocessableEntity, "the key for rule %s is invalid: %v", rule.Rule.Name, err)
	}
	return fleet.RuleKey{Rule: rule, Key: canonical}, nil
}

func convertLookUpError(err error) error {
	if err == nil {
		return nil
	}
	return apitypes.Errorf(http.StatusTooManyRequests, "%v", err)
}

func (s *server) listHeaviestKeys(c *call) (any, error) {
	c.requireAgents()
	name, limit, format := c.requireParameter("name"), c.parseLimit(), c.query.Get("format")
	if format != "" && format != "json" && format != "csv" {
		c.reject("format must be json or csv")
	}
	if c.err != nil {
		return nil, c.err
	}
	rule, err := s.Store.FindRatedRule(c.service, name)
	if err != nil {
		return nil, err
	}
	if rule.Period.Calendar == 0 {
		return nil, apitypes.Errorf(http.StatusUnprocessableEntity, "rule %q has period: %s; the heaviest keys are kept only for the periods day, week and month", name, rule.Period)
	}
	page, err := s.Fleet.ListHeaviestKeys(c.ctx, c.service, rule, limit)
	if err != nil || format != "csv" {
		return page, convertLookUpError(err)
	}
	if page.Answered < max(page.Agents, 1) { // A table has no field for the warning.
		return nil, apitypes.Errorf(http.StatusServiceUnavailable, "%s", page.Warning)
	}
	c.Header("Content-Type", "text/csv; charset=utf-8")
	c.Header("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": c.service + "-" + rule.Rule.Name + ".csv"}))
	_ = page.WriteCSV(c.Writer) // An error means that the client has disconnected.
	return nil, nil
}

func (s *server) addGrant(c *call) (any, error) {
	var grant apitypes.Grant
	c.decodeBody(&grant)
	ref := c.checkRef(apitypes.Ref{Kind: apitypes.Override, Name: grant.Name, Key: grant.Key})
	amount, err := rules.ParseGrant(string(grant.Amount))
	if err != nil {
		c.reject("amount is invalid: %v", err)
	}
	by := c.newAuthor(grant.Why)
	if c.err != nil {
		return nil, c.err
	}
	ruleKey, err := s.findRuleKey(c.service, ref.Name, ref.Key)
	if err != nil {
		return nil, err
	}
	expires, err := s.findPeriodEnd(c, ruleKey)
	if err != nil {
		return nil, err
	}
	by.Why = strings.TrimSuffix(fmt.Sprintf("grant of %s: %s", amount, grant.Why), ": ")
	layer := apitypes.Layer{Fields: map[string]any{"grant": json.Number(amount.String())}, Expires: &expires, Note: grant.Why}
	entry, err := s.Store.AddLayer(c.ctx, by, ref, layer, time.Now())
	return apitypes.Granted{Revision: entry.Revision, Key: entry.Key, Expires: expires}, err
}

// findPeriodEnd asks the agents only if the key's time zone depends on its requests.
func (s *server) findPeriodEnd(c *call, k fleet.RuleKey) (time.Time, error) {
	if k.Rule.HasConditionalTimezone() {
		page, err := s.Fleet.LookUpUsage(c.ctx, c.service, []fleet.RuleKey{k})
		if usage := page.Items[0]; err == nil && usage.ResetAt != nil && (usage.Limit != nil || usage.Exempt) {
			return *usage.ResetAt, nil
		} else if err == nil {
			return time.Time{}, apitypes.Errorf(http.StatusServiceUnavailable, "the end of the key's period depends on its time zone, which is unknown: %s", usage.Note)
		}
		return time.Time{}, convertLookUpError(err)
	}
	return s.Store.GetPeriodEnd(c.service, k.Rule, k.Key, time.Now()), nil
}
