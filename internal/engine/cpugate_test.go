package engine

import (
	"context"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/adaptive"
	"github.com/spillway-go/spillway/pkg/decision"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// The gate measures the real scheduler, so this test saturates one core until a request is shed.
func TestTheCPUGateShedsAndRefundsTheQuota(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	process := assert.Must(adaptive.NewProcess())
	defer process.Close()
	e := assert.Must(New(Config{Store: assert.Must(limiter.NewStore(0)), Process: process, Logger: slog.New(slog.DiscardHandler)}))
	const quota = 1_000_000_000
	e.SetRules(parseRules(t, "{name: quota, rate: 1e9, period: 87600h, algorithm: fixed_window, scope: local}"), rules.Settings{})
	rt := NewRuntime(e, RuntimeConfig{Clock: limiter.NewClock()})

	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	defer stop()
	var admittedCount atomic.Int64
	var shed atomic.Pointer[decision.Decision]
	var clients sync.WaitGroup
	for range 200 {
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				var d decision.Decision
				permit := rt.Admit(t.Context(), &rules.Request{Path: "/"}, &Options{}, &d)
				if d.Outcome == decision.Shed && d.Reason == decision.CPU {
					shed.Store(&d)
					stop()
				}
				if d.Admitted() {
					admittedCount.Add(1)
					for start := time.Now(); time.Since(start) < 5*time.Millisecond && ctx.Err() == nil; {
					}
					permit.Done(rt.Now(), Result{Status: http.StatusOK})
				}
			}
		})
	}
	clients.Wait()

	if shed.Load() == nil {
		t.Fatal("no request was shed for CPU within 30 s")
	}
	assert.Equal(t, "has a retry delay", shed.Load().Retry > 0, true)
	remaining, _ := e.PeekKey(rt.Now(), "quota", "")
	assert.Equal(t, "remaining quota", remaining.Remaining, float64(quota-admittedCount.Load()))
	stats := e.Stats(rt.Now(), false)
	assert.Equal(t, "counted", strings.Contains(formatCounts(stats.Decisions), "shed cpu="), true)
	assert.Equal(t, "in flight", stats.Controllers[0].InFlight, 0)
}
