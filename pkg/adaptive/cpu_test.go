package adaptive

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestCgroupQuota(t *testing.T) {
	const (
		v2Mount = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
		stat    = "usage_usec 3000000\nnr_periods 40\nnr_throttled 10\n"
	)
	for name, c := range map[string]struct {
		files    map[string]string
		expected cgroupCounters
	}{
		"v2, in its own namespace": {map[string]string{
			"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": v2Mount,
			"sys/fs/cgroup/cpu.max": "150000 100000\n", "sys/fs/cgroup/cpu.stat": stat,
		}, cgroupCounters{1.5, 3, 40, 10}},
		"v2, with the tighter quota on a parent": {map[string]string{
			"proc/self/cgroup": "0::/pod/app\n", "proc/self/mountinfo": v2Mount,
			"sys/fs/cgroup/pod/app/cpu.max": "400000 100000\n",
			"sys/fs/cgroup/pod/cpu.max":     "25000 50000\n", "sys/fs/cgroup/pod/cpu.stat": stat,
		}, cgroupCounters{0.5, 3, 40, 10}},
		"v2, no quota": {map[string]string{
			"proc/self/cgroup": "0::/app\n", "proc/self/mountinfo": v2Mount, "sys/fs/cgroup/app/cpu.max": "max 100000\n",
		}, cgroupCounters{}},
		"v1 beside v2, with only the container's group mounted": {map[string]string{
			"proc/self/cgroup": "5:cpuset:/docker/c\n4:cpu,cpuacct:/docker/c\n0::/\n",
			"proc/self/mountinfo": "31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n" +
				"32 25 0:28 /docker/c /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n" +
				"33 25 0:29 /docker/c /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "200000\n",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
			"sys/fs/cgroup/cpu,cpuacct/cpu.stat":          "nr_periods 40\nnr_throttled 10\nthrottled_time 5\n",
			"sys/fs/cgroup/cpu,cpuacct/cpuacct.usage":     "7000000000\n",
		}, cgroupCounters{2, 7, 40, 10}},
		"v1, no quota": {map[string]string{
			"proc/self/cgroup":                   "1:cpu:/\n",
			"proc/self/mountinfo":                "33 25 0:29 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
		}, cgroupCounters{}},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if g := findCgroup(root); g == nil || g.read() != c.expected {
			t.Errorf("%s: found %+v, expected %+v", name, g, c.expected)
		}
	}
	if g := findCgroup(fstest.MapFS{}); g != nil {
		t.Errorf("found %+v on a system without cgroups", g)
	}
}

func TestCPUIsMeasuredAgainstTheNearestBound(t *testing.T) {
	for name, c := range map[string]struct {
		after    cpuCounters
		expected float64
	}{
		"its cores":   {cpuCounters{process: 3, hostBusy: 3, hostTotal: 64}, 0.75},
		"a busy host": {cpuCounters{process: 1, hostBusy: 48, hostTotal: 64}, 0.75},
		"its quota":   {cpuCounters{process: 0.4, cgroup: cgroupCounters{cores: 0.5, used: 0.4, periods: 10}}, 0.8},
		"throttling":  {cpuCounters{process: 0.2, cgroup: cgroupCounters{cores: 1, used: 0.2, periods: 10, throttled: 9}}, 0.9},
	} {
		if actual := c.after.utilizationSince(cpuCounters{}, 1, 4); math.Abs(actual-c.expected) > 1e-9 {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}
