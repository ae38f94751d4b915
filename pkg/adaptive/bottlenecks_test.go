package adaptive

import (
	"math"
	"testing"
)

func TestBottlenecksListOnlyTheLimitedRoute(t *testing.T) {
	runSeededScenarios(t, 3, Config{}, func(t *testing.T, w *scenario) {
		overloaded := Request{Method: "GET", Path: "/search"}
		w.step(0.5, 3, overloaded, w.pool().serve)
		w.step(0.2, 0.2, Request{Method: "GET", Path: "/about"}, w.pool().serve)
		w.run(w.onset)
		if name := w.RouteName(w.now, &overloaded); name != "GET /search" {
			t.Errorf("RouteName is %q, expected GET /search", name)
		}
		w.run(w.end)
		status, bottlenecks := w.Status(w.now), w.Bottlenecks()
		if len(bottlenecks) != 1 {
			t.Fatalf("Bottlenecks is %+v, expected one route", bottlenecks)
		}
		b := bottlenecks[0]
		if b.Route != "GET /search" || b.State != status.State || int(math.Ceil(b.Limit)) != status.Limit || (b.Baseline-status.Baseline).Abs() > ms {
			t.Errorf("the bottleneck is %+v, expected GET /search with the values of %+v", b, status)
		}
	})
}
