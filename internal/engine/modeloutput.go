package engine

import (
	"slices"

	"github.com/spillway-go/spillway/pkg/decision"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// reservePredictedOutput charges a model call that has no output limit for its predicted output, even
// if that exceeds a budget, so that the last of a budget can be spent. Concurrent calls may all have
// passed their quotas before any was charged this way, so a call that finds a budget already in debt
// is refused.
func (ev *evaluation) reservePredictedOutput() {
	if ev.callRuntime == nil || ev.eval.Request.LLM == nil {
		return
	}
	predicted := *ev.eval.Request.LLM
	predicted.OutputTokens = ev.callRuntime.modelCalls.PredictOutput(predicted)
	if predicted.OutputTokens <= ev.eval.Request.LLM.OutputTokens {
		return
	}
	ev.modelAccount = &modelAccount{runtime: ev.callRuntime, reservation: ev.reserve()}
	ev.modelAccount.Raise(predicted)
	for _, s := range ev.modelAccount.surcharges {
		// With max_wait, debt is the queue of delayed calls, which the quota has already bounded.
		if s.match.priorUsage <= s.match.capacity() || s.match.limit.MaxWait > 0 || s.match.rule.shadow {
			continue
		}
		refusal := decision.Decision{Outcome: decision.Refused, Reason: decision.Quota, Rule: s.match.rule.name, Retry: pendingRetryDelay}
		s.match.describeLimit(&refusal, &limiter.Result{Reset: s.refundDeadline - ev.now.Elapsed})
		index := slices.IndexFunc(ev.matches, func(m match) bool { return m.rule == s.match.rule })
		ev.reject(&ev.matches[index], refusal)
		return
	}
}

// takeModelAccount returns the account of reservePredictedOutput, or nil. The caller must settle it.
func (ev *evaluation) takeModelAccount() (account *modelAccount) {
	account, ev.modelAccount = ev.modelAccount, nil
	return account
}
