package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/adapter"
	"github.com/spillway-go/spillway/pkg/adaptive"
	"github.com/spillway-go/spillway/pkg/breaker"
	"github.com/spillway-go/spillway/pkg/decision"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// An evaluation is the state of one request in the pipeline. Evaluations are pooled, so that a
// decision does not allocate.
type evaluation struct {
	engine *Engine
	// stripe spreads writes to shared counters. It differs between pooled objects, and so between cores.
	stripe      uint8
	randomState uint64
	// generation increases when a permit is done, which invalidates every copy of that permit.
	generation atomic.Uint64
	// detached is atomic because Detach may run concurrently with Expire.
	detached atomic.Bool

	eval        rules.Eval
	ruleIndexes []int
	matches     []match
	// keyBuffer holds the rendered keys of the matches.
	keyBuffer []byte
	// candidates is the scratch space of expandMatch.
	candidates []match
	// host is set only if the engine has Config.OnDecision.
	host hostRequest

	global     globalBatch     // global.go
	protection protectionState // protection.go
	requestState
}

// requestState is the part of an evaluation that is zeroed for each request.
type requestState struct {
	snapshot *snapshot
	// now is the time at which the current stage runs.
	now                    limiter.Time
	arrivalTime, startTime time.Duration

	// These come from Options.
	route             string
	deadline          time.Duration
	cost              limiter.Amount
	supportsFallbacks bool
	retrievesJob      bool
	isOutbound        bool
	inherited         inheritance
	usesUserCohorts   bool
	// tokenCount is 0 unless the cost of a check is in tokens. See tokencost.go.
	tokenCount int64
	tokens     adapter.TokenCost
	// followsPreflight marks a cross-origin call. See preflight.go.
	followsPreflight bool

	// These describe one of two passes. See afterauth.go.
	pass                                     pass
	continuesFirstPass, isCountedByFirstPass bool
	link                                     *authLink

	// These come from the matching rules.
	traits   traits
	priority adaptive.Priority
	// hasJobRetrieval reports that a match has retrievesJob.
	hasJobRetrieval bool
	// isHealthCheck marks a health path that no rule names. Such a request is not even counted.
	isHealthCheck                          bool
	controllerMatch, shadowControllerMatch *match
	hasFallback                            bool
	timeout                                time.Duration

	memoryState // memory.go

	// callRuntime is as in Options.
	callRuntime *Runtime
	// modelAccount is nil unless reservePredictedOutput has created it, and no meter has it yet.
	modelAccount *modelAccount

	// These are nil unless the request has a recording span. See span.go.
	span     trace.Span
	spanKeys *spanKeys

	decision decision.Decision
	// rejectingMatch is nil unless a rule rejected the request.
	rejectingMatch *match
	wait           wait
	nextStage      uint8
	// shadowDecision is what shadow mode prevented.
	shadowDecision  outcomeReason
	metricsRecorded bool
	// tracksPendingCharges is set for a request whose charges may be refunded when it ends.
	tracksPendingCharges bool
	// reportOnly updates Limit, Remaining and Reset, but never refuses.
	reportOnly bool
	// isLookUp marks an evaluation without a request, whose match has its plan as an input.
	isLookUp bool
	// storeTimedOut reports that the store of global counters has missed its deadline for this request.
	storeTimedOut bool
}

// outcomeReason is the zero value for a plain admission.
type outcomeReason struct {
	outcome decision.Outcome
	reason  decision.Reason
}

func (e *Engine) newEvaluation(now limiter.Time) *evaluation {
	ev := e.evaluationPool.Get().(*evaluation)
	ev.snapshot, ev.now, ev.arrivalTime = e.snapshot.Load(), now, now.Elapsed
	return ev
}

// matchRules finds the rules that apply to req, and the traits that the request has as a result.
func (ev *evaluation) matchRules(req *rules.Request, options *Options) {
	ev.route, ev.deadline, ev.cost, ev.supportsFallbacks = options.Route, options.Deadline, options.Cost, options.Fallbacks
	ev.retrievesJob, ev.isOutbound = options.RetrievesJob, options.isOutbound
	ev.inherited, ev.usesUserCohorts = options.inherited, options.usesUserCohorts
	ev.priority = ev.inherited.applyTo(adaptive.Normal)
	ev.isBufferExhausted = options.isBufferExhausted
	isHealthPath := ev.engine.isHealthPath(req.Path)
	ev.eval.Reset(req, options.Hooks)
	ev.eval.CanonicalHeader = options.CanonicalHeader
	if options.ctx != nil {
		ev.captureSpan(options.ctx, options.isOutbound)
	}
	if ev.engine.cfg.OnDecision != nil {
		ev.captureHostRequest(req, options)
	}
	if ev.snapshot.mode == rules.Off {
		ev.isHealthCheck = isHealthPath
		return
	}

	ev.traits = hasOverloadControl
	ev.ruleIndexes = ev.snapshot.set.Match(ev.ruleIndexes[:0], &ev.eval)
	isPreflight := ev.eval.IsPreflight()
	ev.followsPreflight = !isPreflight && ev.engine.hasPreflights.Load() && ev.eval.HasOrigin()
	for _, index := range ev.ruleIndexes {
		rule := ev.snapshot.rules[index]
		if isHealthPath && !rule.HasExactPath() {
			continue
		}
		if isPreflight {
			rule = ev.selectPreflightRule(rule)
		}
		if ev.pass != onlyPass {
			if rule = ev.selectPart(rule); rule == nil {
				continue
			}
		}
		if rule.Exempt && !rule.shadow {
			ev.replaceMatches(rule)
			return
		}
		ev.addMatch(rule)
	}
	if ev.traits&hasProtection != 0 {
		ev.selectProtectionRules()
		ev.priority = ev.inherited.applyTo(ev.priority)
	}
	if ev.traits&hasCountWhen != 0 {
		for i := range ev.matches {
			ev.matches[i].rule.ReadAhead(&ev.eval)
		}
	}
	if isHealthPath && ev.controllerMatch == nil {
		ev.isHealthCheck = len(ev.matches) == 0
		ev.traits &^= hasOverloadControl
	}
	if options.isLimitedAtBothEnds && ev.controllerMatch == nil {
		ev.traits &^= hasOverloadControl
	}
	if options.Background {
		ev.priority = adaptive.Low
	}
}

func (ev *evaluation) addMatch(rule *rule) {
	count := len(ev.matches)
	ev.matches = slices.Grow(ev.matches, 1)[:count+1]
	m := &ev.matches[count]
	m.rule, m.chargeState = rule, chargeState{}
	ev.traits |= rule.traits
}

// replaceMatches makes rule the only match, and turns overload control off.
func (ev *evaluation) replaceMatches(rule *rule) {
	ev.matches, ev.traits = ev.matches[:0], 0
	ev.addMatch(rule)
}

func (ev *evaluation) isExempt() bool {
	return len(ev.matches) == 1 && ev.matches[0].rule.Exempt && !ev.matches[0].rule.shadow
}

// reject makes d the decision, and returns everything that the request has taken. by is nil unless
// a rule is the cause. In shadow mode, reject only records d and the request continues.
func (ev *evaluation) reject(by *match, d decision.Decision) {
	if account := ev.takeModelAccount(); account != nil {
		account.cancel()
	}
	ev.refund(func(*match) bool { return true })
	ev.releaseSlots()
	ev.finishBreakerTickets(breaker.Cancelled, 0)
	ev.sendReleaseOps()
	if !ev.snapshot.shadow {
		ev.releaseControllerSlots(adaptive.Ignored)
		ev.decision, ev.rejectingMatch = d, by
		return
	}
	if ev.shadowDecision.outcome <= decision.Delayed {
		ev.shadowDecision = outcomeReason{}
		ev.recordShadow(by, d.Outcome, d.Reason)
	}
	ev.decision = decision.Decision{}
}

// recordShadow records what the rule of by, or the service if by is nil, would have decided.
func (ev *evaluation) recordShadow(by *match, outcome decision.Outcome, reason decision.Reason) {
	if by != nil && by.isAdditional {
		by = &ev.matches[by.primaryIndex]
	}
	if by != nil && outcome > by.shadowDecision.outcome {
		by.shadowDecision = outcomeReason{outcome, reason}
	}
	if outcome > ev.shadowDecision.outcome {
		ev.shadowDecision = outcomeReason{outcome, reason}
	}
}

// issuePermit copies the decision to d. It returns the zero Permit if nothing more can happen to the request.
func (ev *evaluation) issuePermit(d *decision.Decision) Permit {
	if ev.needsConclusion() && !ev.wait.isPending() {
		ev.conclude()
	}
	*d = ev.decision
	switch {
	case ev.wait.isPending():
	case d.Outcome <= decision.Delayed:
		// A timeout or a second pass may still change the outcome.
		if ev.timeout == 0 && ev.pass != beforeAuth {
			ev.recordMetrics()
		}
	case !ev.hasFallbackFor(d.Reason):
		ev.recordMetrics()
		ev.recycle()
		return Permit{}
	}
	return Permit{evaluation: ev, generation: ev.generation.Load()}
}

func (ev *evaluation) recycle() {
	if ev.followsPreflight && ev.decision.Admitted() {
		ev.refundPreflights()
	}
	ev.sendReleaseOps()
	if ev.detached.Load() {
		ev.detached.Store(false)
	}
	ev.matches, ev.keyBuffer, ev.requestState = ev.matches[:0], ev.keyBuffer[:0], requestState{}
	ev.engine.evaluationPool.Put(ev)
}

// recoverPanic, when deferred, keeps a bug in Spillway from crashing the host program. The request
// is admitted, and the evaluation is not reused.
func (ev *evaluation) recoverPanic() {
	if recovered := recover(); recovered != nil {
		ev.engine.recordPanic(recovered)
		ev.abort()
	}
}

// abort releases every slot that the request holds. Its charges stand, since it is admitted.
func (ev *evaluation) abort() {
	defer func() { _ = recover() }() // The state that caused the first panic may cause another.
	if queue := ev.wait.queue; queue != nil {
		ev.leaveQueue(queue)
	}
	ev.releaseControllerSlots(adaptive.Ignored)
	ev.finishBreakerTickets(breaker.Cancelled, 0)
	ev.releaseSlots()
	ev.sendReleaseOps()
}
