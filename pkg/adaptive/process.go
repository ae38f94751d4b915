package adaptive

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Process measures the CPU of the running process, and guards it with a gate.
// Every Process of a program shares one gate and one set of measurements, so
// that priorities hold across them. Each has its own clock.
type Process struct {
	createdAt time.Time
	monitor   *processMonitor
	// nextMarker is when a request must next update the gate's time and marker, on the clock of now.
	nextMarker atomic.Int64
	closed     atomic.Bool
}

// shared has the processMonitor of the Processes that are not closed.
var shared struct {
	sync.Mutex
	monitor        *processMonitor
	referenceCount int
}

// NewProcess starts measuring. Call Close to stop.
func NewProcess() (*Process, error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.referenceCount == 0 {
		monitor, err := startProcessMonitor()
		if err != nil {
			return nil, err
		}
		shared.monitor = monitor
	}
	shared.referenceCount++
	return &Process{createdAt: time.Now(), monitor: shared.monitor}, nil
}

// Close makes p admit everything. Closing the last Process stops the measurements and their goroutines.
func (p *Process) Close() {
	shared.Lock()
	defer shared.Unlock()
	if p.closed.Swap(true) {
		return
	}
	shared.referenceCount--
	if shared.referenceCount == 0 {
		p.monitor.stop()
	}
}

// Admit passes a request through the CPU gate. It never waits for another
// request. The permit is only for Wait, if the verdict is Queued, and needs no Done.
func (p *Process) Admit(now time.Duration, req *Request) (Permit, Verdict) {
	if p.Clear(now) || p.closed.Load() {
		return Permit{}, Verdict{}
	}
	if int64(now) < p.nextMarker.Load() && p.monitor.gate.tryAdmit(req) {
		return Permit{}, Verdict{}
	}
	p.nextMarker.Store(int64(now + markerInterval))
	gateNow, translated := time.Since(p.monitor.createdAt), *req
	if req.Deadline != 0 {
		translated.Deadline += gateNow - now
	}
	return p.monitor.gate.admit(gateNow, &translated)
}

// Clear reports that Admit would pass any request, and need not be called.
func (p *Process) Clear(now time.Duration) bool {
	return int64(now) < p.nextMarker.Load() && !p.monitor.gate.delayed.Load()
}

// busyCoreCount returns the number of cores while requests wait for the CPU, and otherwise 0.
func (p *Process) busyCoreCount() float64 {
	if p == nil || !p.monitor.gate.delayed.Load() {
		return 0
	}
	return p.coreCount()
}

// coreCount is +Inf if there is no CPU gate.
func (p *Process) coreCount() float64 {
	if p == nil {
		return math.Inf(1)
	}
	return float64(p.monitor.gate.coreCount.Load())
}

func (p *Process) isCPUFull() bool { return p != nil && p.CPU() > fullCPU }

// cpuBoundLimit returns a few requests for each core while requests wait for the CPU, and otherwise +Inf.
func (p *Process) cpuBoundLimit() float64 {
	return cmp.Or(initialRequestsPerCore*p.busyCoreCount(), math.Inf(1))
}

// schedulingDelay returns about the longest of the latest waits for a CPU.
func (p *Process) schedulingDelay() time.Duration {
	if p == nil {
		return 0
	}
	return time.Duration(p.monitor.gate.recentDelay.Load())
}

// Now reads the clock that [Limiter.Acquire] gives to Admit.
func (p *Process) Now() time.Duration { return time.Since(p.createdAt) }

// CPU is the fraction in use, over the last few tenths of a second, of the CPU
// that the process may use.
func (p *Process) CPU() float64 { return p.monitor.cpu.load() }

// Load is the host's one-minute load average for each of its cores.
func (p *Process) Load() float64 { return p.monitor.load.load() }
