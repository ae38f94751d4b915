package engine

import (
	"github.com/spillway-go/spillway/internal/counterstore"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/decision"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// This file has the operations on a rate that admit no request: reading it, and adjusting it. The
// result of a local rate is merged at once, and that of a global rate by mergePendingOps.

// pendingOp is a peek or an adjustment of a global rate.
type pendingOp struct {
	match        *match
	op           counterstore.Op
	isAdjustment bool
	delta        limiter.Amount
}

// peek merges what the rate of m would decide.
func (ev *evaluation) peek(m *match) {
	if m.usesGlobalCounter() {
		ev.addPendingOp(pendingOp{match: m, op: m.rule.counter.Peek(m.keyText, &m.limit, m.cost)})
	} else {
		ev.peekLocal(m)
	}
}

// adjust charges delta to the rate of m even if its balance becomes negative. A negative delta is a refund.
func (ev *evaluation) adjust(m *match, delta limiter.Amount) {
	if m.usesGlobalCounter() {
		ev.addPendingOp(pendingOp{match: m, op: m.rule.counter.Adjust(m.keyText, &m.limit, delta), isAdjustment: true, delta: delta})
	} else {
		ev.adjustLocal(m, delta)
	}
}

func (ev *evaluation) addPendingOp(pending pendingOp) {
	m := pending.match
	if m.rule.leased {
		m.rule.counter.EndLease(m.key, &m.limit)
	}
	ev.global.pendingOps = append(ev.global.pendingOps, pending)
	ev.addOp(pending.op)
}

// mergePendingOps completes each peek and adjust, once the operations have been executed.
func (ev *evaluation) mergePendingOps() {
	for _, pending := range ev.global.pendingOps {
		m := pending.match
		result, hasResult := pending.op.Result()
		if !hasResult {
			ev.seedMirror(m, pending.op)
		}
		switch {
		case hasResult:
			counterstore.Remote.MirrorResult(m.rule.table, ev.now, m.key, m.limit, result)
			m.priorUsage = result.Used - pending.delta
			ev.mergeReading(m, result)
		case pending.isAdjustment:
			ev.recordDebt(m, pending.op, 0)
			if ev.reportOnly || ev.applyOutagePolicy(m) == rules.RedisDownShare {
				ev.adjustLocal(m, pending.delta)
			}
		case ev.applyOutagePolicy(m) == rules.RedisDownShare:
			ev.peekLocal(m)
		}
	}
	clear(ev.global.pendingOps)
	ev.global.pendingOps = ev.global.pendingOps[:0]
}

// finishAdjustments completes each peek and adjust of a request. In shadow mode, the decision is
// then a plain admission.
func (ev *evaluation) finishAdjustments() {
	ev.executeOps()
	ev.mergePendingOps()
	if ev.snapshot.shadow {
		ev.decision = decision.Decision{}
	}
}

func (ev *evaluation) peekLocal(m *match) {
	ev.mergeReading(m, m.rule.table.Peek(ev.now, m.key, &m.limit, m.cost))
}

func (ev *evaluation) adjustLocal(m *match, delta limiter.Amount) {
	delta = delta.Times(ev.instanceCount(m))
	result := m.rule.table.Adjust(ev.now, m.key, &m.limit, delta)
	m.priorUsage = result.Used - delta
	ev.mergeReading(m, result)
}

func (ev *evaluation) mergeReading(m *match, result limiter.Result) {
	ev.global.lastReadUsage = result.Used
	if ev.reportOnly {
		result.Verdict = limiter.Allowed
	}
	ev.mergeResult(m, &result)
}

// forEachRate resolves every match, and calls apply for those that have a rate.
func (ev *evaluation) forEachRate(apply func(*match)) {
	for i := 0; i < len(ev.matches); i++ { //nolint:intrange // resolve may append matches.
		if m := ev.resolve(i); m != nil && m.hasRate {
			apply(m)
		}
	}
}

// Peek returns what the matching rates would decide, and charges nothing.
func (e *Engine) Peek(now limiter.Time, req *rules.Request, options *Options) decision.Decision {
	ev := e.newEvaluation(now)
	defer ev.recoverPanic()
	ev.matchRules(req, options)
	ev.forEachRate(ev.peek)
	ev.finishAdjustments()
	return ev.takeDecision()
}

// takeDecision returns the decision and recycles ev.
func (ev *evaluation) takeDecision() decision.Decision {
	d := ev.decision
	ev.recycle()
	return d
}
