package llm

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/spillway-go/spillway/internal/rules"
)

const (
	// maxPendingJobs bounds the memory of jobs whose result nobody retrieves.
	maxPendingJobs = 10_000
	// maxModels and maxModelLength bound the memory of the model names, which clients choose.
	maxModels, maxModelLength = 1024, 256
	// meanOutputWindow is about the number of recent calls in a mean output.
	meanOutputWindow = 8
	// initialMeanOutput is the output that is predicted until a call to the model has ended: a long
	// answer. A higher value would refuse more of a small budget's first calls.
	initialMeanOutput = 1024
	// gapDuration is how long HasRecentGap is true after a call.
	gapDuration = 10 * time.Minute
)

// An Account is the budgets that admitted a call. It starts with the call's estimate charged.
type Account interface {
	// Settle replaces the charge with the cost of used. It is the last call to the Account.
	Settle(used rules.LLM, status int)
	// Raise increases the charge to the cost of assumed, until Settle replaces it.
	Raise(assumed rules.LLM)
	// Detach ends the time in which the estimate counts as a charge that is about to be settled.
	Detach()
	// StartJob is Raise and Detach for a call that the provider continues in the background.
	StartJob(id string, assumed rules.LLM)
	// SettleJob is Settle after StartJob. It changes no budget that another agent has settled.
	SettleJob(id string, used rules.LLM)
	// SettleUnknownJob is Settle for a job of another Account. A budget that knows the job's first
	// charge replaces it with the cost of used, and any other is charged excess.
	SettleUnknownJob(id string, used, excess rules.LLM) (isExact bool)
	// Charge adds the cost of used, for one of many calls on a connection. The first Charge replaces the estimate.
	Charge(used rules.LLM)
	// Covers reports whether every enforced budget has the cost of estimate remaining.
	Covers(estimate rules.LLM) bool
}

// A Gap is a cause of a charge that is not the call's usage, and that an operator can remove.
type Gap uint8

// The gaps.
const (
	// MissingUsage is a complete response that has no usage in a known format.
	MissingUsage Gap = iota
	// UnknownJob is the result of a background job that this Tracker did not start.
	UnknownJob
	// UnmeteredWebSocket is a WebSocket whose adapter does not start a Session.
	UnmeteredWebSocket
	gapCount
)

// A Tracker creates the meters of one agent, and holds the state that outlives a call. It is safe
// for concurrent use.
type Tracker struct {
	logger     *slog.Logger
	logLimiter rate.Sometimes

	// jobs has the calls that the provider continues in the background, by the provider's id.
	jobs *lru.Cache[string, call]
	// settledJobs has the ids of the latest jobs whose result has been charged.
	settledJobs *lru.Cache[string, struct{}]
	// hasJobs stays true after the first job. Until then, other requests need not lock jobs.
	hasJobs atomic.Bool

	// batchFiles has the size of each uploaded input file of a batch, by the provider's id.
	batchFiles *lru.Cache[string, int64]
	// meanOutputs has the moving average of the output of calls without an output limit, by model.
	meanOutputs *lru.Cache[string, int64]

	missingUsageCount atomic.Uint64
	lastGapTimes      [gapCount]atomic.Pointer[time.Time]
}

// NewTracker returns a Tracker without jobs.
func NewTracker(logger *slog.Logger) *Tracker {
	jobs, _ := lru.New[string, call](maxPendingJobs) // New fails only for a size below 1.
	settledJobs, _ := lru.New[string, struct{}](maxPendingJobs)
	batchFiles, _ := lru.New[string, int64](maxPendingJobs)
	meanOutputs, _ := lru.New[string, int64](maxModels)
	return &Tracker{
		logger: logger, logLimiter: rate.Sometimes{Interval: gapDuration},
		jobs: jobs, settledJobs: settledJobs, batchFiles: batchFiles, meanOutputs: meanOutputs,
	}
}

// NewMeter returns a Meter for a call that charged estimate to account. The caller must call End.
func (t *Tracker) NewMeter(estimate rules.LLM, account Account) *Meter {
	return &Meter{tracker: t, call: call{estimate, account, time.Now()}, chargedOutput: estimate.OutputTokens}
}

// PredictOutput returns the output tokens to reserve for a call while it is in flight.
func (t *Tracker) PredictOutput(estimate rules.LLM) int64 {
	if !hasNoOutputLimit(estimate) {
		return estimate.OutputTokens
	}
	if meanOutput, found := t.meanOutputs.Peek(estimate.Model); found {
		return meanOutput
	}
	return initialMeanOutput
}

func hasNoOutputLimit(estimate rules.LLM) bool {
	return estimate.OutputTokens == unlimitedOutput && estimate.InputTokens > 0
}

// recordOutput may lose one of two concurrent updates, which does not matter for an average.
func (t *Tracker) recordOutput(estimate rules.LLM, output int64) {
	if !hasNoOutputLimit(estimate) || len(estimate.Model) > maxModelLength {
		return
	}
	if mean, found := t.meanOutputs.Peek(estimate.Model); found {
		output = mean + (output-mean)/meanOutputWindow
	}
	t.meanOutputs.Add(estimate.Model, output)
}

// HasJobs reports whether NewJobMeter can return a Meter.
func (t *Tracker) HasJobs() bool { return t.hasJobs.Load() }

// NewJobMeter returns a Meter for a request that retrieves or cancels a pending job, or nil if
// rawPath names none. The Meter settles the call that started the job.
func (t *Tracker) NewJobMeter(rawPath string) *Meter {
	_, id := splitJobPath(rawPath)
	job, found := t.jobs.Peek(id)
	if !found {
		return nil
	}
	return &Meter{tracker: t, call: job, jobID: id}
}

// NewUnknownJobMeter is NewMeter for a request whose rawPath satisfies IsJobPath, and names no
// pending job. The job may have been started through another agent.
func (t *Tracker) NewUnknownJobMeter(rawPath string, account Account) *Meter {
	m := t.NewMeter(rules.LLM{}, account)
	_, m.unknownJobID = splitJobPath(rawPath)
	return m
}

func (t *Tracker) addJob(id string, job call) {
	t.hasJobs.Store(true)
	t.jobs.Add(strings.Clone(id), job)
	t.settledJobs.Remove(id)
	t.recordMissingUsage(true)
}

// markJobSettled returns true to only one of its callers for each job.
func (t *Tracker) markJobSettled(id string) bool {
	wasSettled, _ := t.settledJobs.ContainsOrAdd(strings.Clone(id), struct{}{})
	t.jobs.Remove(id)
	return !wasSettled
}

func (t *Tracker) recordGap(gap Gap) { t.lastGapTimes[gap].Store(new(time.Now())) }

// recordMissingUsage counts a call without final usage. unfinished reports that the response ended
// before the call did, which no change to the provider or the rules can prevent.
func (t *Tracker) recordMissingUsage(unfinished bool) {
	count := t.missingUsageCount.Add(1)
	if !unfinished {
		t.recordGap(MissingUsage)
	}
	t.logLimiter.Do(func() {
		t.logger.Warn("a model call's response ended with no usage; the call keeps a conservative charge", "calls_without_usage", count)
	})
}

// MissingUsageCount returns the number of calls whose response ended without final usage.
func (t *Tracker) MissingUsageCount() uint64 { return t.missingUsageCount.Load() }

// HasRecentGap reports whether a call has recently had gap.
func (t *Tracker) HasRecentGap(gap Gap) bool {
	last := t.lastGapTimes[gap].Load()
	return last != nil && time.Since(*last) < gapDuration
}
