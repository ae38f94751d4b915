package adaptive

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// processMonitor runs the CPU gate's markers, and samples CPU use and load.
type processMonitor struct {
	createdAt time.Time
	gate      gate
	cpu, load atomicFloat

	// The markers are bytes sent through these pipes in turn. With one pipe, its
	// reader would send the next marker and find it there at once, without
	// waiting for the poller as a request does.
	pipeWriters  []*os.File
	markerCount  int       // guarded by the gate's lock
	markerSentAt time.Time // likewise

	stopped    chan struct{}
	goroutines sync.WaitGroup
}

type atomicFloat struct{ bits atomic.Uint64 }

func (f *atomicFloat) load() float64   { return math.Float64frombits(f.bits.Load()) }
func (f *atomicFloat) store(x float64) { f.bits.Store(math.Float64bits(x)) }

func startProcessMonitor() (*processMonitor, error) {
	m := &processMonitor{createdAt: time.Now(), stopped: make(chan struct{})}
	marker := []byte{0}
	m.gate.init(func() {
		m.markerCount++
		m.markerSentAt = time.Now()
		// A pipe holds at most this byte, and is closed only after the gate.
		_, _ = m.pipeWriters[m.markerCount%len(m.pipeWriters)].Write(marker)
	}, runtime.GOMAXPROCS(0))
	for range 2 {
		reader, writer, err := os.Pipe()
		if err != nil {
			m.stop()
			return nil, fmt.Errorf("adaptive: opening a pipe to measure the scheduling delay: %w", err)
		}
		m.pipeWriters = append(m.pipeWriters, writer)
		m.goroutines.Go(func() { m.receiveMarkers(reader) })
	}
	m.goroutines.Go(m.sample)
	return m, nil
}

func (m *processMonitor) stop() {
	m.gate.close()
	close(m.stopped)
	for _, writer := range m.pipeWriters {
		writer.Close()
	}
	m.goroutines.Wait()
}

func (m *processMonitor) receiveMarkers(reader *os.File) {
	defer reader.Close()
	marker := []byte{0}
	for {
		if _, err := reader.Read(marker); err != nil {
			return
		}
		m.gate.queues.mu.Lock()
		m.gate.completeMarker(time.Since(m.markerSentAt))
		m.gate.queues.mu.Unlock()
	}
}

func (m *processMonitor) sample() {
	meter := newCPUMeter(os.DirFS("/"))
	ticker := time.NewTicker(cpuSampleInterval)
	defer ticker.Stop()
	for elapsed := time.Duration(0); ; elapsed += cpuSampleInterval {
		if elapsed%loadSampleInterval == 0 {
			m.load.store(meter.readLoadPerCore())
		}
		m.cpu.store((m.cpu.load() + meter.readUtilization(time.Since(m.createdAt))) / 2)
		// The runtime changes GOMAXPROCS when a cgroup's quota changes.
		m.gate.coreCount.Store(int64(runtime.GOMAXPROCS(0)))
		select {
		case <-ticker.C:
		case <-m.stopped:
			return
		}
	}
}
