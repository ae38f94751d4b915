package engine

import (
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"github.com/spillway-go/spillway/internal/protocol/headers"
	"github.com/spillway-go/spillway/internal/request/bufferbudget"
	"github.com/spillway-go/spillway/internal/request/llm"
	"github.com/spillway-go/spillway/internal/request/responsecache"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/adapter"
	"github.com/spillway-go/spillway/pkg/decision"
)

// NeedsResponse reports whether the fallback cache or a token budget needs a copy of the response.
func (c *Call) NeedsResponse() bool {
	return c.optional != nil && (c.optional.fallback.cacheSlots != nil || c.optional.jobMeter != nil) || c.permit.isMetered()
}

// NewRecorder returns the receiver of the response's copy. outerHeader has the response headers that
// were set before the handler. It must be called at most once, before the handler runs.
func (c *Call) NewRecorder(outerHeader http.Header) adapter.Recorder {
	optional := c.getOptional()
	r := &recorder{buffers: c.runtime.cfg.Buffers, slots: optional.fallback.cacheSlots, encodedByOuter: outerHeader["Content-Encoding"] != nil}
	if r.slots != nil {
		r.outerHeader = outerHeader.Clone()
	}
	// A request that has its own estimate is never only the retrieval of a job.
	if optional.jobMeter != nil && !c.permit.hasEstimate() {
		r.meter = optional.jobMeter
	} else if c.permit.isMetered() {
		r.meter = c.newMeter()
	}
	optional.recorder = r
	return r
}

// newMeter returns the meter that settles the call's estimated charges, or nil if it has none.
func (c *Call) newMeter() *llm.Meter {
	ev := c.permit.evaluation
	account := ev.takeModelAccount()
	if account == nil {
		account = &modelAccount{runtime: c.runtime, reservation: ev.reserve()}
	}
	switch {
	case len(account.reservation.costs) == 0:
		return nil
	case ev.hasJobRetrieval && !c.permit.hasEstimate():
		return c.runtime.modelCalls.NewUnknownJobMeter(ev.eval.Request.Path, account)
	}
	return c.runtime.modelCalls.NewMeter(account.reservation.estimate, account)
}

// GetMeter returns nil unless NewRecorder has been called, and a budget applies to the call.
func (c *Call) GetMeter() *llm.Meter {
	if c.optional == nil || c.optional.recorder == nil {
		return nil
	}
	return c.optional.recorder.meter
}

// RequestUsage returns the body that makes the response to req report its usage, or nil if req needs no change.
func (c *Call) RequestUsage(req *rules.Request) []byte {
	if c.GetMeter() == nil || !c.runtime.MayChangeModelRequests() || !llm.CanRequestStreamUsage(req.Path, req.Header) {
		return nil
	}
	head, tail := llm.AddStreamUsageOption(req.Body, llm.UnknownStream)
	return append(slices.Clip(head), tail...)
}

// findJob prepares to settle the background model call that rawPath names, and reports whether there is one.
func (c *Call) findJob(rawPath string) bool {
	meter := c.runtime.modelCalls.NewJobMeter(rawPath)
	if meter != nil {
		c.getOptional().jobMeter = meter
	}
	return meter != nil
}

// recorder implements adapter.Recorder.
type recorder struct {
	// meter is nil without a token budget.
	meter *llm.Meter
	// encodedByOuter reports that an outer middleware compresses the body, so the recorded one is plain.
	encodedByOuter bool
	outerHeader    http.Header
	buffers        *bufferbudget.Budget

	mu        sync.Mutex
	hasHeader bool
	// slots is nil once the response is stored or cannot be.
	slots    []*responsecache.Slot
	response decision.Response
	// lease is nil unless the body has exceeded bufferbudget.FreeBytes.
	lease *bufferbudget.Lease
}

func (r *recorder) RecordHeader(status int, header http.Header) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hasHeader {
		return
	}
	r.hasHeader = true
	r.slots = slices.DeleteFunc(r.slots, func(slot *responsecache.Slot) bool { return !slot.Observe(status, header) })
	if len(r.slots) > 0 {
		r.response = decision.Response{Status: status, Header: r.copyCacheableHeader(header)}
	} else {
		r.slots = nil
	}
	if r.meter == nil {
		return
	}
	if r.encodedByOuter {
		header = nil
	}
	r.meter.Start(status, header)
}

// copyCacheableHeader omits the quota's headers, which would be stale, and those of outer
// middleware, which sets them again for each request.
func (r *recorder) copyCacheableHeader(header http.Header) http.Header {
	cacheable := make(http.Header, len(header))
	for name, values := range header {
		outerValues, isOuter := r.outerHeader[name]
		isOuter = isOuter && name != "Vary" && name != "Cache-Control" && slices.Equal(values, outerValues)
		if !isOuter && !headers.IsRateLimit(name) {
			cacheable[name] = slices.Clone(values)
		}
	}
	return cacheable
}

func (r *recorder) RecordBody(p []byte) {
	if r.meter != nil {
		r.meter.Observe(p)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.slots != nil && r.reserveBody(len(r.response.Body)+len(p)) {
		r.response.Body = append(r.response.Body, p...)
	} else {
		r.discardBody()
	}
}

// reserveBody reports whether a body of size bytes may be buffered for the cache.
func (r *recorder) reserveBody(size int) bool {
	if size <= bufferbudget.FreeBytes || size > adapter.MaxCachedBody {
		return size <= bufferbudget.FreeBytes
	}
	if r.lease == nil {
		r.lease = r.buffers.NewLease()
		runtime.AddCleanup(r, (*bufferbudget.Lease).Release, r.lease) // A caller may never close an outbound response.
	}
	return r.lease.TryGrow(int64(size))
}

func (r *recorder) discardBody() {
	r.slots, r.response.Body = nil, nil
	r.lease.Release()
}

func (r *recorder) SkipCache() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.discardBody()
}

func (r *recorder) IsCacheable() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.slots != nil
}

func (r *recorder) Close(abandoned bool) {
	if r.meter != nil {
		r.meter.End(abandoned)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	length := r.response.Header.Get("Content-Length")
	isComplete := r.hasHeader && (length == "" || length == strconv.Itoa(len(r.response.Body)))
	if isComplete {
		for _, slot := range r.slots {
			slot.Store(new(r.response))
		}
	}
	r.discardBody()
}
