package engine

import (
	"context"
	"time"

	"github.com/spillway-go/spillway/internal/pause"
	"github.com/spillway-go/spillway/pkg/adaptive"
	"github.com/spillway-go/spillway/pkg/decision"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// A stage passes the request, rejects it with evaluation.reject, or sets evaluation.wait.
type stage struct {
	// requires lets a request skip the stage unless it has this trait.
	requires traits
	run      func(*evaluation)
}

// pipeline is the order of the stages. The cheapest come first: in particular, a process whose
// CPU is saturated spends none of it on the store of global counters.
var pipeline = [...]stage{
	{hasQuota, (*evaluation).chargeLocalQuotas},
	{hasOverloadControl, (*evaluation).passCPUGate},
	{hasGlobalCounter, (*evaluation).chargeGlobalQuotas},
	{hasRefunds, (*evaluation).reservePredictedOutput},
	{hasBreaker, (*evaluation).passBreakers},
	{hasOverloadControl, (*evaluation).passConcurrencyLimit},
	{hasOverloadControl, (*evaluation).passMemoryGate},
	{hasShadowController, (*evaluation).passShadowController},
}

// traits are the features that a rule uses. A request has the traits of all its matching rules.
type traits uint16

const (
	hasQuota traits = 1 << iota
	hasGlobalCounter
	hasCountWhen
	// hasRefunds is count_when or a cost that reads llm.*. See pending.go.
	hasRefunds
	hasBreaker
	// hasProtection is a priority, a controller, a breaker or a fallback.
	hasProtection
	hasShadowController
	// hasOverloadControl is a trait of requests only. It is on unless a rule or the mode turns it off.
	hasOverloadControl
)

// wait is what a request must wait for before its next stage: a delay or a queue.
type wait struct {
	delay time.Duration
	queue *adaptive.Permit
	// queueReason is the reason for a delay in queue.
	queueReason decision.Reason
}

func (w *wait) isPending() bool { return w.delay > 0 || w.queue != nil }

// advance runs stages until the request is admitted, is rejected or must wait.
func (ev *evaluation) advance() {
	for int(ev.nextStage) < len(pipeline) && ev.decision.Outcome <= decision.Delayed && !ev.wait.isPending() {
		next := &pipeline[ev.nextStage]
		ev.nextStage++
		if ev.traits&next.requires != 0 {
			next.run(ev)
		}
	}
	if ev.lacksBuffer() && !ev.wait.isPending() {
		ev.shedForBuffer()
	}
	ev.startTime = ev.now.Elapsed
}

// performWait blocks for the pending wait, or until ctx ends.
func (ev *evaluation) performWait(ctx context.Context, clock func() limiter.Time) {
	pending, d := ev.wait, &ev.decision
	ev.wait = wait{}
	if pending.queue != nil {
		verdict := ev.waitInQueue(ctx, pending.queue)
		ev.now = clock()
		d.Outcome, d.Reason, d.Wait = decision.Delayed, pending.queueReason, ev.now.Elapsed-ev.arrivalTime
		ev.rejectIfShed(verdict)
		return
	}
	if ev.pass == afterAuth { // A quota's delay does not measure the service.
		ev.withFirstPass(func(call *Call, _ *evaluation) { call.Detach() })
	}
	completed := pause.For(ctx, pending.delay)
	ev.now = clock()
	if completed {
		d.Reset = max(d.Reset-pending.delay, 0)
	} else {
		ev.reject(nil, decision.Decision{Outcome: decision.Refused, Reason: decision.Cancelled, Rule: d.Rule})
	}
}
