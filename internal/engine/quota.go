package engine

import (
	"time"

	"github.com/spillway-go/spillway/internal/counterstore"
	"github.com/spillway-go/spillway/pkg/decision"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// concurrencyRetryDelay is a fixed estimate, since the end of a request in progress is unknown.
const concurrencyRetryDelay = time.Second

// chargeLocalQuotas resolves every matching quota, and charges those that are counted in this process.
func (ev *evaluation) chargeLocalQuotas() {
	for i := 0; i < len(ev.matches); i++ { //nolint:intrange // resolve may append matches.
		if m := ev.resolve(i); m != nil {
			ev.chargeMatch(m)
		}
	}
	if ev.decision.Outcome != decision.Allowed || ev.snapshot.shadow {
		ev.applyQuotaDecision()
	}
}

// applyQuotaDecision rejects or delays the request, according to the merged results of its quotas.
func (ev *evaluation) applyQuotaDecision() {
	switch {
	case ev.decision.Outcome == decision.Refused:
		ev.reject(ev.rejectingMatch, ev.decision)
	case ev.snapshot.shadow:
		ev.decision = decision.Decision{}
	default:
		ev.wait.delay = ev.decision.Wait
	}
}

func (ev *evaluation) chargeMatch(m *match) {
	switch {
	case ev.decision.Outcome == decision.Refused:
		// The rule is still consulted, so that the retry delay is valid for every rule.
		if m.hasRate {
			ev.peekLocal(m)
		}
	case m.usesGlobalCounter():
		m.deferred, m.remaining = true, m.capacity()
	case m.concurrency > 0 && !ev.acquireLocalSlot(m):
	case m.hasRate && !ev.takeLocal(m):
		ev.releaseSlot(m)
	}
}

// acquireLocalSlot reports whether the key of m had a free concurrency slot in the local table.
func (ev *evaluation) acquireLocalSlot(m *match) bool {
	share := (m.concurrency-1)/ev.instanceCount(m) + 1
	m.slot, m.holdsSlot = m.rule.table.Acquire(ev.now, m.key, share)
	if !m.holdsSlot {
		ev.refuseSlot(m)
	}
	return m.holdsSlot
}

func (ev *evaluation) refuseSlot(m *match) {
	m.remaining = 0
	ev.refuse(m, decision.Concurrency, concurrencyRetryDelay)
	ev.recordStrike(m)
}

// takeLocal reports whether the cost of m was charged to the local table.
func (ev *evaluation) takeLocal(m *match) bool {
	var result limiter.Result
	if m.rule.global {
		result = counterstore.Remote.TakeShare(m.rule.table, ev.now, m.key, m.limit, m.cost, ev.engine.agentCount())
	} else {
		result = m.rule.table.Take(ev.now, m.key, &m.limit, m.cost)
	}
	m.receipt, m.charged = result.Receipt, result.Verdict <= limiter.Delayed
	ev.mergeResult(m, &result)
	if !m.charged {
		ev.recordStrike(m)
	}
	return m.charged
}

var refusalReasons = [...]decision.Reason{
	limiter.Exhausted: decision.Quota, limiter.TooLarge: decision.Cost, limiter.ZeroRate: decision.Blocked,
}

// mergeResult merges the result of one rate into the decision.
func (ev *evaluation) mergeResult(m *match, result *limiter.Result) {
	m.remaining = result.Remaining
	d := &ev.decision
	if ev.tracksPendingCharges && m.rule.traits&hasRefunds != 0 {
		ev.applyPendingCharges(m, result)
	}
	switch result.Verdict {
	case limiter.Allowed:
	case limiter.Delayed:
		if m.rule.shadow || ev.snapshot.shadow {
			ev.recordShadow(m, decision.Delayed, decision.Quota)
		} else if d.Outcome != decision.Refused {
			d.Outcome, d.Reason, d.Wait = decision.Delayed, decision.Quota, max(d.Wait, result.Wait)
		}
	default:
		if ev.refuse(m, refusalReasons[result.Verdict], result.Retry) {
			m.describeLimit(d, result)
		}
		return
	}
	if m.rule.shadow || d.Outcome == decision.Refused {
		return
	}
	if !d.Limited || result.Remaining.Float() < d.Remaining {
		m.describeLimit(d, result)
	}
	escalate := m.rule.Escalate
	if escalate != nil && escalate.WarnAt > 0 && m.usedFraction() >= escalate.WarnAt {
		d.Warn = true
	}
}

// refuse makes m the refusing rule unless another rule refuses for longer, and reports whether it did.
func (ev *evaluation) refuse(m *match, reason decision.Reason, retry time.Duration) bool {
	if m.rule.shadow {
		ev.recordShadow(m, decision.Refused, reason)
		return false
	}
	refusal := decision.Decision{Outcome: decision.Refused, Reason: reason, Rule: m.rule.name, Retry: retry}
	if ev.decision.Outcome == decision.Refused && !refusal.RetriesLaterThan(&ev.decision) {
		return false
	}
	ev.decision, ev.rejectingMatch = refusal, m
	return true
}

// recordStrike counts a refusal towards the rule's escalate.block_after.
func (ev *evaluation) recordStrike(m *match) {
	escalate := m.rule.Escalate
	if escalate == nil || escalate.BlockAfter <= 0 || m.hasOtherPendingCharges {
		return
	}
	blocked := m.rule.table.Strike(ev.now, m.key, escalate.BlockAfter, escalate.For)
	if blocked && ev.rejectingMatch == m && ev.decision.Retry > 0 {
		ev.decision.Retry = max(ev.decision.Retry, escalate.For)
	}
}

// refund reverses the charges that shouldRefund selects, and cancels the deferred ones.
func (ev *evaluation) refund(shouldRefund func(*match) bool) {
	for i := range ev.matches {
		m := &ev.matches[i]
		m.deferred = false
		if (m.charged || m.hasGlobalCharge()) && shouldRefund(m) {
			ev.refundMatch(m)
		}
	}
}

// applyCountWhen refunds the rules whose count_when excludes status.
func (ev *evaluation) applyCountWhen(status int) {
	ev.refund(func(m *match) bool { return !m.rule.ShouldCount(&ev.eval, status) })
}

func (ev *evaluation) refundMatch(m *match) {
	if m.charged {
		m.charged = false
		m.rule.table.Refund(ev.now, m.key, &m.limit, m.receipt)
	}
	if m.hasGlobalCharge() {
		ev.refundGlobal(m)
	}
}

func (ev *evaluation) releaseSlots() {
	if account := ev.takeModelAccount(); account != nil { // The adapter has not created a recorder.
		account.Settle(account.reservation.estimate, 0)
	}
	for i := range ev.matches {
		m := &ev.matches[i]
		if m.holdsSlot || m.holdsPendingSlot || m.acquireOp != nil || m.pendingOp != nil {
			ev.releaseSlot(m)
		}
	}
}

func (ev *evaluation) releaseSlot(m *match) {
	ev.releasePendingSlot(m)
	if m.holdsSlot {
		m.holdsSlot = false
		m.rule.table.Release(m.slot)
	}
	if m.acquireOp != nil {
		ev.addOp(ev.engine.cfg.Global.Release(m.acquireOp))
		m.acquireOp = nil
	}
}
