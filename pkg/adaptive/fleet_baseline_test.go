package adaptive

import (
	"testing"
	"time"
)

// offerWithFleetBaseline runs a healthy route of 60 ms, which from a time on is told that its fleet's baseline is 30 ms.
func offerWithFleetBaseline(seed uint64, from, end time.Duration) *simulator {
	s := newSimulator(seed, Config{})
	s.after(from, func() { s.SetFleetBaselines(map[string]time.Duration{"GET /search": 30 * ms}) })
	s.offer(0, end, 200, Request{Method: "GET", Path: "/search"}, unbounded(logNormal(60*ms, 0.3)))
	return s
}

func TestNewRouteTakesTheFleetBaseline(t *testing.T) {
	s := offerWithFleetBaseline(1, 0, time.Second)
	s.run(300 * ms)
	if status := s.Status(s.now); status.Limit == 0 || status.Baseline != 30*ms || status.Signal != "baseline" {
		t.Errorf("expected a limit, and a baseline of 30ms; %+v", status)
	}
}

func TestEstablishedRouteIgnoresTheFleetBaseline(t *testing.T) {
	s := offerWithFleetBaseline(1, 20*time.Second, 21*time.Second)
	s.run(21 * time.Second)
	if status := s.Status(s.now); status.Limit != 0 || status.Signal != "" {
		t.Errorf("expected that there has been no limit; %+v", status)
	}
}

func TestNewRouteThatIsSlowerThanItsFleetRecovers(t *testing.T) {
	const recovery, end = 10 * time.Second, time.Minute
	for seed := range uint64(4) {
		s := offerWithFleetBaseline(seed, 0, end)
		s.run(end + s.timeout)
		if result := s.score(recovery, end, time.Second, nil); result.shed > 0 {
			t.Errorf("seed %d: %v requests were shed from %v on\n%s", seed, result.shed, recovery, &s.trace)
		}
	}
}
