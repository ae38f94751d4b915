// Package agent is Spillway's SDK. An [Agent] keeps a service responsive when its load exceeds its
// capacity, and enforces the rules that operators store in etcd or in a file.
//
// Without any rule, [Agent.Middleware] measures the service's capacity and sheds the excess load.
// [Agent.Admit] makes the same decision for work that is not HTTP. No request ever waits for etcd
// or the control plane, and a program may run several agents.
//
// To support another framework or protocol, see package [github.com/spillway-go/spillway/pkg/adapter].
package agent

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway-go/spillway/internal/adapter/httpserver"
	"github.com/spillway-go/spillway/internal/adapter/outbound"
	"github.com/spillway-go/spillway/internal/counterstore/redis"
	"github.com/spillway-go/spillway/internal/engine"
	"github.com/spillway-go/spillway/internal/pause"
	"github.com/spillway-go/spillway/internal/request/bufferbudget"
	"github.com/spillway-go/spillway/internal/request/identity"
	"github.com/spillway-go/spillway/internal/request/responsecache"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/internal/rulesource"
	"github.com/spillway-go/spillway/internal/telemetry"
	"github.com/spillway-go/spillway/internal/telemetry/capacity"
	"github.com/spillway-go/spillway/pkg/adaptive"
	"github.com/spillway-go/spillway/pkg/limiter"
)

const (
	// maintenanceInterval is how often idle counters are freed, new problems are logged and the
	// GeoIP file is checked.
	maintenanceInterval = 10 * time.Second
	// journalInterval is how often the state changes of overload control and breakers are logged.
	journalInterval = 2 * time.Second
)

// Agent protects one service. It is safe for concurrent use.
type Agent struct {
	// cfg is the argument of New, which dependencies inherit.
	cfg    Config
	logger *slog.Logger

	engine   *engine.Engine
	runtime  *engine.Runtime
	outbound *outbound.Client
	memory   sharedMemory
	verifier *identity.Verifier
	cache    *responsecache.Cache
	buffers  *bufferbudget.Budget
	// These are nil without Config.Redis.
	redisConnection *sharedRedis
	redis           *redis.Service
	// gossip is nil without Config.GossipListen.
	gossip *sharedGossip

	ruleSink     *ruleSink
	ruleSource   *rulesource.Source
	collector    *telemetry.Collector
	capacity     capacity.Meter
	dependencies dependencyList

	// closers run in reverse order.
	closers   []func()
	closeOnce sync.Once
}

// sharedMemory is what Config.ShareMemoryWith shares. The counters' timestamps come from clock.
type sharedMemory struct {
	counters *limiter.Store
	clock    *limiter.Clock
	// geo is nil without Config.GeoIPFile.
	geo *identity.Geo
}

// New returns an Agent that enforces the current rules. If etcd does not respond within
// Config.EtcdWait, the agent starts with the rules that it last saved, or with none, and keeps
// retrying; see [Agent.CheckReady]. An error is a [*ConfigError] or a problem in the rules file. ctx applies only to New.
func New(ctx context.Context, cfg Config) (*Agent, error) {
	a := &Agent{cfg: cfg, logger: cmp.Or(cfg.Logger, slog.Default()).With("spillway", cfg.Service)}
	if err := a.start(ctx); err != nil {
		_ = a.Close()
		return nil, fmt.Errorf("spillway: %w", err)
	}
	return a, nil
}

func (a *Agent) start(ctx context.Context) error {
	parsed, err := a.cfg.validate()
	if err != nil {
		return err
	}
	if err := a.openMemory(); err != nil {
		return err
	}
	if err := a.startVerifier(); err != nil {
		return err
	}
	if err := a.startGossip(ctx); err != nil {
		return err
	}
	if err := a.connectRedis(ctx); err != nil {
		return err
	}
	if err := a.startEngine(parsed); err != nil {
		return err
	}
	return a.followRules(ctx, parsed)
}

func (a *Agent) openMemory() (err error) {
	cfg := &a.cfg
	if cfg.ShareMemoryWith != nil {
		a.memory = cfg.ShareMemoryWith.memory
		return nil
	}
	a.memory.clock = cmp.Or(cfg.Clock, limiter.NewClock())
	if other := cfg.findSharedGossip(); other != nil {
		a.memory.clock = other.memory.clock
	}
	if a.memory.counters, err = limiter.NewStore(cfg.CounterBytes); err != nil {
		return cfg.newError(SettingCounterBytes, "", err)
	}
	if cfg.GeoIPFile == "" {
		return nil
	}
	if a.memory.geo, err = identity.OpenGeo(cfg.GeoIPFile); err != nil {
		return cfg.newError(SettingGeoIPFile, "", err)
	}
	return nil
}

func (a *Agent) startVerifier() (err error) {
	jwt := &a.cfg.JWT
	a.verifier, err = identity.NewVerifier(identity.JWTConfig{
		JWKSURL: jwt.JWKSURL, PublicKey: jwt.PublicKey, HMACSecret: jwt.HMACSecret,
		Issuer: jwt.Issuer, Audience: jwt.Audience, Header: jwt.Header, Logger: a.logger,
	})
	if err != nil {
		return a.cfg.newError(SettingJWT, "", err)
	}
	a.closers = append(a.closers, a.verifier.Close)
	return nil
}

func (a *Agent) startEngine(parsed parsedConfig) (err error) {
	cfg := &a.cfg
	engineConfig := engine.Config{
		Store: a.memory.counters, Mode: parsed.mode, HealthPaths: cfg.HealthPaths, TopKeys: true, Logger: a.logger,
		Started: a.memory.clock.Now().Elapsed, OnDecision: cfg.OnDecision, DecisionKeys: cfg.WriteRejection != nil,
		IsDependency: cfg.isDependency,
	}
	if a.redis != nil {
		engineConfig.Global = a.redis.AsStore()
	}
	if a.gossip != nil {
		engineConfig.Global = a.gossip.Store(cfg.Service)
	}
	// The CPU gate measures real time with goroutines that block on pipes, which would stop a virtual clock.
	if !cfg.Remote && !pause.IsVirtualTime() {
		if engineConfig.Process, err = adaptive.NewProcess(); err != nil {
			return err
		}
		a.closers = append(a.closers, engineConfig.Process.Close)
	}
	// Checks and outbound calls do not pass the memory gate.
	if !cfg.ChecksOnly && !cfg.isDependency && !pause.IsVirtualTime() {
		engineConfig.MemoryGate = adaptive.NewMemoryGate(func() time.Duration { return a.memory.clock.Now().Elapsed })
		a.closers = append(a.closers, engineConfig.MemoryGate.Close)
	}
	if a.engine, err = engine.New(engineConfig); err != nil {
		return err
	}
	a.closers = append(a.closers, a.engine.WaitForPlanWrites)
	fallbackFuncs := map[string]engine.FallbackFunc{}
	for name, fallbackFunc := range cfg.Fallbacks {
		fallbackFuncs[name] = engine.FallbackFunc(fallbackFunc)
	}
	a.cache = responsecache.NewCache(cmp.Or(cfg.CacheBytes, defaultCacheBytes))
	a.buffers = bufferbudget.New(cmp.Or(cfg.BufferBytes, bufferbudget.DefaultBytes))
	a.runtime = engine.NewRuntime(a.engine, engine.RuntimeConfig{
		Clock: a.memory.clock, Verifier: a.verifier, Geo: a.memory.geo, Cache: a.cache, FallbackFuncs: fallbackFuncs, HeaderStyle: cfg.Headers,
		KeepModelRequests: cfg.KeepModelRequests, WriteRejection: cfg.WriteRejection, Buffers: a.buffers, CallerName: cfg.getCallerName(),
	})
	a.runtime.SetTrustedProxies(parsed.trustedProxies, cfg.ClientIPHeader)
	a.runtime.SetTrustedCallers(parsed.trustedCallers)
	a.outbound = outbound.NewClient(a.runtime, cfg.Outbound.Attempts, cfg.Outbound.MaxWait, cfg.Outbound.Propagate)
	if cfg.Outbound.Propagate {
		a.runtime.EnableScopes(true)
	}
	return nil
}

// followRules loads the rules, and starts the background goroutines.
func (a *Agent) followRules(ctx context.Context, parsed parsedConfig) (err error) {
	cfg := &a.cfg
	changed := make(chan struct{}, 1)
	a.ruleSink = &ruleSink{Engine: a.engine, agent: a, trustedProxies: parsed.trustedProxies, trustedCallers: parsed.trustedCallers, signedOverrides: map[[2]string]error{}}
	a.ruleSource, err = rulesource.Start(ctx, rulesource.Config{
		Service: cfg.Service, Etcd: parsed.etcd, File: cfg.RulesFile, Text: cfg.Rules, StateDir: cfg.StateDir, Wait: cfg.EtcdWait, Logger: a.logger,
		OnChange: func() {
			select {
			case changed <- struct{}{}:
			default:
			}
		},
	}, a.ruleSink)
	if err != nil {
		return err
	}
	usesEtcd := cfg.usesEtcd()
	a.collector = telemetry.NewCollector(cfg.Service, func() telemetry.Snapshot {
		// Without reports to drain the busiest keys, each scrape drains them.
		snapshot := a.takeSnapshot(!usesEtcd)
		snapshot.Watched = a.readWatchedKeys()
		return snapshot
	})

	lifetimeCtx, stop := context.WithCancel(context.Background())
	var goroutines sync.WaitGroup
	a.closers = append(a.closers, a.ruleSource.Close, goroutines.Wait, stop)
	a.capacity.IsRemote = cfg.Remote
	stats := a.engine.Stats(a.runtime.Now(), false)
	a.capacity.Update(&stats)
	goroutines.Go(func() { a.runMaintenance(lifetimeCtx) })
	if cfg.LoadReports {
		a.updateLoadReport(&stats)
		goroutines.Go(func() { a.runLoadReports(lifetimeCtx) })
	}
	handleReply, firstReply := a.newReplyHandler(lifetimeCtx)
	defer a.waitForGossipState(ctx, firstReply)
	if usesEtcd {
		reporter := &telemetry.Reporter{
			Service: cfg.Service, Dependency: cfg.isDependency, Snapshot: func() telemetry.Snapshot { return a.takeSnapshot(true) },
			ControlPlanes: a.ruleSource.ControlPlanes, Changed: changed, OnReply: handleReply, GossipAddress: a.GossipAddress(), Logger: a.logger,
			AnswerQuery: a.runtime.AnswerQuery, DrainHeavyKeys: a.runtime.DrainHeavyKeys,
		}
		if cfg.Join != "" {
			reportWithJoinToken(reporter, parsed.etcd)
		}
		goroutines.Go(func() {
			defer a.runtime.RecoverPanic("reports to the control plane have stopped")
			reporter.Run(lifetimeCtx)
		})
	}
	return nil
}

func (a *Agent) runMaintenance(ctx context.Context) {
	defer a.runtime.RecoverPanic("idle counters are no longer freed")
	maintenanceTicker, journalTicker := time.NewTicker(maintenanceInterval), time.NewTicker(journalInterval)
	defer maintenanceTicker.Stop()
	defer journalTicker.Stop()
	journal, started := telemetry.Journal{Logger: a.logger}, time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-journalTicker.C:
			journalTicker.Reset(pause.GetPollInterval(journalInterval, started))
			stats := a.engine.Stats(a.runtime.Now(), false)
			a.capacity.Update(&stats)
			journal.Note(stats)
		case <-maintenanceTicker.C:
			maintenanceTicker.Reset(pause.GetPollInterval(maintenanceInterval, started))
			a.memory.counters.Sweep(a.runtime.Now())
			a.ruleSink.updateProblems()
			if err := a.memory.geo.Refresh(); err != nil {
				a.logger.Warn("cannot load the changed GeoIP file; the previous database remains in use", "error", err)
			}
		}
	}
}

func (a *Agent) takeSnapshot(drainTopKeys bool) telemetry.Snapshot {
	// The revision is read first, so that it is never newer than the rest of the snapshot.
	snapshot := telemetry.Snapshot{Source: a.ruleSource.Status()}
	snapshot.Stats = a.engine.Stats(a.runtime.Now(), drainTopKeys)
	snapshot.Problems, snapshot.CacheBytes = a.ruleSink.updateProblems(), a.cache.Bytes()
	snapshot.BufferBytes = a.buffers.Used()
	snapshot.SetDemand(a.capacity.Update(&snapshot.Stats), a.cfg.Remote && !a.cfg.isDependency)
	snapshot.CallsWithoutUsage = a.runtime.ModelCalls().MissingUsageCount()
	snapshot.Callers = a.runtime.ListCallers()
	if a.cfg.isDependency {
		snapshot.Calls = new(a.outbound.GetReplyCounts())
		snapshot.Calls.Caller, snapshot.Calls.Dependency = a.cfg.callerName, a.cfg.dependencyName
	}
	if a.gossip != nil {
		snapshot.Gossip = new(a.gossip.Stats())
	}
	if a.redis != nil {
		snapshot.Redis = new(a.redis.Stats())
	}
	snapshot.GlobalStore = a.describeGlobalStore(&snapshot)
	snapshot.LocalSettings = a.cfg.listLocalSettings(a.ruleSink.getSettings(), rules.Mode(snapshot.Mode))
	return snapshot
}

// Close stops following rules and reporting. Later requests are still decided, by the last rules
// and as during a Redis outage.
func (a *Agent) Close() error {
	a.closeOnce.Do(func() {
		a.dependencies.closeAll()
		for _, closer := range slices.Backward(a.closers) {
			closer()
		}
	})
	return nil
}

// Middleware runs next for the requests that are admitted. It responds to the others with a
// fallback, or with status 429 or 503 and the reason. If next is an [http.ServeMux], overload
// control uses its patterns as route names.
func (a *Agent) Middleware(next http.Handler) http.Handler {
	return httpserver.NewMiddleware(a.runtime, next)
}

// AfterAuth is the second stage of [Agent.Middleware], for a service whose rules read what its
// authentication supplies with [WithAttrs] or [WithClaims]:
//
//	handler := a.Middleware(authenticate(a.AfterAuth(mux)))
//
// Once AfterAuth has been called, Middleware leaves to it each rule that reads an attrs.* or jwt.*
// that the request does not have yet. Such a rule does not apply to a request that never reaches
// AfterAuth. A refusal here refunds what Middleware has charged.
func (a *Agent) AfterAuth(next http.Handler) http.Handler {
	return httpserver.NewAfterAuth(a.runtime, next)
}

// Collector returns the agent's metrics, for prometheus.Register.
func (a *Agent) Collector() prometheus.Collector { return a.collector }
