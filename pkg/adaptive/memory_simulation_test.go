package adaptive

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	// simulatedLimit is the GOMEMLIMIT of a simulatedProcess.
	simulatedLimit    = 256 * mib
	pooledBufferBytes = 4 * mib
)

// simulatedProcess is a heap with a concurrent collector, and the requests that use it. It runs in a
// bubble of testing/synctest.
type simulatedProcess struct {
	gate      *MemoryGate
	startTime time.Time
	markTime  time.Duration
	shadow    bool
	requests  sync.WaitGroup

	mu sync.Mutex
	// A request and the arrival after it run in either order, so one generator would not give repeatable runs.
	arrivalRandom, latencyRandom *rand.Rand
	// reachable is the heap in use, objects also has the garbage, and live is the last collection's result.
	reachable, objects, live, allocated float64
	collectionCount                     uint64
	isMarking                           bool
	// These are the free buffers of a sync.Pool. A collection frees the victims, and makes the others victims.
	pooledCount, victimCount int
	memoryResults
}

type memoryResults struct {
	peakReachable                    float64
	served, shed, delayed, forcedGCs int
}

// workload runs one admitted request.
type workload func(p *simulatedProcess)

func startSimulatedProcess(t *testing.T, seed uint64, baseBytes float64) *simulatedProcess {
	p := &simulatedProcess{
		startTime: time.Now(), markTime: 3 * time.Millisecond,
		arrivalRandom: rand.New(rand.NewPCG(seed, 7)), latencyRandom: rand.New(rand.NewPCG(seed, 8)),
		reachable: baseBytes, objects: baseBytes, live: baseBytes,
	}
	p.gate = startMemoryGate(p, p.getTime)
	t.Cleanup(func() {
		p.gate.Close()
		p.requests.Wait()
	})
	return p
}

func (p *simulatedProcess) getTime() time.Duration { return time.Since(p.startTime) }

func (p *simulatedProcess) refresh() {}

func (p *simulatedProcess) read() memoryReading {
	p.mu.Lock()
	defer p.mu.Unlock()
	return computeMemoryReading(runtimeMemory{
		limit: simulatedLimit, gcPercent: 100, live: p.live, objects: p.objects, allocated: p.allocated, collectionCount: p.collectionCount,
	}, 0, 0)
}

func (p *simulatedProcess) collectGarbage() {
	p.update(func() {
		p.forcedGCs++
		p.startCollection()
	})
	time.Sleep(p.markTime + 1)
}

func (p *simulatedProcess) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

// startCollection marks what is reachable at its start, and what is allocated until its end.
func (p *simulatedProcess) startCollection() {
	if p.isMarking {
		return
	}
	p.isMarking = true
	p.reachable -= float64(p.victimCount) * pooledBufferBytes
	p.pooledCount, p.victimCount = 0, p.pooledCount
	marked := p.reachable - p.allocated
	time.AfterFunc(p.markTime, func() {
		p.update(func() {
			p.live = marked + p.allocated
			p.objects, p.isMarking = p.live, false
			p.collectionCount++
		})
	})
}

func (p *simulatedProcess) allocate(heldBytes, garbageBytes float64) {
	p.update(func() {
		p.reachable += heldBytes
		p.objects += heldBytes + garbageBytes
		p.allocated += heldBytes + garbageBytes
		p.peakReachable = max(p.peakReachable, p.reachable)
		if p.objects >= min(2*p.live, 0.97*simulatedLimit) {
			p.startCollection()
		}
	})
}

func (p *simulatedProcess) free(bytes float64) { p.update(func() { p.reachable -= bytes }) }

func (p *simulatedProcess) getPooledBuffer() {
	newBytes := 0.0
	p.update(func() {
		switch {
		case p.pooledCount > 0:
			p.pooledCount--
		case p.victimCount > 0:
			p.victimCount--
		default:
			newBytes = pooledBufferBytes
		}
	})
	p.allocate(newBytes, 0)
}

// sleepAbout sleeps for 70 % to 130 % of d.
func (p *simulatedProcess) sleepAbout(d time.Duration) {
	p.update(func() { d = time.Duration(float64(d) * (0.7 + 0.6*p.latencyRandom.Float64())) })
	time.Sleep(d)
}

// newHoldingWorkload allocates at the start of each request, and frees at its end.
func newHoldingWorkload(heldBytes, garbageBytes float64, latency time.Duration) workload {
	return func(p *simulatedProcess) {
		p.allocate(heldBytes, garbageBytes)
		p.sleepAbout(latency)
		p.free(heldBytes)
	}
}

// newGrowingWorkload allocates at an even rate throughout each request.
func newGrowingWorkload(finalBytes float64, latency time.Duration) workload {
	const stepCount = 8
	return func(p *simulatedProcess) {
		for range stepCount {
			p.allocate(finalBytes/stepCount, 0)
			p.sleepAbout(latency / stepCount)
		}
		p.free(finalBytes)
	}
}

// send starts one request, whose client waits for admission for 1 s.
func (p *simulatedProcess) send(priority Priority, work workload, onEnd func(served bool)) {
	request := Request{Priority: priority, Shadow: p.shadow}
	p.update(func() { request.Core = uint8(p.arrivalRandom.Uint32()) })
	p.requests.Go(func() {
		permit, verdict := p.gate.Admit(p.getTime(), &request)
		if verdict.Queued {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			p.update(func() { p.delayed++ })
			verdict = permit.Wait(ctx)
		}
		if !verdict.Shed() || request.Shadow {
			work(p)
			p.gate.Release(p.getTime(), request.Core)
		}
		p.update(func() {
			if verdict.Shed() {
				p.shed++
			} else {
				p.served++
			}
			if onEnd != nil {
				onEnd(!verdict.Shed())
			}
		})
	})
}

// offerLoad sends Poisson arrivals for duration, and returns the results of that time.
func (p *simulatedProcess) offerLoad(duration time.Duration, perSecond float64, work workload) (results memoryResults) {
	p.update(func() { p.memoryResults = memoryResults{} })
	for end := p.getTime() + duration; p.getTime() < end; {
		var gap time.Duration
		p.update(func() { gap = toDuration(p.arrivalRandom.ExpFloat64() / perSecond) })
		time.Sleep(gap)
		p.send(Normal, work, nil)
	}
	p.update(func() { results = p.memoryResults })
	return results
}
