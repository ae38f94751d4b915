package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/pkg/decision"
)

const (
	maxListedSettings        = 100
	maxNamedAgentsPerSetting = 3
)

// ListMemory returns the memory of up to limit live agents of a service.
func (f *Fleet) ListMemory(serviceName string, limit int) apitypes.MemoryList {
	f.mu.RLock()
	defer f.mu.RUnlock()
	s := f.service(serviceName)
	list := apitypes.MemoryList{Agents: s.live, Items: []apitypes.ReplicaMemory{}}
	for a := range s.liveAgents {
		item := apitypes.ReplicaMemory{Agent: a.report.Agent, Memory: a.report.Memory, Shed: a.rates.shed[decision.Memory]}
		if item.Shed > 0 {
			list.Shedding++
		}
		if item.Shed > 0 || item.LimitBytes > 0 {
			list.Items = append(list.Items, item)
		}
	}
	slices.SortStableFunc(list.Items, func(a, b apitypes.ReplicaMemory) int {
		return cmp.Or(cmp.Compare(b.Shed, a.Shed), cmp.Compare(b.RequiredBytes/b.LimitBytes, a.RequiredBytes/a.LimitBytes))
	})
	list.Total, list.Items = len(list.Items), truncateSlice(list.Items, limit)
	return list
}

// ListGlobalStores returns how up to limit live agents of a service count global rules.
func (f *Fleet) ListGlobalStores(serviceName string, limit int) apitypes.GlobalStoreList {
	f.mu.RLock()
	defer f.mu.RUnlock()
	list := apitypes.GlobalStoreList{Items: []apitypes.ReplicaStore{}}
	for a := range f.service(serviceName).liveAgents {
		if store := a.report.GlobalStore; store != nil {
			since := a.lastSeen.Add(-time.Duration(store.Seconds * float64(time.Second)))
			list.Items = append(list.Items, apitypes.ReplicaStore{Agent: a.report.Agent, GlobalStore: *store, Since: since})
			if store.Degraded {
				list.Degraded++
			}
		}
	}
	slices.SortStableFunc(list.Items, func(a, b apitypes.ReplicaStore) int { return compareTrueFirst(a.Degraded, b.Degraded) })
	list.Total, list.Summary = len(list.Items), summarizeStores(list)
	list.Items = truncateSlice(list.Items, limit)
	return list
}

func summarizeStores(list apitypes.GlobalStoreList) string {
	kindCounts, ruleCount, agentCount := map[string]int{}, 0, len(list.Items)
	for _, item := range list.Items {
		kindCounts[item.Kind]++
		ruleCount = max(ruleCount, item.Rules)
	}
	storeName := "Redis"
	if kindCounts[report.RedisStore] == 0 {
		storeName = "gossip"
	}
	switch {
	case agentCount == 0:
		return ""
	case ruleCount == 0:
		return fmt.Sprintf("No rule is global. Counting by %s works on %s.", storeName, FormatAgentShare(agentCount-list.Degraded, agentCount))
	case list.Degraded > 0:
		return fmt.Sprintf("Global limits have fallen back on %s.", FormatAgentShare(list.Degraded, agentCount))
	case len(kindCounts) > 1:
		return fmt.Sprintf("Global limits are counted twice, so each can be exceeded: by Redis on %s, and by gossip on the others.",
			FormatAgentShare(kindCounts[report.RedisStore], agentCount))
	}
	return fmt.Sprintf("Global limits are in effect on %s, counted by %s.", FormatAgentShare(agentCount, agentCount), storeName)
}

// ListAgentSettings groups the live agents of a service by each value of their own configuration. Values
// are in order of name, and then of descending agent count.
func (f *Fleet) ListAgentSettings(serviceName string) []apitypes.AgentSetting {
	f.mu.RLock()
	defer f.mu.RUnlock()
	settings, indexes := []apitypes.AgentSetting{}, map[report.LocalSetting]int{}
	for a := range f.service(serviceName).liveAgents {
		for _, local := range a.report.LocalSettings {
			if _, ok := indexes[local]; !ok {
				indexes[local] = len(settings)
				settings = append(settings, apitypes.AgentSetting{LocalSetting: local})
			}
			group := &settings[indexes[local]]
			group.Agents++
			if len(group.AgentIDs) < maxNamedAgentsPerSetting {
				group.AgentIDs = append(group.AgentIDs, a.report.Agent)
			}
		}
	}
	slices.SortStableFunc(settings, func(a, b apitypes.AgentSetting) int { return cmp.Compare(b.Agents, a.Agents) })
	settings = truncateSlice(settings, maxListedSettings)
	slices.SortStableFunc(settings, func(a, b apitypes.AgentSetting) int { return cmp.Compare(a.Name, b.Name) })
	return settings
}
