package httpserver

import (
	"context"
	"net/http"

	"github.com/spillway-go/spillway/pkg/adapter"
)

// timedExchange implements adapter.Handler for a request under breaker.timeout.
type timedExchange struct {
	*exchange
	options       adapter.HTTPOptions
	timeoutWriter timeoutWriter
	// inner is the handler's request. It has its own headers, because a fallback may be reading the original's.
	inner *http.Request
}

func (x *exchange) runWithTimeout(options *adapter.HTTPOptions) {
	r := x.request
	t := &timedExchange{exchange: x, options: *options, inner: r.Clone(r.Context())}
	t.inner.Trailer = r.Trailer
	x.wrapBody(t.inner)
	t.timeoutWriter.outer, t.timeoutWriter.header = x.writer.ResponseWriter, x.writer.Header().Clone()
	x.writer.ResponseWriter = &t.timeoutWriter
	if timedOut := x.call.Run(t); !timedOut {
		r.Pattern = t.inner.Pattern
	}
}

func (t *timedExchange) Serve(ctx context.Context) adapter.Result {
	t.timeoutWriter.ctx, t.inner = ctx, t.inner.WithContext(ctx)
	defer func() {
		if form := t.inner.MultipartForm; form != nil {
			_ = form.RemoveAll() // The server does this only for the original request.
		}
		t.timeoutWriter.finish()
	}()
	return t.serveNext(t.inner)
}

func (t *timedExchange) HandleTimeout() bool {
	if !t.timeoutWriter.claimForTimeout() {
		return false
	}
	w := t.timeoutWriter.outer
	if t.request.ProtoMajor == 1 && (t.options.Inline || t.request.ContentLength != 0) {
		w.Header().Set("Connection", "close") // The handler may still be using the connection.
	}
	t.writeRejection(w, t.options.Rejections)
	_ = http.NewResponseController(w).Flush()
	return true
}
