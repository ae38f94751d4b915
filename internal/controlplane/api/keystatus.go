package api

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spillway-go/spillway/internal/controlplane/fleet"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/rules"
)

func (s *server) getKeyStatus(c *call) (any, error) {
	name, key := c.requireParameter("name"), c.requireParameter("key")
	if c.err != nil {
		return nil, c.err
	}
	rule, err := s.Store.FindRule(c.service, name)
	if err != nil {
		return nil, err
	}
	if !rule.HasQuota() {
		return nil, apitypes.Errorf(http.StatusUnprocessableEntity, "rule %q has neither rate nor concurrency", name)
	}
	ruleKey, err := newRuleKey(rule, key)
	if err != nil {
		return nil, err
	}
	plan, err := s.findLatestPlan(c, ruleKey)
	if err != nil {
		return nil, err
	}
	status := describeKeyLimit(rule.Rule, s.Store.GetLimit(c.service, rule, ruleKey.Key, plan, time.Now()))

	modes := s.Fleet.CountModes(c.service)
	if cause := findUnenforcedCause(rule.Rule, modes.GetEffective(s.Store.Summary(c.service).Mode)); cause != "" {
		summary := fmt.Sprintf("The rule admits every request, because %s. In enforce mode: %s", cause, status.Summary)
		return apitypes.KeyStatus{State: apitypes.KeyUnenforced, Summary: summary}, nil
	}
	if rule.Escalate != nil && rule.Escalate.BlockAfter > 0 && status.State == apitypes.KeyLimited {
		counts, err := s.Fleet.CountBlocks(c.ctx, c.service, ruleKey)
		if err != nil {
			return nil, convertLookUpError(err)
		}
		applyEscalation(&status, counts)
	}
	status.Summary = strings.TrimSpace(status.Summary + " " + modes.DescribeUnenforced())
	return status, nil
}

// findLatestPlan asks the agents which conditional override applied to the latest request of k.
func (s *server) findLatestPlan(c *call, k fleet.RuleKey) (rules.Plan, error) {
	if !k.Rule.HasConditionalOverrides() || !k.Rule.Limit.HasRate {
		return rules.Plan{}, nil
	}
	page, err := s.Fleet.LookUpUsage(c.ctx, c.service, []fleet.RuleKey{k})
	return k.Rule.FindPlan(page.Items[0].When), convertLookUpError(err)
}

// findUnenforcedCause names the mode that makes rule admit every request, or returns "" if rule is enforced.
func findUnenforcedCause(rule *rules.Rule, serviceMode apitypes.Mode) string {
	switch {
	case rule.Mode == rules.Shadow || rule.Mode == rules.Off:
		return fmt.Sprintf("the rule's mode is %s", rule.Mode)
	case serviceMode != apitypes.Enforce:
		return fmt.Sprintf("the service's mode is %s", serviceMode)
	}
	return ""
}

func (s *server) listKeyOverrides(c *call) (any, error) {
	key := c.requireParameter("key")
	if c.err != nil {
		return nil, c.err
	}
	return s.Store.ListKeyOverrides(c.service, key), nil
}

func describeKeyLimit(rule *rules.Rule, limit rules.Limit) apitypes.KeyStatus {
	status := apitypes.KeyStatus{State: apitypes.KeyLimited, Summary: "The key's limit is " + formatLimit(rule, limit) + "."}
	switch {
	case limit.Exempt:
		status = apitypes.KeyStatus{State: apitypes.KeyExempt, Summary: "The key is exempt from this rule."}
	case limit.Rate == 0 && limit.Blocked:
		status = apitypes.KeyStatus{State: apitypes.KeyBlocked, Summary: "The key is blocked."}
	}
	switch {
	case limit.Conditional != nil:
		status.Summary += fmt.Sprintf(" Its latest request matched the override when %s.", limit.Conditional.When)
	case rule.HasConditionalOverrides() && status.State == apitypes.KeyLimited:
		status.Summary += " For some requests, a conditional override changes the fields that the key's own does not set."
	}
	return status
}

func formatLimit(rule *rules.Rule, limit rules.Limit) string {
	var parts []string
	if limit.HasRate {
		parts = append(parts, fmt.Sprintf("%v per %s", limit.Rate, rule.Period))
	}
	if limit.BurstExplicit {
		parts = append(parts, fmt.Sprintf("a burst of %v", limit.Burst))
	}
	if limit.Concurrency > 0 {
		parts = append(parts, fmt.Sprintf("%d in progress", limit.Concurrency))
	}
	return strings.Join(parts, " and ")
}

func applyEscalation(status *apitypes.KeyStatus, counts fleet.BlockCounts) {
	if counts.Blocked > 0 {
		status.State = apitypes.KeyEscalated
		status.Summary = fmt.Sprintf("The key is blocked by escalate on %s, until the block ends or the key is reset. After that: %s",
			fleet.FormatAgentShare(counts.Blocked, counts.Agents), status.Summary)
	} else if counts.Answered < counts.Agents {
		status.Summary += fmt.Sprintf(" It may be blocked by escalate: only %s answered.", fleet.FormatAgentShare(counts.Answered, counts.Agents))
	}
}
