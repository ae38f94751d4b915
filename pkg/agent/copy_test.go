package agent_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

// serveWithReadFrom serves a request to a writer that has ReadFrom, as the HTTP/1 server's does.
func (r *fixture) serveWithReadFrom(req *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.handler.ServeHTTP(readFromRecorder{w, new(bool)}, req)
	return w
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestACopyThatFailsAtOnceLeavesTheStatusOpen(t *testing.T) {
	for _, document := range []string{"breaker: {min_requests: 1}", "breaker: {min_requests: 1, timeout: 1m}", "{breaker: {min_requests: 1}, fallback: {cache: {ttl: 1m}}}"} {
		r := newFixture(t, document, agent.Config{}, func(w http.ResponseWriter, _ *http.Request) {
			if _, err := io.Copy(w, iotest.ErrReader(io.ErrUnexpectedEOF)); err != nil {
				w.WriteHeader(http.StatusBadGateway)
			}
		})
		assert.Equal(t, document, r.serveWithReadFrom(newGetRequest("/")).Code, http.StatusBadGateway)
		assert.Equal(t, document+", next", r.serveWithReadFrom(newGetRequest("/")).Code, http.StatusServiceUnavailable)
	}
}

func TestASlowSourceIsTheServicesOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "breaker: {min_requests: 1, slow: 500ms}", agent.Config{}, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, readerFunc(func([]byte) (int, error) { time.Sleep(time.Second); return 0, io.EOF }))
		})
		r.serveWithReadFrom(newGetRequest("/"))
		assert.Equal(t, "breaker", r.getMetric("breaker_state"), 2)
	})
}

func TestATimeoutRespondsForASourceThatBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "breaker: {timeout: 1s}", agent.Config{}, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(w, readerFunc(func([]byte) (int, error) { <-r.Context().Done(); return 0, r.Context().Err() }))
		})
		assert.Equal(t, "status", r.serveWithReadFrom(newGetRequest("/")).Code, http.StatusGatewayTimeout)
	})
}

func TestASlowUploadThatARuleReadsIsNotASlowCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, `{key: "{body.user}", rate: 10, breaker: {min_requests: 1, slow: 500ms}}`, agent.Config{}, handleHello)
		r.assertStatus(200, httptest.NewRequest(http.MethodPost, "/", readerFunc(func([]byte) (int, error) { time.Sleep(time.Second); return 0, io.EOF })))
		assert.Equal(t, "breaker", r.getMetric("breaker_state"), 0)
	})
}
