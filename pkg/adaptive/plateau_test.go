package adaptive

import "testing"

func TestPlateau(t *testing.T) {
	for name, c := range map[string]struct {
		// rounds has each round's limit, and its latency in milliseconds.
		rounds   [][2]float64
		expected bool
	}{
		"level under a falling limit": {[][2]float64{{20, 80}, {14, 80}, {10, 80}}, true},
		"level once a queue is gone":  {[][2]float64{{40, 160}, {20, 80}, {14, 80}, {10, 80}}, true},
		"a cut that is too small":     {[][2]float64{{20, 80}, {17, 80}, {14, 80}}, false},
		"a queue that shortens":       {[][2]float64{{20, 120}, {14, 84}, {10, 60}}, false},
		"a queue of other replicas":   {[][2]float64{{20, 80}, {14, 90}, {10, 100}}, false},
		"level at the setpoint":       {[][2]float64{{20, 52}, {14, 52}, {10, 52}}, false},
		"a small limit":               {[][2]float64{{2.5, 120}, {1.5, 120}, {1, 120}}, false},
	} {
		var p plateau
		for _, round := range c.rounds {
			p.add(constantSamples(round[1]/1000, 2*round[0]), round[0], knownBaseline)
		}
		if actual := p.suggestsSlowerService(knownBaseline); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestAPeriodicProbeConfirmsAPlateau(t *testing.T) {
	for name, c := range map[string]struct {
		sampleLatency, plateauLatency float64
		expected                      bool
	}{
		"as slow":    {0.078, 0.08, true},
		"faster":     {0.06, 0.08, false},
		"no plateau": {0.078, 0, false},
	} {
		if actual := confirmsPlateau(constantSamples(c.sampleLatency, 20), c.plateauLatency, knownBaseline); actual != c.expected {
			t.Errorf("%s: %v, expected %v", name, actual, c.expected)
		}
	}
}
