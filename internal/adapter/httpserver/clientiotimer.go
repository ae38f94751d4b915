package httpserver

import (
	"io"
	"sync"
	"time"

	"github.com/spillway-go/spillway/internal/engine"
)

// maxClientIOTime is how long a request may block on its client, or keep running after its first
// flush, and still count as a latency sample.
const maxClientIOTime = 25 * time.Millisecond

// clientIOTimer detaches a request from overload control once the client determines its duration, as
// with a slow upload, a slow reader or a stream.
type clientIOTimer struct {
	call *engine.Call

	mu          sync.Mutex
	timer       *time.Timer
	activeCount int
	startTime   time.Time
	elapsed     time.Duration
	stopped     bool
}

// resume starts the timer, and pause stops it. The calls of reads and writes may overlap.
func (t *clientIOTimer) resume() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.activeCount++
	if t.activeCount > 1 || t.stopped {
		return
	}
	t.startTime = time.Now()
	if t.timer == nil {
		t.timer = time.AfterFunc(maxClientIOTime-t.elapsed, t.detach)
	} else {
		t.timer.Reset(maxClientIOTime - t.elapsed)
	}
}

func (t *clientIOTimer) pause() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.activeCount--
	if t.activeCount == 0 && !t.stopped {
		t.timer.Stop()
		t.elapsed += time.Since(t.startTime)
	}
}

// addElapsed adds the time that rules spent reading the body. It must be called before the handler runs.
func (t *clientIOTimer) addElapsed(d time.Duration) {
	t.elapsed += d
	if t.elapsed >= maxClientIOTime {
		t.detach()
	}
}

func (t *clientIOTimer) detach() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stopped {
		t.stopped = true
		t.call.Detach()
	}
}

// stop guarantees that the timer does not use the call again. t may be nil.
func (t *clientIOTimer) stop() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	if t.timer != nil {
		t.timer.Stop()
	}
}

// timedBody runs the timer while the request's body is read.
type timedBody struct {
	io.ReadCloser
	timer *clientIOTimer
}

func (b *timedBody) Read(p []byte) (int, error) {
	b.timer.resume()
	defer b.timer.pause()
	return b.ReadCloser.Read(p)
}

// untimedSource pauses the timer while the source of a response is read, since the service causes that
// delay.
type untimedSource struct {
	io.Reader
	timer *clientIOTimer
}

func (s *untimedSource) Read(p []byte) (int, error) {
	s.timer.pause()
	defer s.timer.resume()
	return s.Reader.Read(p)
}
