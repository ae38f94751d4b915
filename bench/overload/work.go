package main

import (
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// clock reports the time since the start of the measurement. Both processes share its zero.
type clock struct{ zero time.Time }

func (c clock) now() time.Duration { return time.Since(c.zero) }

// consumeCPU uses d of CPU time as the kernel counts it, since that is how capacity is scored.
func consumeCPU(d time.Duration) {
	const step = 100 * time.Microsecond
	for began, before := time.Now(), getThreadCPUTime(); d > 0; {
		for spin := min(d, step); time.Since(began) < spin; {
		}
		now, after := time.Now(), getThreadCPUTime()
		// After a long step, the thread may have run other goroutines, or be another one.
		if used := after - before; 0 < used && used < 5*step && now.Sub(began) < 5*step {
			d -= used
		}
		began, before = now, after
	}
}

func getThreadCPUTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) // It fails only for an unknown clock.
	return time.Duration(t.Nano())
}

// sampleLogNormal draws from a log-normal distribution with the given mean and σ = 0.3.
func sampleLogNormal(mean time.Duration) time.Duration {
	const sigma = 0.3
	return time.Duration(float64(mean) * math.Exp(sigma*rand.NormFloat64()-sigma*sigma/2))
}

func newLogNormalSampler(mean time.Duration) func() time.Duration {
	return func() time.Duration { return sampleLogNormal(mean) }
}

// newCallerHandler calls url callCount times in sequence, and responds with the
// status of the first call that fails.
func newCallerHandler(url string, callCount int) http.HandlerFunc {
	// The default of 2 idle connections would exhaust the ephemeral ports.
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}
	callBackend := func(ctx context.Context) (status int) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return http.StatusInternalServerError
		}
		response, err := client.Do(request)
		if err != nil {
			return http.StatusBadGateway
		}
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body) // allows connection reuse
		return response.StatusCode
	}
	return func(w http.ResponseWriter, r *http.Request) {
		for range callCount {
			if status := callBackend(r.Context()); status != http.StatusOK {
				w.WriteHeader(status)
				return
			}
		}
	}
}

// newPoolHandler holds a slot for each request, in FIFO order, like a pool of
// database connections. A request whose client has disconnected stops waiting.
func newPoolHandler(c clock, slots schedule, sampleServiceTime func() time.Duration) http.HandlerFunc {
	const totalWeight = 1 << 30
	all := semaphore.NewWeighted(totalWeight)
	return func(w http.ResponseWriter, r *http.Request) {
		share := totalWeight / int64(slots(c.now()))
		if all.Acquire(r.Context(), share) != nil {
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		defer all.Release(share)
		time.Sleep(sampleServiceTime())
	}
}

// newThrashingHandler returns a handler whose throughput decreases as its concurrency
// exceeds maxEfficientConcurrency.
func newThrashingHandler(maxEfficientConcurrency float64, sampleServiceTime func() time.Duration) http.HandlerFunc {
	var inFlight atomic.Int64
	return func(_ http.ResponseWriter, r *http.Request) {
		over := max(float64(inFlight.Add(1))/maxEfficientConcurrency, 1)
		defer inFlight.Add(-1)
		select {
		case <-time.After(time.Duration(float64(sampleServiceTime()) * over * over)):
		case <-r.Context().Done():
		}
	}
}

func writeEventStream(w http.ResponseWriter, length time.Duration) {
	const eventInterval = 250 * ms
	w.Header().Set("Content-Type", "text/event-stream")
	for range length / eventInterval {
		_, _ = io.WriteString(w, "data: tick\n\n")
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(eventInterval)
	}
}
