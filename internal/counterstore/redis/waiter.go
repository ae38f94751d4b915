package redis

import (
	"sync/atomic"
	"time"
)

// A waiter is woken when the last of a set of groups has finished.
type waiter struct {
	pending atomic.Int32
	wakeup  chan struct{}
	timer   *time.Timer
	// timerFired records that the timer has fired, so a late wakeup is possible and
	// the waiter must not be reused.
	timerFired bool
}

// newWaiter returns a waiter whose pending count is 1.
func (c *Client) newWaiter() *waiter {
	w, _ := c.waiters.Get().(*waiter)
	if w == nil {
		w = &waiter{wakeup: make(chan struct{}, 1)}
	}
	w.pending.Store(1)
	return w
}

func (w *waiter) done() {
	if w.pending.Add(-1) == 0 {
		w.wake()
	}
}

func (w *waiter) wake() {
	select {
	case w.wakeup <- struct{}{}:
	default:
	}
}

// wait reports whether pending reached 0 within timeout. After it returns true, it
// must not be called again.
func (w *waiter) wait(timeout time.Duration) bool {
	if w.timer == nil {
		w.timer = time.AfterFunc(timeout, w.wake)
	} else {
		w.timer.Reset(timeout)
	}
	<-w.wakeup
	w.timerFired = !w.timer.Stop() || w.timerFired
	return w.pending.Load() == 0
}

// releaseWaiter returns w to the pool. Call it after the last group has finished,
// or after wait.
func (c *Client) releaseWaiter(w *waiter) {
	if !w.timerFired {
		c.waiters.Put(w)
	}
}
