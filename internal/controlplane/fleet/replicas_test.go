package fleet

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

func newBottleneck(route string, limit, baselineMS float64) report.Bottleneck {
	return report.Bottleneck{Route: route, RouteLimit: report.RouteLimit{State: "limiting", Limit: limit, InFlight: 1, BaselineMS: baselineMS, Throughput: limit}}
}

func TestBottlenecksOfALargeFleetListOutliersFirst(t *testing.T) {
	f := New(epoch)
	for i := range 200 {
		search := newBottleneck("GET /search", 4, 20)
		switch i {
		case 50:
			search.Limit = 7 // This is within a factor of 2.
		case 100:
			search.Limit = 1
		case 150:
			search.BaselineMS = 60
		case 199:
			search.State = "stalled"
		}
		record(t, f, 10, report.Report{Agent: fmt.Sprintf("%03d", i), Bottlenecks: []report.Bottleneck{search}})
	}
	// These two routes differ in a segment that their names omit.
	record(t, f, 10, report.Report{Agent: "other", Bottlenecks: []report.Bottleneck{newBottleneck("GET /{id}", 1, 5), newBottleneck("GET /{id}", 2, 5)}})
	record(t, f, 1, report.Report{Agent: "silent", Bottlenecks: []report.Bottleneck{newBottleneck("GET /search", 1000, 1)}})
	f.Sweep(atSeconds(10))

	list := f.ListBottlenecks("shop", "", 4)
	search, other := list.Items[0], list.Items[1]
	assert.Equal(t, "the fleet", fmt.Sprint(list.Agents, search.Agents, search.Outliers, search.Limit, search.BaselineMS, search.State), "201 200 3 800 20limiting")
	var replicas []string
	for _, r := range search.Replicas {
		replicas = append(replicas, fmt.Sprintf("%s %v %s", r.Agent, r.Share, r.Outlier))
	}
	assert.DeepEqual(t, replicas, []string{
		"100 0.00125 Its limit is 25% of the median.", "150 0.005 Its baseline is 3.0 times the median.", "199 0.005 Its requests are not succeeding.", "000 0.005 ",
	})
	assert.Equal(t, "agents and limit of two routes with one name", fmt.Sprint(other.Agents, other.Limit), "1 3")
	assert.DeepEqual(t, f.ListBottlenecks("shop", "GET /{id}", 4).Items, []apitypes.Bottleneck{other})
}

func TestMemoryListsSheddingAgentsFirst(t *testing.T) {
	f := New(epoch)
	shed := []report.Count{{Outcome: "shed", Reason: "memory", N: 10}, {Outcome: "shed", Reason: "cpu", N: 99}}
	for _, r := range []report.Report{
		{Agent: "low", Memory: report.Memory{LimitBytes: 1000, RequiredBytes: 200}},
		{Agent: "high", Memory: report.Memory{LimitBytes: 100, RequiredBytes: 80}},
		{Agent: "buffers", Seconds: 2, Decisions: shed},
		{Agent: "unlimited", Controllers: []report.Controller{{State: "open", Why: "No limit."}}},
	} {
		record(t, f, 1, r)
	}
	assert.DeepEqual(t, f.ListMemory("shop", 2), apitypes.MemoryList{Agents: 4, Total: 3, Shedding: 1, Items: []apitypes.ReplicaMemory{
		{Agent: "buffers", Shed: 5}, {Agent: "high", Memory: report.Memory{LimitBytes: 100, RequiredBytes: 80}},
	}})
	assert.Equal(t, "the service's explanation", summary(f, Target{}).Why,
		"On 1 of 4 agents, the service's CPU is saturated. On 1 of 4 agents, the service has no memory for the request.")
}

func TestGlobalStoreSummary(t *testing.T) {
	redis, gossip := report.GlobalStore{Kind: report.RedisStore, Rules: 1, Seconds: 90}, report.GlobalStore{Kind: report.GossipStore, Rules: 1}
	outage := report.GlobalStore{Kind: report.RedisStore, Rules: 1, Degraded: true, Seconds: 30}
	list := func(stores ...report.GlobalStore) apitypes.GlobalStoreList {
		f := New(epoch)
		for i, store := range stores {
			record(t, f, 100, report.Report{Agent: fmt.Sprint(i), GlobalStore: &store})
		}
		return f.ListGlobalStores("shop", 1)
	}
	assert.Equal(t, "healthy", list(gossip, gossip).Summary, "Global limits are in effect on 2 of 2 agents, counted by gossip.")
	assert.Equal(t, "mixed", strings.HasPrefix(list(redis, gossip).Summary, "Global limits are counted twice"), true)
	assert.Equal(t, "no rule", list(report.GlobalStore{Kind: report.RedisStore, Degraded: true}).Summary, "No rule is global. Counting by Redis works on 0 of 1 agent.")
	assert.DeepEqual(t, list(redis, outage), apitypes.GlobalStoreList{
		Total: 2, Degraded: 1, Summary: "Global limits have fallen back on 1 of 2 agents.",
		Items: []apitypes.ReplicaStore{{Agent: "1", GlobalStore: outage, Since: atSeconds(70)}},
	})
}

func TestExtremeAgentStateIsBoundedAndCanBeEncoded(t *testing.T) {
	f, long := New(epoch), strings.Repeat("x", 100_000)
	for i := range 3 {
		record(t, f, 1, report.Report{
			Agent: fmt.Sprint(i), Seconds: 1,
			Bottlenecks:   slices.Repeat([]report.Bottleneck{newBottleneck(long, math.MaxFloat64, -1)}, 1000),
			GlobalStore:   &report.GlobalStore{Kind: long, Why: long, Effect: long, Seconds: math.MaxFloat64},
			LocalSettings: slices.Repeat([]report.LocalSetting{{Name: long, Source: long, Value: long, Effect: long}}, 1000),
			Callers:       slices.Repeat([]report.Caller{{Service: long, Requests: math.MaxUint64}}, 1000),
		})
	}
	encoded, err := json.Marshal([]any{f.ListBottlenecks("shop", "", 10), f.ListGlobalStores("shop", 10), f.ListAgentSettings("shop"), f.BuildCallGraph(f.Services(), "")})
	if err != nil || len(encoded) > 20_000 {
		t.Errorf("encoding gave %d bytes and the error %v, expected at most 20,000 and none", len(encoded), err)
	}
}
