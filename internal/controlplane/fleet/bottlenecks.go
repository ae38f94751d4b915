package fleet

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
)

const (
	maxListedBottlenecks = 50
	// An outlier's limit or baseline differs from the median of at least minComparedAgents by a factor of
	// outlierRatio, and by minOutlierDifference requests or milliseconds.
	minComparedAgents    = 3
	outlierRatio         = 2
	minOutlierDifference = 1
)

// ListBottlenecks merges each limited route of a service across its live agents. If route is not empty,
// only that route is listed. Each route lists up to replicaLimit agents.
func (f *Fleet) ListBottlenecks(serviceName, route string, replicaLimit int) apitypes.BottleneckList {
	replicasByRoute := map[routeKey][]apitypes.ReplicaLimit{}
	f.mu.RLock()
	s := f.service(serviceName)
	list := apitypes.BottleneckList{Agents: s.live, Items: []apitypes.Bottleneck{}}
	for a := range s.liveAgents {
		for _, b := range a.report.Bottlenecks {
			if route == "" || b.Route == route {
				key := routeKey{b.Rule, b.Route}
				replicasByRoute[key] = appendReplica(replicasByRoute[key], a.report.Agent, b.RouteLimit)
			}
		}
	}
	f.mu.RUnlock()

	for key, replicas := range replicasByRoute {
		merged := mergeReplicas(replicas)
		merged.Rule, merged.Route, merged.Replicas = key.rule, key.route, truncateSlice(merged.Replicas, replicaLimit)
		list.Items = append(list.Items, merged)
	}
	slices.SortFunc(list.Items, func(a, b apitypes.Bottleneck) int {
		return cmp.Or(cmp.Compare(b.Throughput, a.Throughput), cmp.Compare(a.Route, b.Route), cmp.Compare(a.Rule, b.Rule))
	})
	list.Items = truncateSlice(list.Items, maxListedBottlenecks)
	return list
}

// appendReplica sums the limits of one agent's routes that have the same name. Names omit what may be a
// secret, so they are not unique.
func appendReplica(replicas []apitypes.ReplicaLimit, agentID string, limit report.RouteLimit) []apitypes.ReplicaLimit {
	if last := len(replicas) - 1; last >= 0 && replicas[last].Agent == agentID {
		addRouteLimit(&replicas[last].RouteLimit, limit)
		return replicas
	}
	return append(replicas, apitypes.ReplicaLimit{Agent: agentID, RouteLimit: limit})
}

func addRouteLimit(sum *report.RouteLimit, added report.RouteLimit) {
	sum.Limit += added.Limit
	sum.InFlight += added.InFlight
	sum.Throughput += added.Throughput
}

func mergeReplicas(replicas []apitypes.ReplicaLimit) apitypes.Bottleneck {
	merged := apitypes.Bottleneck{Agents: len(replicas), Replicas: replicas}
	var limits, baselines []float64
	stateCounts, signalCounts := map[string]int{}, map[string]int{}
	for _, r := range replicas {
		addRouteLimit(&merged.RouteLimit, r.RouteLimit)
		limits, baselines = append(limits, r.Limit), append(baselines, r.BaselineMS)
		stateCounts[r.State]++
		signalCounts[r.Signal]++
		if stateCounts[r.State] > stateCounts[merged.State] {
			merged.State = r.State
		}
		if signalCounts[r.Signal] > signalCounts[merged.Signal] {
			merged.Signal = r.Signal
		}
	}
	medianLimit := computeMedian(limits)
	merged.BaselineMS = computeMedian(baselines)
	for i := range replicas {
		r := &replicas[i]
		if merged.Limit > 0 {
			r.Share = r.Limit / merged.Limit
		}
		switch {
		case r.State == "stalled" && merged.State != r.State:
			r.Outlier = "Its requests are not succeeding."
		case len(replicas) >= minComparedAgents:
			r.Outlier = cmp.Or(describeDeviation("baseline", r.BaselineMS, merged.BaselineMS), describeDeviation("limit", r.Limit, medianLimit))
		}
		if r.Outlier != "" {
			merged.Outliers++
		}
	}
	slices.SortStableFunc(replicas, func(a, b apitypes.ReplicaLimit) int { return compareTrueFirst(a.Outlier != "", b.Outlier != "") })
	return merged
}

// describeDeviation returns "" unless value is an outlier. A value of 0 has not been measured.
func describeDeviation(name string, value, median float64) string {
	low, high := min(value, median), max(value, median)
	switch {
	case low <= 0 || high < outlierRatio*low || high-low < minOutlierDifference:
		return ""
	case value > median:
		return fmt.Sprintf("Its %s is %.1f times the median.", name, value/median)
	}
	return fmt.Sprintf("Its %s is %s of the median.", name, formatPercent(value/median))
}

// computeMedian sorts values, which must not be empty.
func computeMedian(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func compareTrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// formatPercent never rounds a positive ratio to 0.
func formatPercent(ratio float64) string {
	if ratio < 0.01 {
		return "under 1%"
	}
	return fmt.Sprintf("%.0f%%", 100*min(ratio, 1))
}
