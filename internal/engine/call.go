package engine

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/headers"
	"github.com/spillway-go/spillway/internal/request/cors"
	"github.com/spillway-go/spillway/internal/request/identity"
	"github.com/spillway-go/spillway/internal/request/llm"
	"github.com/spillway-go/spillway/internal/request/responsecache"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/adapter"
	"github.com/spillway-go/spillway/pkg/decision"
)

// Call is one request from admission to its end, in any protocol. It implements agent.Call, which
// documents the methods that adapters use. It must not be copied. It may be zeroed and reused once
// Reject or Run has returned, unless it had a timeout.
type Call struct {
	runtime     *Runtime
	ctx         context.Context
	source      adapter.Source
	permit      Permit
	decision    decision.Decision
	crossOrigin cors.Request
	sentHeaders headers.Sent
	// modifiedTarget is what the fallback cache evicts if the call succeeds.
	modifiedTarget responsecache.Target
	// optional is nil until the call needs one of its fields.
	optional *optionalState
	// link is nil unless the request has two passes.
	link *authLink
	// scope is nil unless the call is inbound and the service has a dependency.
	scope           *scope
	pass            pass
	replacesContext bool

	timeoutMode        adapter.TimeoutMode
	clientSetsDeadline bool
	viaProxy           bool
	isBufferExhausted  bool
	// statusWhileWaiting is the status of a response that started before the context ended, or 0.
	statusWhileWaiting int16
}

// optionalState is the state of the features that most calls do not use. It is allocated before
// the handler runs, so that the handler and the timeout never race to allocate it.
type optionalState struct {
	fallback fallbackState
	recorder *recorder
	// jobMeter is nil unless the request retrieves the result of a background model call.
	jobMeter *llm.Meter
	// timeoutDecision is the zero value until the timeout expires.
	timeoutDecision decision.Decision
}

func (c *Call) getOptional() *optionalState {
	if c.optional == nil {
		c.optional = new(optionalState)
	}
	return c.optional
}

// Begin decides req, waiting if a rule or a queue requires it. It may modify req.
func (c *Call) Begin(ctx context.Context, rt *Runtime, req *rules.Request, options *adapter.Options) {
	c.begin(ctx, rt, req, options, &Options{CanonicalHeader: true})
}

// BeginOutbound is Begin for an attempt of an outbound call. imposed is as in Options.
func (c *Call) BeginOutbound(ctx context.Context, rt *Runtime, req *rules.Request, options *adapter.Options, imposed *decision.Decision) {
	// The program builds the header of an outbound request itself, so its names may be in any case.
	c.begin(ctx, rt, req, options, &Options{Imposed: imposed, isOutbound: true})
}

func (c *Call) begin(ctx context.Context, rt *Runtime, req *rules.Request, options *adapter.Options, admission *Options) {
	c.runtime, c.ctx, c.source = rt, ctx, options.Source
	c.timeoutMode, c.clientSetsDeadline = options.TimeoutMode, options.ClientSetsDeadline
	var peer identity.Peer
	if options.PeerAddress != "" {
		header := req.Header
		if header == nil {
			header = c.getForwardingHeader()
		}
		req.IP, peer = rt.ResolveClient(options.PeerAddress, header)
		c.viaProxy = peer != identity.Direct
	}
	var caller string
	if !admission.isOutbound {
		caller = c.inherit(req, options, peer, admission)
	}
	if rt.HasAfterAuth() {
		c.selectPass(req, options.Protocol, options.AfterAuth, admission)
	}
	if options.Origin != "" {
		c.crossOrigin = cors.Request{Origin: options.Origin, Host: req.Host, Path: req.Path}
	}
	if rt.cfg.Cache.InUse() {
		c.modifiedTarget = responsecache.GetModifiedTarget(req.Method, req.Host, req.Path, req.RawQuery)
	}
	admission.Hooks, admission.Fallbacks = (*callHooks)(c), !options.Stream
	admission.isBufferExhausted, admission.callRuntime = &c.isBufferExhausted, rt
	if options.Route != "" && !IsSubtreePattern(options.Route) {
		admission.Route = options.Route
		if rt.loggedRoutes != nil {
			rt.logRoute(options.Route)
		}
	}
	admission.RetrievesJob = rt.modelCalls.HasJobs() && c.findJob(req.Path)
	c.permit = rt.Admit(ctx, req, admission, &c.decision)
	if ev := c.permit.getEvaluation(); ev != nil && ev.hasFallback && ev.supportsFallbacks {
		c.prepareFallbacks(ev.selectFallbacks(), req)
	}
	if caller != "" && c.pass != afterAuth {
		rt.recordCaller(caller, c.decision.Outcome == decision.Shed)
	}
	if rt.hasScopes.Load() && !admission.isOutbound && c.decision.Admitted() {
		if ev := c.permit.getEvaluation(); ev != nil {
			c.openScope(ev, admission.timeout)
		}
	}
	if options.Stream {
		c.Detach()
	}
}

// IsSubtreePattern reports whether a router's pattern matches every path under a prefix. Such a
// pattern does not identify one kind of work, so it is not used as a route.
func IsSubtreePattern(pattern string) bool {
	lastSegment := pattern[strings.LastIndexByte(pattern, '/')+1:]
	return lastSegment == "" || lastSegment[0] == '*' || strings.HasSuffix(lastSegment, "*") || strings.HasSuffix(lastSegment, "...}")
}

// getForwardingHeader returns only the forwarding headers, or nil if there are none.
func (c *Call) getForwardingHeader() (header http.Header) {
	for _, name := range c.runtime.proxies.Load().HeaderNames() {
		if values := (*callHooks)(c).HeaderValues(name); values != nil {
			if header == nil {
				header = http.Header{}
			}
			header[name] = values
		}
	}
	return header
}

// Decision returns the decision of Begin. The caller must not modify it.
func (c *Call) Decision() *decision.Decision { return &c.decision }

// SetHeaders calls set for each header that describes the quota.
func (c *Call) SetHeaders(buffer *headers.Buffer, set adapter.SetHeaderFunc) {
	if c.pass == afterAuth && c.link.decision.Limited && (!c.decision.Limited || c.link.decision.Warn && !c.decision.Warn) {
		new(headers.Buffer).SetRateLimit(func(name string, _ []string) { set(name, nil) }, c.runtime.cfg.HeaderStyle, &c.link.decision)
	}
	c.sentHeaders = buffer.SetRateLimit(set, c.runtime.cfg.HeaderStyle, &c.decision)
}

// Timeout is as Permit.Timeout.
func (c *Call) Timeout() time.Duration { return c.permit.Timeout() }

// Detach is as Permit.Detach.
func (c *Call) Detach() {
	if c.scope != nil {
		c.scope.hasEnded.Store(true)
	}
	c.permit.Detach(c.runtime.Now())
}

// RecordStatus notes that the handler starts its response. count_when then applies to status even
// if the client disconnects during the body.
func (c *Call) RecordStatus(status int) {
	if ev := c.permit.getEvaluation(); ev != nil && ev.traits&hasCountWhen != 0 && c.ctx.Err() == nil {
		c.statusWhileWaiting = int16(status)
	}
}

// End ends the call with the handler's result. The call is abandoned if its context has ended.
func (c *Call) End(result adapter.Result) {
	ending := Result{Status: result.Status, StatusIsEstimate: result.StatusIsEstimate, RejectedByLimiter: result.RejectedByLimiter}
	if err := c.ctx.Err(); err != nil {
		ending.Abandoned = true
		ending.StatusPrecededAbandonment = c.statusWhileWaiting != 0 && int(c.statusWhileWaiting) == result.Status && !c.hasTimedOut()
		ending.DeadlineExceeded = !c.clientSetsDeadline && errors.Is(err, context.DeadlineExceeded)
	}
	c.Release(ending)
	if c.optional == nil || c.optional.recorder == nil {
		return
	}
	recorder, timedOut := c.optional.recorder, c.hasTimedOut()
	if timedOut {
		recorder.RecordHeader(decision.Timeout.HTTPStatus(), nil)
	}
	// A handler that was interrupted may have written only a part of its body.
	if timedOut || ending.Abandoned {
		recorder.SkipCache()
	}
	recorder.Close(timedOut || ending.Abandoned)
}

// Release ends the permit with result, and leaves any Recorder open. Outbound calls use it, because
// their response bodies are read after the attempt has ended.
func (c *Call) Release(result Result) {
	if c.modifiedTarget != (responsecache.Target{}) && http.StatusOK <= result.Status && result.Status < http.StatusBadRequest {
		c.runtime.cfg.Cache.Invalidate(c.modifiedTarget)
	}
	if c.scope != nil {
		c.scope.hasEnded.Store(true)
		result.followsOverload = c.scope.sawOverload.Load()
	}
	if c.pass == beforeAuth {
		c.endFirstPass(result)
	}
	if c.permit != (Permit{}) {
		c.permit.Done(c.runtime.Now(), result)
	}
}

// callHooks implements rules.Hooks, rules.HeaderSource and rules.Estimator from the call's adapter.Source.
type callHooks Call

func (h *callHooks) Claims(req *rules.Request) map[string]any {
	verifier := h.runtime.cfg.Verifier
	if req.Header != nil {
		return verifier.Claims(req.Header)
	}
	name := verifier.Header()
	return verifier.Claims(http.Header{name: h.HeaderValues(name)})
}

func (h *callHooks) Country(ip netip.Addr) string { return (*defaultHooks)(h.runtime).Country(ip) }

func (h *callHooks) Body() []byte {
	if h.source == nil {
		return nil
	}
	return h.source.Body()
}

func (h *callHooks) HeaderValues(name string) []string {
	if source, ok := h.source.(adapter.HeaderSource); ok {
		return source.HeaderValues(name)
	}
	return nil
}

func (h *callHooks) Estimate(req *rules.Request) *rules.LLM {
	if estimator, ok := h.source.(adapter.TokenEstimator); ok {
		return estimator.EstimateTokens()
	}
	return (*defaultHooks)(h.runtime).Estimate(req)
}
