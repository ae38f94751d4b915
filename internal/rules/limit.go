package rules

import (
	"math"
	"time"

	"github.com/spillway-go/spillway/internal/ruleparse/expr"
)

// Limit is a rule's limit for one key, after overrides.
type Limit struct {
	HasRate bool
	// Rate is the amount per period. A rate of 0 refuses every request, regardless of the burst.
	Rate Amount
	// Burst is max(Rate, Unit) unless BurstExplicit is set.
	Burst         Amount
	BurstExplicit bool
	// Exempt exempts the request from this rule only.
	Exempt bool
	// Blocked reports that an override has set the rate to 0, which it may do even without HasRate.
	Blocked bool
	// Layers is the set of overrides that applied.
	Layers Layers
	// Concurrency is 0 for no limit on requests in progress.
	Concurrency int
	MaxWait     time.Duration
	// Cost is never nil. [Rule.Charge] evaluates it.
	Cost *Cost
	// Timezone is never nil.
	Timezone *time.Location
	// Granted is the part of Rate that grants have added.
	Granted Amount
	// Conditional is the override of LayerWhen, or nil.
	Conditional *Override
}

// Layers is a set of the kinds of override.
type Layers uint8

// The layers, in the order that they apply.
const (
	// LayerWhen is the first of the document's overrides whose condition is true.
	LayerWhen Layers = 1 << iota
	// LayerKey is the document's override for the key.
	LayerKey
	// LayerStored is the per-key override that is stored outside the rule.
	LayerStored
)

// Override changes some fields of a rule's limit. A nil field is not overridden.
type Override struct {
	// Key, in canonical form, or When selects the requests. Neither is set on
	// the result of [ParseOverride].
	Key  string
	When *Condition

	Rate        *Amount
	Burst       *Amount
	Concurrency *int
	MaxWait     *time.Duration
	Cost        *Cost
	Timezone    *time.Location
	Exempt      *bool

	// Grant, unless it is 0, is added to the rate that the other overrides result in. Such an
	// override sets nothing else.
	Grant Amount

	// Starts and Expires are zero for no start and no end.
	Starts, Expires time.Time
	Note            string
	// Line is the 1-based line on which the override starts.
	Line int
	// Next is the following document of the same text, which applies once this one expires.
	Next *Override

	column int
	// conditionID identifies the text of When in a Plan.
	conditionID uint64
	// signedValue is a field whose number has a plus sign, such as "rate: +5", or empty.
	signedValue string
}

// Expired reports whether o has expired at now. It ignores o.Next.
func (o *Override) Expired(now time.Time) bool {
	return !o.Expires.IsZero() && !now.Before(o.Expires)
}

// IsInEffect reports whether o has started and has not expired at now. It ignores o.Next.
func (o *Override) IsInEffect(now time.Time) bool {
	return (o.Starts.IsZero() || !now.Before(o.Starts)) && !o.Expired(now)
}

// Active returns the first override in the list that starts at o that is in effect and is not a
// grant, or nil. o may be nil.
func (o *Override) Active(now time.Time) *Override {
	for o != nil && (o.Grant != 0 || !o.IsInEffect(now)) {
		o = o.Next
	}
	return o
}

// Concat returns the list that starts at o, followed by tail. It modifies neither, and either may be nil.
func (o *Override) Concat(tail *Override) *Override {
	if o == nil {
		return tail
	}
	if tail == nil {
		return o
	}
	head := *o
	head.Next = o.Next.Concat(tail)
	return &head
}

// HasOverrides reports whether the rule's document has overrides. If not, r.Limit
// applies to every key without a stored override.
func (r *Rule) HasOverrides() bool { return len(r.Overrides) > 0 }

// HasKeyOverrides reports whether the rule's document has an override for any key.
func (r *Rule) HasKeyOverrides() bool { return len(r.byKey) > 0 }

// HasOverrideForKey reports whether the rule's document has an override for key, in effect or not.
func (r *Rule) HasOverrideForKey(key []byte) bool { return r.byKey[string(key)] != nil }

// Layer returns the limit for a request whose rendered key is key. It applies,
// field by field: the rule, the first override whose condition is true, the
// document's override for the key, and stored, which may be nil. It then adds the key's grants.
func (r *Rule) Layer(e *Eval, key []byte, stored *Override, now time.Time) Limit {
	return r.layerOver(r.overrideByCondition(e, now), key, stored, now)
}

// layerOver is Layer with the override whose condition is true, which may be nil.
func (r *Rule) layerOver(conditional *Override, key []byte, stored *Override, now time.Time) Limit {
	limit := r.Limit
	if conditional != nil {
		limit.apply(conditional, LayerWhen)
		limit.Conditional = conditional
	}
	if o := r.overrideByKey(key, now); o != nil {
		limit.apply(o, LayerKey)
	}
	if o := stored.Active(now); o != nil {
		limit.apply(o, LayerStored)
	}
	if stored != nil || r.byKey != nil {
		r.addGrants(&limit, key, stored, now)
	}
	limit.deriveBurst()
	return limit
}

func (r *Rule) overrideByCondition(e *Eval, now time.Time) *Override {
	e.pattern = r.Match.pattern
	for _, o := range r.byCondition {
		if o.IsInEffect(now) && o.When.evaluate(e, o.exempts()) {
			return o
		}
	}
	return nil
}

func (r *Rule) overrideByKey(key []byte, now time.Time) *Override {
	for _, o := range r.byKey[string(key)] {
		if o.Grant == 0 && o.IsInEffect(now) {
			return o
		}
	}
	return nil
}

func (o *Override) exempts() bool { return o.Exempt != nil && *o.Exempt }

func (l *Limit) apply(o *Override, layer Layers) {
	l.Layers |= layer
	if o.Rate != nil {
		l.Rate, l.Blocked = *o.Rate, *o.Rate == 0
	}
	if o.Burst != nil {
		l.Burst, l.BurstExplicit = *o.Burst, true
	}
	if o.Concurrency != nil {
		l.Concurrency = *o.Concurrency
	}
	if o.MaxWait != nil {
		l.MaxWait = *o.MaxWait
	}
	if o.Cost != nil {
		l.Cost = o.Cost
	}
	if o.Timezone != nil {
		l.Timezone = o.Timezone
	}
	// A rate or concurrency for one key would have no effect under a broader
	// exemption, so it cancels the exemption.
	if o.Exempt != nil || o.Rate != nil || o.Concurrency != nil {
		l.Exempt = o.exempts()
	}
}

func (l *Limit) deriveBurst() {
	if l.HasRate && !l.BurstExplicit {
		l.Burst = max(l.Rate, Unit)
	}
}

// Cost is what one request is charged: a number, or an expression.
type Cost struct {
	source  string
	fixed   Amount
	formula *expr.Charge[*Eval]
	refs    references
}

// String returns the source text of the cost.
func (c *Cost) String() string { return c.source }

// Fixed returns the cost if it is the same for every request.
func (c *Cost) Fixed() (Amount, bool) { return c.fixed, c.formula == nil }

// Metered reports whether the cost reads llm.*, and so is an estimate until the call has ended.
func (c *Cost) Metered() bool { return c.refs.needs.Has(NeedsLLM) }

// MaxCharge returns the highest [Rule.Charge] among the interpretations of the request.
func (r *Rule) MaxCharge(e *Eval, c *Cost) Amount {
	e.ResetInterpretation()
	charge := r.Charge(e, c)
	for e.NextInterpretation() {
		charge = max(charge, r.Charge(e, c))
	}
	e.ResetInterpretation()
	return charge
}

// Charge evaluates a cost, which is the Cost of one of r's limits, under the selected
// interpretation. The result is from 0 to [MaxAmount].
//
// An expression costs 1 unit if it has no valid result: it reads a value that is
// absent, negative or not a number; its result is negative; or it computes zero
// from a client-controlled value.
func (r *Rule) Charge(e *Eval, c *Cost) Amount {
	if c.formula == nil {
		return c.fixed
	}
	return r.evaluateFormula(e, c)
}

func (r *Rule) evaluateFormula(e *Eval, c *Cost) Amount {
	e.pattern, e.prices = r.Match.pattern, r.Prices
	units, usable := c.formula.Amount(e)
	if e.findings&foundUnreadable != 0 { // No amount is known to be enough.
		e.findings |= foundExcess
	}
	switch {
	case !usable:
		return Unit
	case units == 0:
		return 0
	case units >= MaxAmount.Float():
		return MaxAmount
	}
	// A float64 has 15 significant digits, so round a large cost to that precision.
	step := Amount(1)
	for size := 1e9; units >= size; size *= 10 {
		step *= 10
	}
	return max(1, Amount(math.Round(units*float64(Unit/step)))*step)
}

// Condition is a compiled `when` or `count_when`.
type Condition struct {
	source   string
	compiled *expr.Condition[*Eval]
	refs     references
}

// String returns the source text of the condition, or "" if c is nil.
func (c *Condition) String() string {
	if c == nil {
		return ""
	}
	return c.source
}

// evaluate tests the condition under the selected interpretation. If exempts is set, the condition
// must also be true for the path as it was sent.
func (c *Condition) evaluate(e *Eval, exempts bool) bool {
	result := c.compiled.Test(e)
	if result && exempts && c.refs.path && e.pathTraits&needsCleaning != 0 {
		e.readsRawPath = true
		result = c.compiled.Test(e)
		e.readsRawPath = false
	}
	return result
}
