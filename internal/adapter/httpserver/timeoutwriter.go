package httpserver

import (
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/spillway-go/spillway/pkg/adapter"
)

// timeoutWriter is the ResponseWriter under breaker.timeout. The handler owns the response if it
// starts one before the timeout. Otherwise the timeout owns it, and the handler's writes fail.
type timeoutWriter struct {
	outer http.ResponseWriter
	ctx   context.Context
	// header is a copy for the handler, which may be modifying it when the timeout expires.
	header http.Header

	mu               sync.Mutex
	handlerResponded bool
	timedOut         bool
}

// claimForTimeout gives the response to the timeout, unless the handler owns it.
func (w *timeoutWriter) claimForTimeout() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timedOut = !w.handlerResponded
	return w.timedOut
}

// runUnlessTimedOut runs operation under the lock, unless the response belongs to the timeout.
func (w *timeoutWriter) runUnlessTimedOut(operation func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timedOut || !w.handlerResponded && errors.Is(context.Cause(w.ctx), adapter.ErrTimeout) {
		return http.ErrHandlerTimeout
	}
	return operation()
}

// claimForHandler gives the response to the handler, unless the timeout has expired.
func (w *timeoutWriter) claimForHandler() error {
	return w.runUnlessTimedOut(func() error {
		if !w.handlerResponded {
			w.handlerResponded = true
			w.copyHeaderToOuter(w.header)
		}
		return nil
	})
}

func (w *timeoutWriter) copyHeaderToOuter(header http.Header) {
	clear(w.outer.Header())
	maps.Copy(w.outer.Header(), header)
}

// finish copies the handler's final headers and its trailers, if it owns the response.
func (w *timeoutWriter) finish() {
	if w.claimForHandler() == nil {
		w.copyHeaderToOuter(w.header)
	}
}

func (w *timeoutWriter) Header() http.Header { return w.header }

func (w *timeoutWriter) WriteHeader(status int) {
	if isFinalStatus(status) {
		if w.claimForHandler() == nil {
			w.outer.WriteHeader(status)
		}
		return
	}
	// After a 1xx response the timeout may still respond, and must not send the handler's headers.
	_ = w.runUnlessTimedOut(func() error {
		outerHeader := w.outer.Header().Clone()
		w.copyHeaderToOuter(w.header)
		w.outer.WriteHeader(status)
		w.copyHeaderToOuter(outerHeader)
		return nil
	})
}

func (w *timeoutWriter) Write(p []byte) (int, error) {
	if err := w.claimForHandler(); err != nil {
		return 0, err
	}
	return w.outer.Write(p)
}

func (w *timeoutWriter) ReadFrom(src io.Reader) (int64, error) {
	if !isFile(src) {
		// src may block before its first byte, and the timeout must then be able to respond.
		return io.Copy(struct{ io.Writer }{w}, src)
	}
	if err := w.claimForHandler(); err != nil {
		return 0, err
	}
	return io.Copy(w.outer, src)
}

func (w *timeoutWriter) FlushError() error {
	if err := w.claimForHandler(); err != nil {
		return err
	}
	return http.NewResponseController(w.outer).Flush()
}

func (w *timeoutWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := w.claimForHandler(); err != nil {
		return nil, nil, err
	}
	return http.NewResponseController(w.outer).Hijack()
}

func (w *timeoutWriter) SetReadDeadline(t time.Time) error {
	return w.runUnlessTimedOut(func() error { return http.NewResponseController(w.outer).SetReadDeadline(t) })
}

func (w *timeoutWriter) SetWriteDeadline(t time.Time) error {
	return w.runUnlessTimedOut(func() error { return http.NewResponseController(w.outer).SetWriteDeadline(t) })
}

func (w *timeoutWriter) EnableFullDuplex() error {
	return w.runUnlessTimedOut(http.NewResponseController(w.outer).EnableFullDuplex)
}

func (w *timeoutWriter) CloseNotify() (closed <-chan bool) {
	_ = w.runUnlessTimedOut(func() error { closed = closeNotify(w.outer); return nil })
	return closed
}
