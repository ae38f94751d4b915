// Package engine makes every decision. Adapters, the console's "try a request" and replay only
// translate to and from it. pipeline.go lists the stages that a request passes.
//
// The package has three layers:
//
//   - [Engine] is given the current time and returns waits for its caller to perform, so a log can
//     drive it. It blocks only for the store of global counters, up to that store's deadline.
//   - [Runtime] runs an Engine on the real clock. It resolves the client's identity and performs waits.
//   - [Call] is one request from admission to its end, with its timeout, fallback and cache entry.
//
// Quotas compose by charging each one, and refunding all of them if any stage rejects the request.
// Under a race that may briefly refuse too much, but it never admits too much.
//
// The state has three lifetimes. A snapshot of compiled rules is immutable and replaced as a whole.
// Each rule's counters, controller and breaker outlive a snapshot. Per-key overrides change one at a time.
package engine

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/spillway-go/spillway/internal/counterstore"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/adaptive"
	"github.com/spillway-go/spillway/pkg/decision"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// DefaultHealthPaths is the default of Config.HealthPaths.
var DefaultHealthPaths = []string{
	"/healthz", "/livez", "/readyz", "/health", "/metrics",
	"/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch", "/grpc.health.v1.Health/List",
}

// Config is what an Engine needs besides rules.
type Config struct {
	// Store holds the local counters. Several engines may share one.
	Store *limiter.Store
	// Global holds the counters of global rules, and must use the same clock as the engine's
	// callers. If it is nil, the engine enforces its share of each global limit.
	Global counterstore.Store
	// Process is the CPU gate. It is nil if the work runs in another process.
	Process *adaptive.Process
	// MemoryGate may be nil. It must use the same clock as the engine's callers.
	MemoryGate *adaptive.MemoryGate
	// Mode is the most enforcing mode that settings can select.
	Mode rules.Mode
	// HealthPaths match only the rules that name them exactly. Nil means DefaultHealthPaths.
	HealthPaths []string
	// Started is when warm-up begins, on the Elapsed clock.
	Started time.Duration
	// TopKeys enables the estimate of each rule's most frequent keys, and the records for look-ups of usage.
	TopKeys bool
	// DecisionKeys sets Decision.Key, which allocates. OnDecision implies it, and may be nil.
	DecisionKeys bool
	// IsDependency makes spans record every decision as outbound.
	IsDependency bool
	OnDecision   DecisionFunc
	Logger       *slog.Logger
}

// Engine decides for one service. It is safe for concurrent use.
type Engine struct {
	cfg      Config
	snapshot atomic.Pointer[snapshot]
	// controller is the overload controller of the requests for which no rule provides one.
	controller     *adaptive.Limiter
	reportedAgents atomic.Int64
	// healthPathLengths has a bit set for the length of each health path, modulo 64. It excludes
	// most paths without a string comparison.
	healthPathLengths uint64
	evaluationPool    sync.Pool
	inlineRule        func() *rule
	getPreflightTable func() *limiter.Table
	// hasPreflights is false until a preflight limit is used. Until then, no request refunds one.
	hasPreflights atomic.Bool

	panics          atomic.Uint64
	outageDecisions atomic.Uint64
	failures        atomic.Uint64
	decisions       decisionCounters
	shed            shedMetrics
	plans           planRecorder
	// callbackPanicLog limits the log lines about panics in the host program's functions.
	callbackPanicLog rate.Sometimes
	bufferLog        rate.Sometimes

	mu        sync.Mutex // serializes changes of rules and overrides
	overrides map[string]*overrideIndex
}

// New returns an Engine with no rules.
func New(cfg Config) (*Engine, error) {
	if cfg.HealthPaths == nil {
		cfg.HealthPaths = DefaultHealthPaths
	}
	cfg.DecisionKeys = cfg.DecisionKeys || cfg.OnDecision != nil
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	controller, err := adaptive.New(adaptive.Config{Process: cfg.Process})
	if err != nil {
		return nil, err
	}
	e := &Engine{cfg: cfg, controller: controller, overrides: map[string]*overrideIndex{}}
	e.plans.store, _ = cfg.Global.(counterstore.PlanStore)
	e.plans.seed = rand.Uint64()
	e.callbackPanicLog.Interval, e.bufferLog.Interval = time.Minute, time.Minute
	for _, path := range cfg.HealthPaths {
		e.healthPathLengths |= 1 << (len(path) % 64)
	}
	var createdCount atomic.Uint32
	e.evaluationPool.New = func() any {
		return &evaluation{engine: e, stripe: uint8(createdCount.Add(1)), randomState: rand.Uint64()}
	}
	e.getPreflightTable = sync.OnceValue(cfg.Store.NewTable)
	e.inlineRule = sync.OnceValue(e.compileInlineRule)
	e.reportedAgents.Store(1)
	e.snapshot.Store(new(snapshot))
	e.SetRules(nil, rules.Settings{})
	return e, nil
}

// SetAgentCount sets the number of agents that share each global limit, as the control plane reports it.
func (e *Engine) SetAgentCount(count int) { e.reportedAgents.Store(int64(max(count, 1))) }

// Enforcing is false in the modes shadow and off.
func (e *Engine) Enforcing() bool { return e.snapshot.Load().mode == rules.Enforce }

func (e *Engine) isHealthPath(path string) bool {
	return e.healthPathLengths>>(len(path)%64)&1 != 0 && slices.Contains(e.cfg.HealthPaths, path)
}

// Options is what the caller knows about a request besides its attributes.
type Options struct {
	Hooks rules.Hooks
	// Route is as in adaptive.Request.
	Route string
	// Deadline is the request's deadline on the Elapsed clock, or 0.
	Deadline time.Duration
	// Cost, unless it is 0, replaces the cost of each rule.
	Cost limiter.Amount
	// Imposed is a dependency's own rejection, which Admit then returns as its decision.
	Imposed *decision.Decision
	// CanonicalHeader is as in rules.Eval.
	CanonicalHeader bool
	// Background makes the priority low, whatever the rules say.
	Background bool
	// Fallbacks reports that the caller can serve a fallback. It must then end the permit of a
	// rejected request too.
	Fallbacks bool
	// RetrievesJob marks a request for the result of a background model call. A rate that it costs
	// nothing does not refuse it, because only that result can release the job's charge.
	RetrievesJob bool

	// isOutbound marks a call to a dependency. The dependency's rejections limit the request that
	// makes the call, and not the call, because a task that is shed halfway has wasted its earlier calls.
	isOutbound bool
	// isLimitedAtBothEnds marks a handler's call to a service of its own, which gets no concurrency limit
	// unless a rule sets one. A third queue between two that guard the same bottleneck only adds delay.
	isLimitedAtBothEnds bool
	// timeout is the remaining time that the request has inherited, or 0. Runtime.Prepare applies it to Deadline.
	timeout         time.Duration
	inherited       inheritance
	usesUserCohorts bool
	// callerName is empty unless a check's baggage gets the request's priority and user cohort.
	callerName string
	// These describe one of two passes. See afterauth.go.
	pass               pass
	continuesFirstPass bool
	link               *authLink
	// callRuntime is nil unless the request is a Call, whose response can settle its budgets.
	callRuntime *Runtime
	// isBufferExhausted may be nil. Hooks set it while the rules are evaluated.
	isBufferExhausted *bool
	// ctx is set by Runtime.Prepare, for Config.OnDecision and the span.
	ctx context.Context
}

// Admit decides whether work may start and stores the result in d, which is too large to return
// cheaply. The caller must call Wait if the permit is waiting, and then Done.
func (e *Engine) Admit(now limiter.Time, req *rules.Request, options *Options, d *decision.Decision) Permit {
	ev := e.newEvaluation(now)
	defer ev.recoverPanic()
	if options.pass == onlyPass {
		ev.matchRules(req, options)
	} else {
		ev.matchRulesOfPass(req, options)
	}
	if ev.isHealthCheck {
		ev.recycle()
		return Permit{}
	}
	ev.tracksPendingCharges, ev.callRuntime = ev.traits&hasRefunds != 0, options.callRuntime
	if options.Imposed != nil {
		ev.reject(nil, *options.Imposed)
	}
	ev.advance()
	return ev.issuePermit(d)
}

// recordPanic counts a recovered panic, and logs the first one.
func (e *Engine) recordPanic(recovered any) {
	if e.panics.Add(1) == 1 {
		e.cfg.Logger.Error("recovered from a panic in admission; request admitted; later panics only increment spillway_panics_total",
			"panic", recovered, "stack", string(debug.Stack()))
	}
}
