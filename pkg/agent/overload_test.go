package agent_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
	"github.com/spillway-go/spillway/pkg/agent"
)

// pool is a dependency with 16 connections.
type pool struct {
	slots chan struct{}
	query atomic.Int64
}

func newPool(query time.Duration) *pool {
	p := &pool{slots: make(chan struct{}, 16)}
	p.query.Store(int64(query))
	return p
}

func (p *pool) serve(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/healthz" {
		return
	}
	select {
	case p.slots <- struct{}{}:
		time.Sleep(time.Duration(p.query.Load()))
		<-p.slots
		handleHello(w, r)
	case <-r.Context().Done():
	}
}

// responseCounts counts responses by path and by status or fallback.
type responseCounts struct {
	mu sync.Mutex
	n  map[string]int
}

// sendLoad sends perSecond requests a second to the paths in round-robin order, regardless of the
// responses.
func (r *fixture) sendLoad(perSecond int, lasting time.Duration, paths ...string) map[string]int {
	got := responseCounts{n: map[string]int{}}
	var calls sync.WaitGroup
	for i := range int(lasting.Seconds() * float64(perSecond)) {
		path := paths[i%len(paths)]
		calls.Go(func() {
			w := r.serve(newGetRequest(path, "peer", fmt.Sprintf("192.0.2.%d:1", i%97)))
			answer := fmt.Sprint(path, " ", w.Code)
			if source := w.Header().Get("X-Spillway-Fallback"); source != "" {
				answer = fmt.Sprint(path, " ", source, " ", w.Header().Get("X-Spillway-Reason"))
			}
			got.mu.Lock()
			defer got.mu.Unlock()
			got.n[answer]++
		})
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	calls.Wait()
	return got.n
}

func atLeast(t testing.TB, got map[string]int, answer string, expected int) {
	t.Helper()
	if got[answer] < expected {
		t.Fatalf("expected at least %d of %q, got %v", expected, answer, got)
	}
}

func TestWithNoRuleOverloadIsShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "", agent.Config{}, newPool(20*time.Millisecond).serve)
		atLeast(t, r.sendLoad(400, 2*time.Second, "/"), "/ 200", 800)
		start := time.Now()
		got := r.sendLoad(2400, 3*time.Second, "/")
		atLeast(t, got, "/ 200", 2280)
		if backlog := time.Since(start) - 3*time.Second; backlog > 100*time.Millisecond {
			t.Fatalf("a backlog of %v built up: %v", backlog, got)
		}
	})
}

func TestHealthChecksPassAnExhaustedRuleAndOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "rate: 1500\nburst: 10", agent.Config{}, newPool(20*time.Millisecond).serve)
		r.sendLoad(400, time.Second, "/")
		got := r.sendLoad(3000, 3*time.Second, "/", "/", "/", "/", "/healthz")
		atLeast(t, got, "/ 429", 1)
		atLeast(t, got, "/ 503", 1)
		atLeast(t, got, "/healthz 200", 1800)
	})
}

func TestCriticalRequestsAreShedLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "{match: {path: /pay}, priority: critical}", agent.Config{}, newPool(20*time.Millisecond).serve)
		paths := []string{"/", "/", "/", "/", "/pay"}
		r.sendLoad(400, 2*time.Second, paths...)
		got := r.sendLoad(2400, 3*time.Second, paths...)
		atLeast(t, got, "/pay 200", 1439)
		atLeast(t, got, "/ 503", 4000)
	})
}

func TestAnAdaptiveRuleScalesItsRateAndItsOverrides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(10 * time.Millisecond)
		r := newFixture(t, `
key: "{ip}"
rate: 100
adaptive: {latency: 50ms, floor: 0.2}
overrides: [{key: 198.51.100.1, rate: 1000}]`, agent.Config{}, p.serve)
		limits := func() string {
			plain, _ := r.Remaining("rule", "198.51.100.2")
			raised, _ := r.Remaining("rule", "198.51.100.1")
			return fmt.Sprint(plain.Limit, raised.Limit)
		}
		r.sendLoad(200, 2*time.Second, "/")
		assert.Equal(t, "while healthy", limits(), "100 1000")
		r.sendLoad(4000, 10*time.Second, "/")
		assert.Equal(t, "in overload", limits(), "20 200")
		r.sendLoad(200, 10*time.Second, "/")
		assert.Equal(t, "after the overload", limits(), "100 1000")
		p.query.Store(int64(100 * time.Millisecond))
		r.sendLoad(100, 10*time.Second, "/")
		assert.Equal(t, "while the idle service misses the target", limits(), "100 1000")
	})
}

func TestADependencySlowsAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(20 * time.Millisecond)
		r := newFixture(t, `
- {name: catalog, adaptive: {latency: 100ms}, breaker: {open_for: 2s}, fallback: {cache: {ttl: 10m, shared: true}}}
- {name: pay, match: {path: /pay}, priority: critical}`, agent.Config{}, p.serve)
		atLeast(t, r.sendLoad(400, 2*time.Second, "/"), "/ 200", 800)

		p.query.Store(int64(300 * time.Millisecond))
		got := r.sendLoad(400, 15*time.Second, "/")
		atLeast(t, got, "/ cache overload", 1)
		atLeast(t, got, "/ cache breaker", 1000)
		assert.Equal(t, "errors that reached clients", got["/ 503"], 0)
		for r.getMetric("breaker_state") != 2 {
			r.sendLoad(400, 100*time.Millisecond, "/")
		}
		atLeast(t, r.sendLoad(1, time.Second, "/pay"), "/pay 200", 1)

		p.query.Store(int64(20 * time.Millisecond))
		for r.getMetric("breaker_state") != 0 {
			r.sendLoad(400, 10*time.Millisecond, "/")
		}
		if limit := r.getMetric("concurrency_limit", "catalog"); limit == 0 || limit > 8 {
			t.Fatalf("the limit starts again at %v, expected a low one", limit)
		}
		// The load returns at three times the capacity.
		r.sendLoad(2400, time.Second, "/")
		got = r.sendLoad(2400, 3*time.Second, "/")
		atLeast(t, got, "/ 200", 2200)
		assert.Equal(t, "a second collapse", got["/ cache breaker"], 0)
		r.sendLoad(400, time.Second, "/")
		atLeast(t, r.sendLoad(400, time.Second, "/"), "/ 200", 400)
	})
}

func TestTheModeSwitchDuringOverload(t *testing.T) {
	etcd := etcdtest.New(t)
	etcd.Put("/limiter_rules/shop/quota", "{match: {path: /spent}, rate: 0}")
	etcd.Put("/limiter_rules/shop/capacity", "adaptive: {max: 2}")
	r := newFixture(t, "", agent.Config{Etcd: etcd.Endpoints()}, handleHello)
	for range 2 {
		stuck := r.Admit(t.Context(), agent.Request{Method: "GET", Path: "/"})
		defer stuck.Done(nil)
	}
	for _, step := range []struct {
		mode, statuses string
		wouldHave      float64
	}{{"enforce", "429 503", 0}, {"off", "200 200", 0}, {"shadow", "200 200", 1}, {"enforce", "429 503", 1}} {
		etcd.Put("/limiter_settings/shop", "mode: "+step.mode)
		assert.WaitUntil(t, "the mode is "+step.mode, func() bool { return r.getMetric("mode", step.mode) == 1 })
		assert.Equal(t, step.mode, fmt.Sprint(r.serve(newGetRequest("/spent")).Code, r.serve(newGetRequest("/")).Code), step.statuses)
		assert.Equal(t, "would have refused", r.getMetric("shadow_requests_total", "refused"), step.wouldHave)
		assert.Equal(t, "would have shed", r.getMetric("shadow_requests_total", "shed"), step.wouldHave)
	}
}

func TestOneRoutesControllerOpensNoWiderBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, `
- {name: all, breaker: {}}
- {name: report, match: {path: /report}, adaptive: {latency: 100ms}}`, agent.Config{}, func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/report" {
				time.Sleep(300 * time.Millisecond)
			}
		})
		atLeast(t, r.sendLoad(200, 30*time.Second, "/", "/report"), "/ 200", 3000)
	})
}
