package agent_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

// runOverSockets runs a test on HTTP/1.1 and HTTP/2.
func runOverSockets(t *testing.T, document string, handler http.HandlerFunc, test func(*fixture, *httptest.Server)) {
	for _, http2 := range []bool{false, true} {
		t.Run(fmt.Sprint("http2=", http2), func(t *testing.T) {
			r := newFixture(t, document, agent.Config{}, handler)
			server := httptest.NewUnstartedServer(r.handler)
			server.EnableHTTP2 = http2
			server.StartTLS()
			defer server.Close()
			test(r, server)
		})
	}
}

func fetch(t testing.TB, server *httptest.Server, path string) (*http.Response, string) {
	t.Helper()
	resp, err := server.Client().Get(server.URL + path)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp, string(body)
}

// Each rule puts another writer between the handler and the server.
var writerStacks = []string{"rate: 100", "breaker: {timeout: 1m}", "fallback: {cache: {ttl: 1m}}"}

func TestStreamsTrailersAndControllersPassThrough(t *testing.T) {
	for _, document := range writerStacks {
		seen := make(chan struct{})
		runOverSockets(t, document, func(w http.ResponseWriter, _ *http.Request) {
			control := http.NewResponseController(w)
			w.Header().Set("Trailer", "Outcome")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Late", "yes")
			_, _ = io.WriteString(w, "first\n")
			err := errors.Join(control.SetWriteDeadline(time.Now().Add(time.Minute)), control.SetReadDeadline(time.Time{}), control.EnableFullDuplex(), control.Flush())
			<-seen
			w.Header().Set("Outcome", fmt.Sprint(err))
		}, func(r *fixture, server *httptest.Server) {
			resp, err := server.Client().Get(server.URL)
			assert.Equal(r, "error", err, nil)
			defer resp.Body.Close()
			line, _ := bufio.NewReader(resp.Body).ReadString('\n')
			seen <- struct{}{}
			_, _ = io.Copy(io.Discard, resp.Body)
			assert.Equal(r, document, line+resp.Header.Get("Late")+" "+resp.Trailer.Get("Outcome"), "first\nyes <nil>")
		})
	}
}

func TestAHijackedConnectionHoldsNoSlot(t *testing.T) {
	for _, document := range writerStacks {
		r := newFixture(t, document, agent.Config{}, func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, err := w.(http.Hijacker).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			line, _ := buffered.ReadString('\n')
			_, _ = io.WriteString(conn, line)
		})
		server := httptest.NewServer(r.handler)
		defer server.Close()
		resp, err := server.Client().Get(server.URL)
		assert.Equal(t, "error", err, nil)
		assert.Equal(t, "in flight", r.getMetric("in_flight"), 0)
		_, _ = io.WriteString(resp.Body.(io.Writer), "ping\n")
		echo, _ := io.ReadAll(resp.Body)
		assert.Equal(t, "echo", string(echo), "ping\n")
		_ = resp.Body.Close()
	}
}

// readFromRecorder notes whether a file reached the server's own ReadFrom, which is what calls sendfile.
type readFromRecorder struct {
	http.ResponseWriter
	sawFile *bool
}

func (s readFromRecorder) ReadFrom(src io.Reader) (int64, error) {
	if limited, ok := src.(*io.LimitedReader); ok {
		_, *s.sawFile = limited.R.(*os.File)
	}
	return io.Copy(s.ResponseWriter, src)
}

func TestFilesStillGoBySendfile(t *testing.T) {
	expected, _ := os.ReadFile("agent.go")
	for _, document := range writerStacks {
		r := newFixture(t, document, agent.Config{}, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, "agent.go") })
		w, sawFile := httptest.NewRecorder(), false
		r.handler.ServeHTTP(readFromRecorder{w, &sawFile}, newGetRequest("/"))
		assert.Equal(t, "body", w.Body.String(), string(expected))
		assert.Equal(t, document, sawFile, !strings.Contains(document, "cache"))
	}
}

func TestATimeoutRespondsEvenIfTheHandlerBlocks(t *testing.T) {
	release, lateWrite := make(chan struct{}), make(chan error)
	runOverSockets(t, "{concurrency: 1, breaker: {timeout: 20ms}}", func(w http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		<-release
		w.Header().Set("Late", "yes")
		_, err := io.WriteString(w, "late")
		lateWrite <- err
	}, func(r *fixture, server *httptest.Server) {
		resp, body := fetch(r, server, "/")
		assert.Equal(r, "status", resp.StatusCode, http.StatusGatewayTimeout)
		assert.Equal(r, "the body says why", strings.Contains(body, `"reason":"timeout"`), true)
		resp, _ = fetch(r, server, "/")
		assert.Equal(r, "status while the handler still runs", resp.StatusCode, http.StatusTooManyRequests)
		release <- struct{}{}
		assert.Equal(r, "late write", <-lateWrite, http.ErrHandlerTimeout)
		assert.WaitUntil(r.T, "the place is given back", func() bool { return r.getMetric("in_flight") == 0 })
		assert.Equal(r, "requests", r.getMetric("requests_total"), 2)
	})
}

func TestATimeoutsFallbackReplacesTheHandlersError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "{breaker: {timeout: 1s}, fallback: {status: 200, body: sorry}}", agent.Config{}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/started" {
				handleHello(w, r)
			}
			<-r.Context().Done()
			http.Error(w, "", http.StatusInternalServerError)
		})
		assert.Equal(t, "body", r.assertStatus(200, newGetRequest("/")).Body.String(), "sorry")
		assert.Equal(t, "a response that had started", r.assertStatus(200, newGetRequest("/started")).Body.String(), "hello\n")
		assert.Equal(t, "fallbacks", r.getMetric("requests_total", "fallback", "timeout"), 1)
		assert.Equal(t, "requests", r.getMetric("requests_total"), 2)
	})
}

func TestAPanicPropagatesAndReleasesEverything(t *testing.T) {
	for _, document := range []string{"concurrency: 1", "{concurrency: 1, breaker: {timeout: 1m}}"} {
		r := newFixture(t, document, agent.Config{}, func(http.ResponseWriter, *http.Request) { panic("boom") })
		for range 2 {
			func() {
				defer func() { assert.Equal(t, "panic", recover(), any("boom")) }()
				r.serve(newGetRequest("/"))
			}()
		}
		assert.Equal(t, "in flight", r.getMetric("in_flight"), 0)
	}
}

type slowWriter struct{ http.ResponseWriter }

func (slowWriter) Write(p []byte) (int, error) { time.Sleep(time.Second); return len(p), nil }

func TestSlowClientsAndStreamsHoldNoSlot(t *testing.T) {
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		holds   float64
	}{
		"slow work":   {func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) }, 1},
		"slow upload": {func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body) }, 0},
		"slow reader": {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1<<20)) }, 0},
		"stream":      {func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush(); time.Sleep(time.Second) }, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newFixture(t, "", agent.Config{}, c.handler)
			body, upload := io.Pipe()
			go r.handler.ServeHTTP(slowWriter{httptest.NewRecorder()}, httptest.NewRequest(http.MethodPost, "/", body))
			time.Sleep(100 * time.Millisecond)
			assert.Equal(t, name, r.getMetric("in_flight"), c.holds)
			_ = upload.Close()
			time.Sleep(time.Second)
			assert.Equal(t, name+", afterwards", r.getMetric("in_flight"), 0)
		})
	}
}

func TestAClientThatDisconnectsIsNotAFailure(t *testing.T) {
	r := newFixture(t, "breaker: {min_requests: 1}", agent.Config{}, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) })
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	r.assertStatus(500, newGetRequest("/").WithContext(cancelledCtx))
	assert.Equal(t, "breaker", r.getMetric("breaker_state"), 0)
	r.assertStatus(500, newGetRequest("/"))
	assert.Equal(t, "breaker", r.getMetric("breaker_state"), 2)
}

func TestAnErrorAtTheServicesOwnDeadlineIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "breaker: {min_requests: 1}", agent.Config{}, func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			w.WriteHeader(http.StatusGatewayTimeout)
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		r.assertStatus(504, newGetRequest("/").WithContext(ctx))
		assert.Equal(t, "breaker", r.getMetric("breaker_state"), 2)
	})
}

func TestOuterMiddlewareSeesTheRoute(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders/{id}", handleHello)
	for _, document := range writerStacks {
		req := httptest.NewRequest(http.MethodPost, "/orders/1", strings.NewReader("x"))
		newFixture(t, document, agent.Config{}, mux.ServeHTTP).assertStatus(200, req)
		assert.Equal(t, "pattern", req.Pattern, "POST /orders/{id}")
	}
}

func TestCountWhenSeesABodyThatTheHandlerRead(t *testing.T) {
	r := newFixture(t, `{rate: 1, period: 1h, count_when: 'response.status == 401 && body.grant == "password"'}`, agent.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("grant") == "password" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	for _, expected := range []int{401, 429} {
		req := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader("grant=password"))
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		r.assertStatus(expected, req)
	}
}

func TestAPanicInATimeoutResponseIsRecovered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		invalid := func(context.Context, agent.Request, agent.Decision) *agent.Response {
			return &agent.Response{Status: 14}
		}
		r := newFixture(t, "{breaker: {timeout: 1s}, fallback: {func: invalid}}", agent.Config{Fallbacks: map[string]agent.FallbackFunc{"invalid": invalid}},
			func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		r.serve(newGetRequest("/"))
		synctest.Wait()
		assert.Equal(t, "logged", r.log.Has("the response to a timeout was not sent"), true)
		assert.Equal(t, "in flight", r.getMetric("in_flight"), 0)
	})
}
