package adaptive

import "testing"

func TestANoisyCollectionDoesNotHideALeak(t *testing.T) {
	m := memoryModel{reading: memoryReading{limit: 256 * mib}, base: 262 * mib, peakAllocation: mib, highest: memorySample{279 * mib, 64}}
	for _, c := range []struct {
		latest       memorySample
		expectedBase float64
	}{
		{memorySample{273 * mib, 28}, 262 * mib},
		{memorySample{275 * mib, 24}, 272.6 * mib},
	} {
		m.latest = c.latest
		if m.updateBase(true); m.base < c.expectedBase-kib || m.base > c.expectedBase+kib {
			t.Errorf("the base after %+v is %.1f MiB, expected %.1f", c.latest, m.base/mib, c.expectedBase/mib)
		}
	}
}
