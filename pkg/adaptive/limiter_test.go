package adaptive

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func mustNew(t testing.TB, config Config) *Limiter {
	t.Helper()
	l, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestInvalidConfigNamesItsCause(t *testing.T) {
	for expected, config := range map[string]Config{
		`unknown strategy "vegas"`: {Strategy: "vegas"},
		"Min is -1":                {Min: -1},
		"below Min (5)":            {Min: 5, Max: 2},
		"Floor is 20":              {Floor: 20},
		"CPU target is 80":         {Targets: Signals{CPU: 80}, Process: new(Process)},
		"ErrorRate target is NaN":  {Targets: Signals{ErrorRate: math.NaN()}},
		"P99 target is -1s":        {Targets: Signals{P99: -time.Second}},
		"needs Config.Process":     {Targets: Signals{Load: 2}},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual %v, expected an error with %q", err, expected)
		}
	}
}

func TestReconfigureKeepsWhatWasLearned(t *testing.T) {
	s := newSimulator(1, Config{})
	s.offer(0, 5*time.Second, 1600, Request{}, (&pool{slots: 16, latency: nearlyConstant(20 * ms)}).serve)
	s.run(3 * time.Second)
	before := s.Status(s.now)
	if err := s.Reconfigure(Config{Strategy: "nope"}); err == nil {
		t.Fatal("a bad config was accepted")
	}
	if err := s.Reconfigure(Config{Strategy: BBR, Max: 100}); err != nil {
		t.Fatal(err)
	}
	after := s.Status(s.now)
	if before.State != "limiting" || after.State != before.State || after.Limit != before.Limit || after.Baseline != before.Baseline || after.Strategy != BBR {
		t.Errorf("before: %+v\nafter: %+v", before, after)
	}
	if expected := "keep latency near 20ms"; !strings.Contains(after.Why, expected) {
		t.Errorf("why is %q, expected it to say %q", after.Why, expected)
	}
}

func TestMaxHoldsUnderConcurrentUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := mustNew(t, Config{Max: 3})
		var inFlight, served atomic.Int32
		var all sync.WaitGroup
		for i := range 20 {
			all.Go(func() {
				for range 20 {
					done, err := l.Acquire(t.Context(), Request{Tenant: uint64(i), Path: fmt.Sprint("/", 'a'+i%2)})
					if err != nil {
						continue
					}
					if n := inFlight.Add(1); n > 3 {
						t.Errorf("%d in flight", n)
					}
					time.Sleep(ms)
					inFlight.Add(-1)
					served.Add(1)
					all.Go(func() { done(Ignored) })
					done(Success)
				}
			})
		}
		all.Wait()
		if status := l.Status(l.Now()); served.Load() != 400 || status.InFlight != 0 || status.Queued != 0 {
			t.Errorf("served %d of 400; %+v", served.Load(), status)
		}
	})
}

func TestQueueExitReasons(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := mustNew(t, Config{Max: 1})
		holder, _ := l.Admit(l.Now(), &Request{})

		var shed *ShedError
		if _, err := l.Acquire(t.Context(), Request{}); !errors.As(err, &shed) || shed.Reason != Concurrency || shed.RetryAfter <= 0 {
			t.Errorf("behind a request that never ends: %v", err)
		}
		if _, err := l.Acquire(t.Context(), Request{Deadline: l.Now() + 5*ms, Priority: High}); !errors.As(err, &shed) || shed.Reason != Deadline {
			t.Errorf("with a near deadline: %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(ms, cancel)
		if _, err := l.Acquire(ctx, Request{Priority: High}); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelled: %v", err)
		}
		time.AfterFunc(ms, func() { holder.Detach(l.Now()) })
		if _, err := l.Acquire(t.Context(), Request{Priority: High}); err != nil {
			t.Errorf("after the holder detached: %v", err)
		}
		holder.Done(l.Now(), Success)
		if status := l.Status(l.Now()); status.InFlight != 1 || status.Queued != 0 || status.Signal != "max" {
			t.Errorf("%+v", status)
		}
	})
}

func TestQueueIsBoundedAndKeepsTheBest(t *testing.T) {
	l := mustNew(t, Config{Max: 1})
	for range maxQueueLength + 1 {
		l.Admit(0, &Request{})
	}
	_, low := l.Admit(0, &Request{Priority: Low})
	_, critical := l.Admit(0, &Request{Priority: Critical})
	if queued := l.Status(0).Queued; !low.Shed() || !critical.Queued || queued != maxQueueLength {
		t.Errorf("low: %+v, critical: %+v, queued: %d", low, critical, queued)
	}
}

func TestDetachedStreamsAreNotSamples(t *testing.T) {
	s := newSimulator(1, Config{})
	stream := func(s *simulator, c *call, done func(Outcome)) {
		s.after(ms, func() { c.permit.Detach(s.now) })
		s.after(900*ms, func() { done(Success) })
	}
	s.offer(0, 4*time.Second, 500, Request{}, mixture(0.3, stream, unbounded(nearlyConstant(10*ms))))
	s.run(4 * time.Second)
	if status := s.Status(s.now); status.Baseline > 11*ms || status.Signals.P99 > 12*ms || status.InFlight > 20 || status.Signal != "" {
		t.Errorf("%+v", status)
	}
}

func TestBurstAfterSilenceIsNotABacklog(t *testing.T) {
	s := newSimulator(1, Config{})
	for at := time.Duration(0); at < time.Minute; at += 10 * time.Second {
		s.offer(at, at+500*ms, 1000, Request{}, unbounded(nearlyConstant(100*ms)))
	}
	s.runEvents(time.Minute) // with no Status calls to keep the controller ticking
	if result := s.score(0, time.Minute, 105*ms, nil); result.good != result.sent {
		t.Errorf("%v of %v requests were held up", result.sent-result.good, result.sent)
	}
}

func TestCalmPathDoesNotAllocate(t *testing.T) {
	l, now := mustNew(t, Config{Max: 100}), time.Duration(0)
	if n := testing.AllocsPerRun(5000, func() {
		permit, _ := l.Admit(now, &Request{Method: "GET", Path: "/orders/17"})
		now += ms
		permit.Done(now, Success)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestPercentileIsClose(t *testing.T) {
	for _, possible := range []time.Duration{100 * time.Microsecond, 7 * ms, 3 * time.Second} {
		var h histogram
		for i := range time.Duration(1000) {
			h.add(0, possible*i/1000)
		}
		above := h.collect(0, possible/2)
		if ratio := float64(h.p99()) / float64(possible); ratio < 0.95 || ratio > 1.1 || math.Abs(above-500) > 15 {
			t.Errorf("up to %v: p99 is %v, with %v above half", possible, h.p99(), above)
		}
	}
}

func BenchmarkAdmitAndDone(b *testing.B) {
	l, now := mustNew(b, Config{}), time.Duration(0)
	for b.Loop() {
		permit, _ := l.Admit(now, &Request{Method: "GET", Path: "/orders/1234"})
		now += 100
		permit.Done(now, Success)
	}
}
