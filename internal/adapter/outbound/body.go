package outbound

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/spillway-go/spillway/pkg/adapter"
)

// The rest of an unread body is read, for the cache or to reuse the connection, only within these limits.
const (
	maxDrainBytes = 16 << 10
	drainTimeout  = 10 * time.Millisecond
)

// responseBody passes a response to the attempt's Recorder as the caller reads it.
type responseBody struct {
	io.ReadCloser
	release func()

	mu sync.Mutex // Close may be called during a Read.
	// recorder is nil if the attempt has none.
	recorder adapter.Recorder
	ended    bool
}

// observeResponse wraps the body of response if the attempt needs to see it or its end.
func observeResponse(response *http.Response, attempt adapter.Attempt) {
	recorder := attempt.Recorder
	if recorder == nil && attempt.Release == nil {
		return
	}
	if response.Body == nil {
		response.Body = http.NoBody
	}
	if recorder != nil {
		recorder.RecordHeader(response.StatusCode, response.Header)
		if len(response.Trailer) > 0 {
			recorder.SkipCache()
		}
		if response.Body == http.NoBody || response.StatusCode == http.StatusSwitchingProtocols {
			recorder.Close(false)
			recorder = nil
		}
	}
	body := &responseBody{ReadCloser: response.Body, release: attempt.Release, recorder: recorder}
	if upgraded, ok := response.Body.(io.Writer); ok {
		response.Body = struct {
			*responseBody
			io.Writer
		}{body, upgraded}
		return
	}
	response.Body = body
}

func (b *responseBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n, err := b.ReadCloser.Read(p)
	if b.recorder == nil || b.ended {
		return n, err
	}
	b.recorder.RecordBody(p[:n])
	if err != nil {
		b.ended = true
		if !errors.Is(err, io.EOF) {
			b.recorder.SkipCache()
		}
		b.recorder.Close(false)
	}
	return n, err
}

func (b *responseBody) Close() error {
	if b.release != nil {
		defer b.release()
	}
	if b.recorder == nil {
		return b.ReadCloser.Close()
	}
	if b.mu.TryLock() {
		// A JSON decoder stops at the last brace, before it has seen the end of the body.
		shouldDrain := !b.ended && b.recorder.IsCacheable()
		b.mu.Unlock()
		if shouldDrain {
			drain(b, b.ReadCloser)
		}
	}
	b.recorder.SkipCache() // This has no effect if Read has already stored the response.
	b.recorder.Close(false)
	return b.ReadCloser.Close()
}

// drain reads the rest of a short body. It closes closer if that takes longer than drainTimeout.
func drain(body io.Reader, closer io.Closer) {
	timer := time.AfterFunc(drainTimeout, func() { _ = closer.Close() })
	defer timer.Stop()
	_, _ = io.CopyN(io.Discard, body, maxDrainBytes)
}
