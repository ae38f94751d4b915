package rules

import (
	"hash/fnv"
	"slices"
	"time"
)

// A Plan records which of a rule's conditional overrides a request selected, so that the limit of
// its key can be found later without a request. It identifies them by the text of their conditions,
// so it stays valid when their limits are edited. The zero Plan selects none.
type Plan struct {
	// Current is the condition of the override that applied. If that override can expire, Next is the
	// first later condition that was also true and cannot.
	Current uint64 `json:"current,string,omitzero"`
	Next    uint64 `json:"next,string,omitzero"`
}

func computeConditionID(c *Condition) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(c.source))
	return hash.Sum64()
}

// HasConditionalOverrides reports whether the limit of a key can depend on its requests.
func (r *Rule) HasConditionalOverrides() bool { return len(r.byCondition) > 0 }

// HasConditionalTimezone reports whether the end of a key's period can depend on its requests.
func (r *Rule) HasConditionalTimezone() bool {
	return slices.ContainsFunc(r.byCondition, func(o *Override) bool { return o.Timezone != nil })
}

// GetPlan returns the plan of the request in e, for which [Rule.Layer] returned limit.
func (r *Rule) GetPlan(e *Eval, limit *Limit, now time.Time) (plan Plan) {
	applied := limit.Conditional
	if applied == nil {
		return plan
	}
	plan.Current = applied.conditionID
	if applied.Expires.IsZero() {
		return plan
	}
	for _, o := range r.byCondition[slices.Index(r.byCondition, applied)+1:] {
		if o.Expires.IsZero() && o.IsInEffect(now) && o.When.evaluate(e, o.exempts()) {
			plan.Next = o.conditionID
			break
		}
	}
	return plan
}

// FindPlan returns the plan that selects the override whose condition has the text when, or the zero Plan.
func (r *Rule) FindPlan(when string) Plan {
	for _, o := range r.byCondition {
		if o.When.String() == when {
			return Plan{Current: o.conditionID}
		}
	}
	return Plan{}
}

// HasPlan reports whether the rule still has the condition that plan refers to.
func (r *Rule) HasPlan(plan Plan) bool {
	return plan == Plan{} || slices.ContainsFunc(r.byCondition, plan.selects)
}

func (p Plan) selects(o *Override) bool { return o.conditionID == p.Current || o.conditionID == p.Next }

// LayerForPlan is [Rule.Layer] for a request that had plan.
func (r *Rule) LayerForPlan(plan Plan, key []byte, stored *Override, now time.Time) Limit {
	for _, o := range r.byCondition {
		if plan.selects(o) && o.IsInEffect(now) {
			return r.layerOver(o, key, stored, now)
		}
	}
	return r.layerOver(nil, key, stored, now)
}
