package agent

import (
	"context"

	"github.com/spillway-go/spillway/internal/engine"
	"github.com/spillway-go/spillway/internal/pause"
)

// Reservation is a Decision on an estimated cost. If it is never settled, the estimate remains
// charged. It is safe for concurrent use.
type Reservation struct {
	Decision
	charges reservedCharges
}

// TokenReservation is a [Reservation] for a call to a language model.
type TokenReservation struct {
	Decision
	charges reservedCharges
}

type reservedCharges struct {
	// reservation is nil if the work was refused.
	reservation *engine.Reservation
	runtime     *engine.Runtime
}

// Reserve charges estimate, instead of each rule's own cost, to every rate that matches req. If one
// refuses, none is charged. Reserve performs any wait that a rule requires, which ends early if ctx
// does. Only quotas apply: for overload control, use Admit too.
func (a *Agent) Reserve(ctx context.Context, req Request, estimate float64) Reservation {
	d, charges := a.reserve(ctx, &req, &engine.Options{Cost: max(engine.ConvertCost(estimate), 1)})
	return Reservation{d, charges}
}

// ReserveTokens is Reserve for rules that read llm.*. Each rule charges its own
// cost, so one call can count as a request, as tokens and as money.
func (a *Agent) ReserveTokens(ctx context.Context, req Request, estimate LLM) TokenReservation {
	req.LLM = &estimate
	d, charges := a.reserve(ctx, &req, &engine.Options{})
	return TokenReservation{d, charges}
}

func (a *Agent) reserve(ctx context.Context, req *Request, options *engine.Options) (Decision, reservedCharges) {
	d, reservation := a.engine.Reserve(a.runtime.Prepare(ctx, req, options), req, options)
	charges := reservedCharges{reservation, a.runtime}
	if d.Outcome == Delayed && !pause.For(ctx, d.Wait) {
		charges.settle(d, engine.Usage{})
		return Decision{Outcome: Refused, Reason: ReasonCancelled, Rule: d.Rule}, reservedCharges{}
	}
	return d, charges
}

// Settle replaces the estimate by the actual cost. It refunds the difference, or charges it even if
// the balance becomes negative. The Decision describes the remaining quota. Settle has no effect on a
// reservation that is already settled or was refused.
func (r Reservation) Settle(cost float64) Decision {
	return r.charges.settle(r.Decision, engine.Usage{Cost: engine.ConvertCost(cost)})
}

// Settle is like [Reservation.Settle]. If used.Model is empty, the estimate's model applies.
func (r TokenReservation) Settle(used LLM) Decision {
	return r.charges.settle(r.Decision, engine.Usage{LLM: &used})
}

func (r reservedCharges) settle(rejection Decision, used engine.Usage) Decision {
	if r.reservation == nil {
		return rejection
	}
	return r.reservation.Settle(r.runtime.Now(), used)
}

// Charge charges a cost that is known only after the work to every rate that matches req, even if the
// balance becomes negative. The Decision describes the remaining quota.
func (a *Agent) Charge(ctx context.Context, req Request, cost float64) Decision {
	options := engine.Options{Cost: engine.ConvertCost(cost)}
	if options.Cost == 0 {
		return a.Peek(ctx, req)
	}
	return a.engine.Charge(a.runtime.Prepare(ctx, &req, &options), &req, &options)
}

// ChargeTokens is Charge for the rules whose cost reads llm.*, and no others.
func (a *Agent) ChargeTokens(ctx context.Context, req Request, used LLM) Decision {
	var options engine.Options
	req.LLM = &used
	return a.engine.Charge(a.runtime.Prepare(ctx, &req, &options), &req, &options)
}
