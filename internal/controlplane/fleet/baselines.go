package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/report"
)

// minSheddingShare is the share of a service's live agents that must shed on a route for it to have a
// fleet baseline. A few may have a bottleneck of their own, which says nothing of a new replica's.
const minSheddingShare = 0.25

// routeKey names a route of one controller.
type routeKey struct{ rule, route string }

// ListBaselines returns the median baseline of each route on which many of a service's agents shed.
// Every report asks for it, so it is computed once in each report interval. The caller must not modify it.
func (f *Fleet) ListBaselines(serviceName string, now time.Time) []report.Baseline {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.service(serviceName)
	if now.Sub(s.baselinesComputedAt) >= report.ReportInterval {
		s.baselines, s.baselinesComputedAt = s.computeBaselines(), now
	}
	return s.baselines
}

func (s *service) computeBaselines() (baselines []report.Baseline) {
	valuesByRoute := map[routeKey][]float64{}
	for a := range s.liveAgents {
		for _, b := range a.report.Bottlenecks {
			// A route that only follows a downstream service's rejections does not probe its baseline.
			if b.State == "limiting" && b.Signal != "downstream" && b.BaselineMS > 0 {
				key := routeKey{b.Rule, b.Route}
				valuesByRoute[key] = append(valuesByRoute[key], b.BaselineMS)
			}
		}
	}
	for key, values := range valuesByRoute {
		if float64(len(values)) >= minSheddingShare*float64(s.live) {
			baselines = append(baselines, report.Baseline{Rule: key.rule, Route: key.route, BaselineMS: computeMedian(values)})
		}
	}
	slices.SortFunc(baselines, func(a, b report.Baseline) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Route, b.Route))
	})
	return baselines
}
