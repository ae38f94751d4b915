package engine

import (
	"time"

	"github.com/spillway-go/spillway/internal/request/llm"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/adapter"
	"github.com/spillway-go/spillway/pkg/decision"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// ModelCalls returns the tracker of the calls to language models.
func (rt *Runtime) ModelCalls() *llm.Tracker { return rt.modelCalls }

// MayChangeModelRequests reports whether the body of a metered request may be changed.
func (rt *Runtime) MayChangeModelRequests() bool { return !rt.cfg.KeepModelRequests }

// GetMeter returns the meter of a Recorder from Call.NewRecorder, or nil if no budget applies to the call.
func GetMeter(r adapter.Recorder) *llm.Meter {
	if r, ok := r.(*recorder); ok {
		return r.meter
	}
	return nil
}

// modelAccount implements llm.Account.
type modelAccount struct {
	runtime     *Runtime
	reservation *Reservation
	// surcharges has what Raise charged, in addition to the reservation.
	surcharges []surcharge
}

type surcharge struct {
	match  *match
	amount limiter.Amount
	// refundDeadline is when the counter would have recovered from the charge, as elapsed time.
	refundDeadline time.Duration
}

// update calls apply for each budget with its cost of tokens, and returns the merged decision. It
// does nothing after Settle.
func (a *modelAccount) update(tokens rules.LLM, apply func(ev *evaluation, m *match, cost limiter.Amount)) decision.Decision {
	r := a.reservation
	r.mu.Lock()
	defer r.mu.Unlock()
	ev := r.evaluation
	if ev == nil {
		return decision.Decision{}
	}
	defer ev.recoverPanic()
	ev.now, ev.eval.Request.LLM, ev.decision, ev.reportOnly = a.runtime.Now(), &tokens, decision.Decision{}, true
	for i := range ev.matches {
		m := &ev.matches[i]
		apply(ev, m, m.rule.MaxCharge(&ev.eval, r.costs[i]))
	}
	ev.finishSettlement()
	d := ev.decision
	ev.decision, ev.reportOnly = decision.Decision{}, true
	return d
}

// sumCharges returns what the call has charged to m so far.
func (a *modelAccount) sumCharges(m *match) limiter.Amount {
	sum := m.cost
	for _, s := range a.surcharges {
		if s.match == m {
			sum += s.amount
		}
	}
	return sum
}

func (a *modelAccount) Raise(assumed rules.LLM) {
	previousCount := len(a.surcharges)
	a.update(assumed, func(ev *evaluation, m *match, cost limiter.Amount) {
		if amount := cost - a.sumCharges(m); amount > 0 {
			ev.adjust(m, amount)
			a.surcharges = append(a.surcharges, surcharge{match: m, amount: amount})
		}
	})
	now := a.runtime.Now()
	for i := previousCount; i < len(a.surcharges); i++ {
		s := &a.surcharges[i]
		s.refundDeadline = now.Elapsed + s.match.rule.table.Peek(now, s.match.key, &s.match.limit, 0).Reset
	}
}

func (a *modelAccount) Settle(used rules.LLM, status int) {
	if len(a.surcharges) > 0 {
		a.update(used, func(ev *evaluation, m *match, cost limiter.Amount) {
			if status != 0 && !m.rule.ShouldCount(&ev.eval, status) {
				cost = 0
			}
			a.applySurcharge(ev, m, cost)
		})
	}
	a.reservation.Settle(a.runtime.Now(), Usage{LLM: &used, Status: status})
}

// cancel refunds every charge of a call that is not made.
func (a *modelAccount) cancel() {
	a.update(rules.LLM{}, func(ev *evaluation, m *match, _ limiter.Amount) { a.applySurcharge(ev, m, 0) })
	a.reservation.Settle(a.runtime.Now(), Usage{})
}

// applySurcharge makes the part of m's surcharge that cost needs a part of the reservation, and refunds the rest.
func (a *modelAccount) applySurcharge(ev *evaluation, m *match, cost limiter.Amount) {
	for _, s := range a.surcharges {
		if s.match != m || m.isSettled {
			continue
		}
		needed := min(max(cost-m.cost, 0), s.amount)
		m.cost += needed
		// A refund after the deadline would go to a later window.
		if needed < s.amount && ev.now.Elapsed < s.refundDeadline {
			ev.adjust(m, needed-s.amount)
		}
	}
}

func (a *modelAccount) Charge(used rules.LLM) {
	a.update(used, func(ev *evaluation, m *match, cost limiter.Amount) {
		ev.settleMatch(m, cost)
		m.cost = 0
	})
}

func (a *modelAccount) Detach() {
	a.update(rules.LLM{}, func(ev *evaluation, m *match, _ limiter.Amount) { ev.releasePendingSlot(m) })
}

func (a *modelAccount) Covers(estimate rules.LLM) bool {
	d := a.update(estimate, func(ev *evaluation, m *match, cost limiter.Amount) {
		probe := *m
		// The counter already has m.cost, which the next Charge replaces.
		probe.cost, ev.reportOnly = max(cost-m.cost, 0), false
		ev.peek(&probe)
	})
	return d.Admitted()
}
