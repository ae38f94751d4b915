package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spillway-go/spillway/internal/counterstore/gossip"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rules"
)

// firstReplyTimeout is how long New waits for the control plane to name the agent's gossip peers.
const firstReplyTimeout = 3 * time.Second

// sharedGossip is a reference-counted gossip node.
type sharedGossip struct {
	*gossip.Node
	referenceCount
}

// GossipAddress returns the HOST:PORT that other agents can have in Config.GossipJoin. It is empty
// without Config.GossipListen.
func (a *Agent) GossipAddress() string {
	if a.gossip == nil {
		return ""
	}
	return a.gossip.Address()
}

// findSharedGossip returns the agent whose gossip node this one is configured to use, or nil.
func (c *Config) findSharedGossip() *Agent {
	if other := c.ShareGossipWith; other != nil && other.gossip != nil && other.cfg.GossipListen == c.GossipListen && c.Redis == "" {
		return other
	}
	return nil
}

// startGossip sets a.gossip if the agent has Config.GossipListen.
func (a *Agent) startGossip(ctx context.Context) error {
	cfg := &a.cfg
	if other := cfg.findSharedGossip(); other != nil && other.gossip.acquire() {
		a.gossip = other.gossip
		a.closers = append(a.closers, a.gossip.release)
		if a.memory.clock != other.memory.clock {
			return cfg.newError(SettingShareGossipWith, "", errors.New("that agent and the one in ShareMemoryWith must share memory or gossip with each other"))
		}
		return nil
	}
	nodeConfig, err := cfg.parseGossip(ctx)
	if err != nil || cfg.GossipListen == "" {
		return err
	}
	nodeConfig.Memory, nodeConfig.Clock, nodeConfig.Logger = a.memory.counters, a.memory.clock, a.logger
	node, err := gossip.Start(ctx, nodeConfig)
	if err != nil {
		return cfg.newError(SettingGossipListen, cfg.GossipListen, err)
	}
	a.gossip = &sharedGossip{Node: node, referenceCount: referenceCount{count: 1, onZero: node.Close}}
	a.closers = append(a.closers, a.gossip.release)
	return nil
}

func (c *Config) parseGossip(ctx context.Context) (parsed gossip.Config, err error) {
	getName := c.SettingNames.getName
	for _, seed := range c.GossipJoin {
		if strings.TrimSpace(seed) == "" {
			continue
		}
		if err := gossip.CheckSeed(seed); err != nil {
			return parsed, c.newError(SettingGossipJoin, fmt.Sprintf("%q", seed), err)
		}
		parsed.Seeds = append(parsed.Seeds, seed)
	}
	switch {
	case c.GossipListen == "" && len(parsed.Seeds) > 0:
		return parsed, c.newError(SettingGossipJoin, "", fmt.Errorf("needs %s", getName(SettingGossipListen)))
	case c.GossipListen == "" && c.GossipAdvertise != "":
		return parsed, c.newError(SettingGossipAdvertise, "", fmt.Errorf("needs %s", getName(SettingGossipListen)))
	case c.GossipListen == "":
		return parsed, nil
	case c.Redis != "":
		return parsed, c.newError(SettingGossipListen, "", fmt.Errorf("cannot be combined with %s; set only one of them", getName(SettingRedis)))
	}
	if parsed.Listen, err = gossip.ResolveAddress(ctx, c.GossipListen); err != nil {
		return parsed, c.newError(SettingGossipListen, c.GossipListen, err)
	}
	// A key from a file often ends in a newline, which one agent may have and another not.
	parsed.Key = strings.TrimSpace(c.GossipKey)
	if c.GossipKey != "" && len(parsed.Key) < gossip.MinKeyBytes {
		return parsed, c.newError(SettingGossipKey, "", fmt.Errorf("length is %d bytes; minimum is %d: generate one with `openssl rand -hex 32`", len(parsed.Key), gossip.MinKeyBytes))
	}
	if parsed.Key == "" && !parsed.Listen.Addr().IsLoopback() {
		return parsed, c.newError(SettingGossipListen, c.GossipListen, fmt.Errorf(
			"an address other than loopback needs encryption: set %s to the same text of at least %d bytes on every agent", getName(SettingGossipKey), gossip.MinKeyBytes))
	}
	if c.GossipAdvertise == "" {
		if address := parsed.Listen.Addr(); address.Is6() && address.IsUnspecified() {
			return parsed, c.newError(SettingGossipListen, c.GossipListen, fmt.Errorf("other agents cannot connect to that address: set %s", getName(SettingGossipAdvertise)))
		}
		return parsed, nil
	}
	if parsed.Advertise, err = gossip.ResolveAddress(ctx, c.GossipAdvertise); err == nil && parsed.Advertise.Addr().IsUnspecified() {
		err = errors.New("give the address at which other agents reach this one")
	}
	if err != nil {
		return parsed, c.newError(SettingGossipAdvertise, c.GossipAdvertise, err)
	}
	return parsed, nil
}

// newReplyHandler returns the handler of the control plane's replies, and a channel that is closed
// once it has handled the first.
func (a *Agent) newReplyHandler(ctx context.Context) (handleReply func(report.ReportReply), firstReply <-chan struct{}) {
	replied := make(chan struct{})
	markReplied := sync.OnceFunc(func() { close(replied) })
	return func(reply report.ReportReply) {
		a.engine.SetAgentCount(reply.Agents)
		a.engine.SetFleetBaselines(reply.Baselines)
		if a.gossip != nil && !a.cfg.isDependency {
			a.gossip.SetReportedSeeds(ctx, reply.GossipPeers)
		}
		markReplied()
	}, replied
}

// waitForGossipState keeps a new agent from deciding before it has its peers' counters.
func (a *Agent) waitForGossipState(ctx context.Context, firstReply <-chan struct{}) {
	if a.gossip == nil || a.cfg.findSharedGossip() != nil {
		return
	}
	if a.cfg.usesEtcd() && len(a.ruleSource.ControlPlanes()) > 0 && !a.gossip.HasPeers() {
		select {
		case <-firstReply:
		case <-ctx.Done():
		case <-time.After(firstReplyTimeout):
		}
	}
	a.gossip.WaitUntilSynchronized(ctx)
}

// describeStoreSettings names the settings that give an agent a store of global counters.
func (c *Config) describeStoreSettings() string {
	if name, offered := c.SettingNames.lookUp(SettingGossipListen); offered {
		return c.SettingNames.getName(SettingRedis) + " or " + name
	}
	return c.SettingNames.getName(SettingRedis)
}

// describeGossipProblems returns the problems of one global rule, given those of the node.
func describeGossipProblems(rule *rules.Rule, nodeProblems []string) (messages []string) {
	for _, problem := range nodeProblems {
		messages = append(messages, "the rule is global, but "+problem)
	}
	if rule.OnRedisDown != rules.RedisDownShare {
		messages = append(messages, fmt.Sprintf(
			"the rule has on_redis_down: %s, but this agent counts by gossip, where each side of a partition keeps to its share: remove the field, or use Redis", rule.OnRedisDown))
	}
	return messages
}
