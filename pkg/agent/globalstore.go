package agent

import (
	"fmt"
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/internal/telemetry"
)

// describeGlobalStore returns nil for an agent that has no store of global counters and needs none.
func (a *Agent) describeGlobalStore(snapshot *telemetry.Snapshot) *report.GlobalStore {
	store := report.GlobalStore{Kind: report.NoStore}
	ruleCounts := a.ruleSink.countGlobalRules()
	for _, count := range ruleCounts {
		store.Rules += count
	}
	agentCount := max(snapshot.Agents, 1)
	switch gossip := snapshot.Gossip; {
	case snapshot.Redis != nil:
		store.Kind = report.RedisStore
		if err := snapshot.Redis.Outage; err != nil {
			store.Why, store.Effect = "Redis is unavailable: "+err.Error(), describeRedisOutage(ruleCounts, agentCount)
		}
	case gossip != nil:
		store.Kind, store.Why = report.GossipStore, strings.Join(a.gossip.ListProblems(), "; ")
		store.Effect = "Some requests are counted only by the agent that admits them."
		if gossip.ReachableCount < gossip.AgentCount {
			store.Effect = fmt.Sprintf("The agents that it reaches share %d/%d of each limit.", gossip.ReachableCount, gossip.AgentCount)
			if store.Why == "" { // A problem is listed only after some seconds.
				store.Why = fmt.Sprintf("only %d of %d agents are reachable by gossip", gossip.ReachableCount, gossip.AgentCount)
			}
		}
	case store.Rules == 0 || a.cfg.SingleInstance:
		return nil
	default:
		store.Why = "the agent has no store for global counters: set " + a.cfg.describeStoreSettings()
		store.Effect = fmt.Sprintf("It admits 1/%d of each limit.", agentCount)
	}
	store.Degraded = store.Why != ""
	if !store.Degraded || store.Rules == 0 {
		store.Effect = ""
	}
	return &store
}

// countGlobalRules counts the global rules whose mode is not off, by their on_redis_down.
func (s *ruleSink) countGlobalRules() map[rules.OnRedisDown]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := map[rules.OnRedisDown]int{}
	for _, rule := range s.rules {
		if rule.Scope == rules.Global && rule.Mode != rules.Off {
			counts[rule.OnRedisDown]++
		}
	}
	return counts
}

func describeRedisOutage(ruleCounts map[rules.OnRedisDown]int, agentCount int) string {
	var sentences []string
	for _, policy := range []struct {
		name   rules.OnRedisDown
		action string
	}{
		{rules.RedisDownRefuse, "refuses every request"},
		{rules.RedisDownAllow, "admits every request"},
		{rules.RedisDownShare, fmt.Sprintf("admits 1/%d of the limit", agentCount)},
	} {
		switch count := ruleCounts[policy.name]; count {
		case 0:
		case 1:
			sentences = append(sentences, fmt.Sprintf("1 rule %s.", policy.action))
		default:
			sentences = append(sentences, fmt.Sprintf("Each of %d rules %s.", count, policy.action))
		}
	}
	return strings.Join(sentences, " ")
}
