package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/spillway-go/spillway/internal/counterstore"
	"github.com/spillway-go/spillway/internal/request/llm"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/decision"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// match is one rule that applies to the request.
type match struct {
	rule *rule
	chargeState

	// These are not zeroed between requests. Each is valid once chargeState says so.
	keyText      []byte
	key          limiter.Key
	concurrency  int
	limit        limiter.Limit
	cost         limiter.Amount
	remaining    limiter.Amount
	priorUsage   limiter.Amount // The usage before the latest adjustment.
	receipt      limiter.Receipt
	slot         limiter.Slot
	pendingSlot  limiter.Slot
	primaryIndex int
	lease        counterstore.Lease
	leaseReceipt counterstore.LeaseReceipt
	// plan is valid if the rule has conditional overrides.
	plan rules.Plan
}

// chargeState records what has been resolved and charged for a match.
type chargeState struct {
	// hasKey and hasRate report that the key and the rate are resolved.
	hasKey, hasRate bool
	// lacksKey reports that an attribute of the key is absent.
	lacksKey bool
	// charged and holdsSlot refer to the local table.
	charged, holdsSlot bool
	// retrievesJob marks a rate that does not refuse the request. See Options.RetrievesJob.
	retrievesJob bool
	// deferred marks a match that waits for the stage of global quotas.
	deferred bool
	// chargedToLease reports a global charge that needed no operation.
	chargedToLease bool
	// isAdditional marks a further key of the rule whose first match is at primaryIndex.
	isAdditional bool
	// isSettled marks a reserved charge that a settlement must not change. See modeljob.go.
	isSettled bool
	// isBlocked reports that an override blocks the key of a rule that has no rate.
	isBlocked bool
	// hasKeyOverride reports that an override names the key.
	hasKeyOverride bool
	// holdsPendingSlot, hasOtherPendingCharges and pendingOp are described in pending.go.
	holdsPendingSlot, hasOtherPendingCharges bool
	shadowDecision                           outcomeReason
	// overriddenCost is nil unless the rule or the key has overrides.
	overriddenCost *rules.Cost
	pendingOp      counterstore.Op
	// takeOp and acquireOp are the global operations for the rate and for the concurrency.
	takeOp, acquireOp counterstore.Op
}

func (m *match) hasGlobalCharge() bool { return m.chargedToLease || m.takeOp != nil }

// resolve finds the key and the limit of the match at index, and returns it if there is anything to
// charge. If the request has several keys for the rule, resolve appends a match for each other one,
// which invalidates every pointer into ev.matches that ev does not hold.
func (ev *evaluation) resolve(index int) *match {
	m := &ev.matches[index]
	if m.rule.traits&hasQuota == 0 {
		return nil
	}
	if !m.isAdditional {
		ev.eval.ResetInterpretation()
		state, isLimited := ev.findUsualLimit(m)
		switch {
		case state == rules.KeyRefuse && !ev.eval.ExceedsLimits():
			ev.refuse(m, decision.MissingKey, 0)
			return nil
		case ev.eval.IsAmbiguous() || m.rule.hasKeyOverrides() && ev.hasOverrideUnderOtherScheme(m):
			m, isLimited = ev.expandMatch(index)
		}
		if !isLimited {
			return nil
		}
	}
	if m.isBlocked {
		ev.refuse(m, decision.Blocked, 0)
		return nil
	}
	if m.rule.Escalate != nil && ev.refuseIfBlocked(m) {
		return nil
	}
	return m
}

// findUsualLimit is findLimit for the request's key under the selected interpretation.
func (ev *evaluation) findUsualLimit(m *match) (state rules.KeyState, isLimited bool) {
	start := len(ev.keyBuffer)
	ev.keyBuffer, state = m.rule.AppendKey(ev.keyBuffer, &ev.eval)
	m.lacksKey = state != rules.KeyFound
	return state, state < rules.KeySkip && ev.findLimit(m, ev.keyBuffer[start:])
}

// resolveLimit applies overrides, scaling and blocks to the limit of one key.
func (ev *evaluation) resolveLimit(m *match, keyText []byte) bool {
	return ev.findLimit(m, keyText) && (m.rule.Escalate == nil || !ev.refuseIfBlocked(m))
}

// findLimit applies overrides and scaling to the limit of one key. It returns false if the key is exempt.
func (ev *evaluation) findLimit(m *match, keyText []byte) bool {
	rule := m.rule
	m.hasKey, m.keyText, m.key = true, keyText, ev.engine.cfg.Store.Key(keyText)
	limit := &rule.Limit
	stored := rule.overrides.find(m.key)
	if stored != nil || rule.HasOverrides() {
		limit = new(ev.layerOverrides(m, stored))
		m.hasKeyOverride = limit.Layers&^rules.LayerWhen != 0 || limit.Granted > 0
		m.overriddenCost, m.isBlocked = limit.Cost, limit.Blocked && !limit.HasRate && !limit.Exempt
		if limit.Exempt {
			return false
		}
	}
	m.hasRate, m.concurrency = limit.HasRate, limit.Concurrency
	if m.hasRate {
		m.cost = ev.cost
		if ev.tokenCount != 0 {
			m.cost, m.hasRate = ev.computeTokenCost(rule, limit.Cost)
		} else if m.cost == 0 {
			m.cost = rule.Charge(&ev.eval, limit.Cost)
			m.retrievesJob = m.cost == 0 && (ev.retrievesJob || limit.Cost.Metered() && llm.IsJobPath(ev.eval.Request.Path))
			m.hasRate, ev.hasJobRetrieval = !m.retrievesJob, ev.hasJobRetrieval || m.retrievesJob
		}
		m.limit = rule.baseLimit
		m.limit.Rate, m.limit.Burst = limit.Rate, limit.Burst
		m.limit.MaxWait, m.limit.Location = limit.MaxWait, limit.Timezone
		if ev.deadline != 0 {
			m.limit.MaxWait = max(min(limit.MaxWait, ev.deadline-ev.now.Elapsed), 0)
		}
	}
	if rule.Warmup > 0 || rule.controller != nil {
		ev.scaleLimit(m, limit.BurstExplicit)
	}
	return true
}

// refuseIfBlocked reports whether escalate has blocked the key of m.
func (ev *evaluation) refuseIfBlocked(m *match) bool {
	blockedFor := m.rule.table.Blocked(ev.now, m.key)
	if blockedFor <= 0 {
		return false
	}
	m.remaining = 0
	if ev.refuse(m, decision.Blocked, blockedFor) {
		ev.decision.Disconnect = true
	}
	return true
}

// getCost returns the cost expression that applies to m.
func (m *match) getCost() *rules.Cost { return cmp.Or(m.overriddenCost, m.rule.Limit.Cost) }

// layerOverrides returns the limit of the key of m, and sets m.plan unless it is an input.
func (ev *evaluation) layerOverrides(m *match, stored *rules.Override) rules.Limit {
	now := time.Unix(0, ev.now.Wall)
	if ev.isLookUp {
		return m.rule.LayerForPlan(m.plan, m.keyText, stored, now)
	}
	limit := m.rule.Layer(&ev.eval, m.keyText, stored, now)
	m.plan = m.rule.GetPlan(&ev.eval, &limit, now)
	return limit
}

// scaleLimit lowers the limit of m during warm-up and overload.
func (ev *evaluation) scaleLimit(m *match, burstExplicit bool) {
	rule, factor := m.rule, 1.0
	if age := ev.now.Elapsed - ev.engine.cfg.Started; age < rule.Warmup {
		factor *= (1 + 2*float64(max(age, 0))/float64(rule.Warmup)) / 3
	}
	if rule.Adaptive != nil && rule.controller != nil {
		factor *= rule.controller.Scale()
	}
	if factor >= 1 || m.limit.Rate == 0 {
		return
	}
	// A request that fits the full limit must fit the scaled one, or it could never be admitted.
	minCapacity := min(m.limit.Capacity(), max(m.cost, limiter.One))
	scaledRate := limiter.Amount(math.Round(float64(m.limit.Rate) * factor))
	switch {
	case m.limit.Algorithm != limiter.TokenBucket && m.limit.Algorithm != limiter.LeakyBucket:
		m.limit.Rate = max(scaledRate, minCapacity)
	case burstExplicit:
		m.limit.Rate = max(scaledRate, 1)
	default:
		m.limit.Rate, m.limit.Burst = max(scaledRate, 1), max(scaledRate, minCapacity)
	}
}

func (m *match) capacity() limiter.Amount {
	if m.limit.Rate == 0 {
		return 0
	}
	return m.limit.Capacity()
}

func (m *match) usedFraction() float64 {
	if !m.hasRate {
		return 0
	}
	capacity := m.capacity()
	if capacity == 0 {
		return 1
	}
	return float64(capacity-m.remaining) / float64(capacity)
}

// describeLimit makes the rule of m the one that d reports.
func (m *match) describeLimit(d *decision.Decision, result *limiter.Result) {
	d.Limited, d.Rule = true, m.rule.name
	d.Limit, d.Remaining, d.Reset = m.capacity().Float(), result.Remaining.Float(), result.Reset
	d.RemainingCoversCost = 0 < m.cost && m.cost <= result.Remaining
}
