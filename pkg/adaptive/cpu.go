package adaptive

import (
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/shirou/gopsutil/v3/cpu"
	hostload "github.com/shirou/gopsutil/v3/load"
	"github.com/shirou/gopsutil/v3/process"
)

// cpuMeter reads CPU use against whichever bound is nearest: the cores that Go
// may run on, a cgroup's quota, or, without a quota, the whole host. A source
// that cannot be read counts as idle.
type cpuMeter struct {
	self      process.Process
	cgroup    *cgroup
	hostCores int

	at   time.Duration
	last cpuCounters
}

// cpuCounters are totals in seconds, or in scheduling periods.
type cpuCounters struct {
	process             float64
	hostBusy, hostTotal float64
	cgroup              cgroupCounters
}

func newCPUMeter(root fs.FS) *cpuMeter {
	m := &cpuMeter{self: process.Process{Pid: int32(os.Getpid())}, cgroup: findCgroup(root)}
	m.hostCores, _ = cpu.Counts(true)
	m.hostCores = max(m.hostCores, runtime.NumCPU())
	return m
}

// readUtilization returns the fraction in use since the previous call.
func (m *cpuMeter) readUtilization(now time.Duration) float64 {
	var c cpuCounters
	if t, err := m.self.Times(); err == nil {
		c.process = t.User + t.System
	}
	if m.cgroup != nil {
		c.cgroup = m.cgroup.read()
	}
	if c.cgroup.cores == 0 {
		if all, err := cpu.Times(false); err == nil && len(all) == 1 {
			t := all[0]
			c.hostBusy = t.User + t.System + t.Irq + t.Softirq + t.Steal
			// Niced work yields to this process, so its time is available.
			c.hostTotal = c.hostBusy + t.Nice + t.Idle + t.Iowait
		}
	}
	last, elapsed := m.last, now-m.at
	m.last, m.at = c, now
	if last == (cpuCounters{}) {
		return 0
	}
	return c.utilizationSince(last, elapsed.Seconds(), float64(min(runtime.GOMAXPROCS(0), runtime.NumCPU())))
}

func (c cpuCounters) utilizationSince(last cpuCounters, elapsed, cores float64) float64 {
	share := func(part, whole float64) float64 {
		if whole <= 0 {
			return 0
		}
		return min(part/whole, 1)
	}
	return max(0,
		share(c.process-last.process, elapsed*cores),
		share(c.hostBusy-last.hostBusy, c.hostTotal-last.hostTotal),
		share(c.cgroup.used-last.cgroup.used, elapsed*c.cgroup.cores),
		share(c.cgroup.throttled-last.cgroup.throttled, c.cgroup.periods-last.cgroup.periods))
}

func (m *cpuMeter) readLoadPerCore() float64 {
	average, err := hostload.Avg()
	if err != nil {
		return 0
	}
	return average.Load1 / float64(m.hostCores)
}
