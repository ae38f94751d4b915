//go:build external

package agent_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

// longRedisDeadline is the Redis deadline of the tests that do not test that deadline.
const longRedisDeadline = 30 * time.Second

// onRedis returns an agent that has reached Redis.
func onRedis(t *testing.T, document, url string, deadline time.Duration) *fixture {
	t.Helper()
	r := newFixture(t, document, agent.Config{Redis: url, RedisDeadline: deadline}, handleHello)
	r.waitForRedis(1)
	return r
}

// startFleet returns agents that have each counted all the others as live.
func startFleet(t *testing.T, n int, document, url string, deadline time.Duration) (agents []*fixture) {
	t.Helper()
	for range n {
		agents = append(agents, onRedis(t, document, url, deadline))
	}
	for _, r := range agents {
		assert.WaitUntil(t, "the agents to count each other", func() bool { return r.getMetric("live_agents") == float64(n) })
	}
	return agents
}

func (r *fixture) waitForRedis(up float64) {
	r.Helper()
	assert.WaitUntil(r.T, fmt.Sprint("redis_up to be ", up), func() bool { return r.getMetric("redis_up") == up })
}

func newUserRequest(user string) agent.Request {
	return agent.Request{Path: "/", Attrs: map[string]string{"user": user}}
}

func (r *fixture) call(req agent.Request) agent.Decision {
	permit := r.Admit(r.Context(), req)
	permit.DoneStatus(http.StatusOK)
	return permit.Decision
}

// assertAdmissions makes a call for each sign: + for one that must be admitted, - for one that must not.
func (r *fixture) assertAdmissions(req agent.Request, expected string) (last agent.Decision) {
	r.Helper()
	var got strings.Builder
	for range expected {
		last = r.call(req)
		got.WriteString(map[bool]string{true: "+", false: "-"}[last.Admitted()])
	}
	if got.String() != expected {
		r.Fatalf("got %s, expected %s; the last was %+v", &got, expected, last)
	}
	return last
}

func (r *fixture) remaining(rule, key string) float64 {
	d, _ := r.Remaining(rule, key)
	return d.Remaining
}

// callConcurrently makes n calls at the same time, through the agents in round-robin order, and returns how many were admitted.
func callConcurrently(n int, req agent.Request, agents ...*fixture) int {
	var admitted atomic.Int64
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			if agents[i%len(agents)].call(req).Admitted() {
				admitted.Add(1)
			}
		})
	}
	calls.Wait()
	return int(admitted.Load())
}

// decadeWindow is a fixed window that outlasts every test.
const decadeWindow = "scope: global, algorithm: fixed_window, period: 3650d"
