package adaptive

import (
	"cmp"
	"sync/atomic"
	"time"
)

// gate moves the queue for the CPU out of the scheduler, and into a queue that
// can be ordered and shed.
//
// It measures the scheduling delay with a marker, which takes the path of a
// request: through the network poller, then the run queue. Once a marker is
// late, the gate works in cycles: admit a batch, send a marker after it, and hold
// all else until the marker returns. It returns as soon as a core is free, so
// the gate never leaves one idle.
type gate struct {
	// delayed reports that every request must pass through admit.
	delayed atomic.Bool
	// recentDelay is a decaying maximum of the markers' delays.
	recentDelay atomic.Int64
	// coreCount is the least batch.
	coreCount atomic.Int64
	// sendMarker starts a marker. Its arrival is reported to completeMarker.
	sendMarker func()

	// queues.mu guards the rest.
	queues          queueGroup
	queue           queue
	now             time.Duration
	engaged, closed bool

	markerPending bool
	markerSentAt  time.Duration
	// delay is what the last marker took.
	delay    time.Duration
	lastLate time.Duration
	cycleState
}

// cycleState is what a gate knows while it is engaged.
type cycleState struct {
	batch float64
	// remaining is the unused part of this cycle's batch.
	remaining int

	// background is what a marker takes in an empty cycle, behind no requests.
	background time.Duration
	// empty marks such a cycle, and repeated one that checks a slow one before it.
	empty, repeated  bool
	cyclesUntilEmpty int

	// started requests took seconds, in the recent full cycles.
	started, seconds float64
}

func (g *gate) init(sendMarker func(), coreCount int) {
	g.sendMarker = sendMarker
	g.coreCount.Store(int64(coreCount))
	g.queues.advance, g.queues.reason = g.advance, CPU
	g.queue.group = &g.queues
}

func (g *gate) admit(now time.Duration, req *Request) (Permit, Verdict) {
	g.queues.mu.Lock()
	defer g.queues.mu.Unlock()
	if g.closed {
		return Permit{}, Verdict{}
	}
	g.now = max(g.now, now)
	now = g.now
	delay := g.currentDelay()
	g.delayed.Store(delay > engageDelay || g.engaged)
	g.recentDelay.Store(max(int64(delay), g.recentDelay.Load())) // The pending marker counts too.
	g.ensureMarker()
	if req.Shadow {
		// Nothing is held back, so the verdict is estimated from the delay alone.
		if delay > shadowDelayStep*time.Duration(req.Priority.index()+1) {
			return Permit{}, Verdict{Reason: CPU, RetryAfter: minRetryAfter}
		}
		return Permit{}, Verdict{}
	}
	if !g.engaged {
		if delay <= engageDelay {
			return Permit{}, Verdict{}
		}
		g.engaged = true
		g.lastLate, g.cycleState = now, cycleState{}
		g.updateQueuePolicy()
	}

	if g.addToBatch(req) {
		return Permit{}, Verdict{}
	}
	g.queues.recordArrival(now, req)
	return g.queue.enqueue(now, req, 0)
}

// tryAdmit admits req if the current cycle's marker is pending and its batch has
// room. That decision does not depend on the time, so it saves a clock read.
func (g *gate) tryAdmit(req *Request) bool {
	g.queues.mu.Lock()
	defer g.queues.mu.Unlock()
	return g.engaged && g.markerPending && !req.Shadow && g.addToBatch(req)
}

// addToBatch counts req as served, unless the batch is full.
func (g *gate) addToBatch(req *Request) bool {
	if g.remaining <= 0 {
		return false
	}
	g.remaining--
	g.queues.recordArrival(g.now, req)
	g.queue.recordServed()
	return true
}

func (g *gate) currentDelay() time.Duration {
	age := g.now - g.markerSentAt
	switch {
	case g.markerPending:
		return max(g.delay, age)
	case age > g.delay+engageDelay:
		return 0 // The last measurement is stale.
	}
	return g.delay
}

func (g *gate) ensureMarker() {
	if !g.markerPending {
		g.markerPending, g.markerSentAt = true, g.now
		g.sendMarker()
	}
}

// completeMarker ends a cycle. It is called with the lock held, and with the time that the marker took.
func (g *gate) completeMarker(delay time.Duration) {
	q := &g.queue
	g.markerPending, g.delay = false, delay
	g.now = max(g.now, g.markerSentAt+delay)
	g.recentDelay.Store(max(int64(delay), int64(delayDecay*float64(g.recentDelay.Load()))))
	if !g.engaged {
		return
	}
	if g.empty {
		g.updateBackground(delay)
	} else {
		g.updateBatch(delay)
	}
	g.batch = clamp(g.batch, float64(g.coreCount.Load()), maxQueueLength)
	g.updateQueuePolicy()
	q.expire(g.now)
	if delay > engageDelay {
		g.lastLate = g.now
	}
	if g.now-max(q.lastBusy, g.lastLate) > minBurstTimeout {
		g.engaged = false
		g.delayed.Store(false)
		return
	}

	g.empty, g.remaining = g.cyclesUntilEmpty <= 0 && q.length > 0, int(g.batch)
	if g.empty {
		g.remaining = 0
	}
	if q.length > 0 {
		g.dispatch()
		g.ensureMarker()
	}
}

// updateBackground learns from an empty cycle.
func (g *gate) updateBackground(delay time.Duration) {
	// A slow one may have been delayed by the batches before it, so it is repeated.
	g.repeated = !g.repeated && delay > batchTime
	if g.repeated {
		return
	}
	if g.background == 0 && delay > heavyBackgroundTime {
		g.batch = float64(g.queue.length) // The requests did not cause the delay.
	}
	g.background = (delay + cmp.Or(g.background, delay)) / 2
	g.cyclesUntilEmpty = emptyCycleInterval
}

// updateBatch sizes the next batch from a cycle that admitted requests.
func (g *gate) updateBatch(delay time.Duration) {
	g.cyclesUntilEmpty--
	if g.remaining > 0 && delay <= g.cycleTime() {
		return // There were too few requests to test the batch.
	}
	if delay < engageDelay {
		g.started = cycleDecay*g.started + float64(int(g.batch)-g.remaining)
		g.seconds = cycleDecay*g.seconds + delay.Seconds()
	} else if int64(g.batch) <= g.coreCount.Load() && delay > 2*g.cycleTime() {
		g.cyclesUntilEmpty = 0 // The least batch is slow: measure the other work.
	}
	// Shedding cannot shorten the part of the delay that other work causes, so
	// requests get at least as much time as that work.
	maxGain := maxBatchGain
	if g.background > heavyBackgroundTime {
		maxGain = slowCycleBatchGain
	}
	g.batch *= clamp(float64(g.cycleTime()-g.background)/float64(max(delay-g.background, 1)), minBatchGain, maxGain)
}

func (g *gate) cycleTime() time.Duration { return batchTime + 2*g.background }

func (g *gate) updateQueuePolicy() {
	g.queue.queuePolicy = queuePolicy{
		burstTimeout:    max(minBurstTimeout, burstCycles*g.cycleTime()),
		overloadTimeout: timerInterval + 2*g.cycleTime(),
		early:           true,
	}
	g.queues.capacity = maxQueueLength
	if g.seconds > minGateThroughputTime.Seconds() && g.background < batchTime {
		g.queues.capacity = int(clamp(g.started/g.seconds*maxGateQueueTime.Seconds(), minGateQueueLength, maxQueueLength))
	}
}

// dispatch starts waiting requests while the batch lasts.
func (g *gate) dispatch() {
	for ; g.remaining > 0; g.remaining-- {
		w := g.queue.next(g.now)
		if w == nil {
			return
		}
		g.queue.start(w, ticket{})
	}
}

func (g *gate) advance(now time.Duration) {
	g.now = max(g.now, now)
	g.queue.expire(g.now)
}

// close admits every waiting request, and holds none from now on.
func (g *gate) close() {
	g.queues.mu.Lock()
	defer g.queues.mu.Unlock()
	g.closed, g.remaining = true, maxQueueLength
	g.engaged = false
	g.dispatch()
}
