// Package telemetry exports an agent's state: reports pushed to control planes, and a Prometheus
// collector.
package telemetry

import (
	"github.com/spillway-go/spillway/internal/counterstore/gossip"
	"github.com/spillway-go/spillway/internal/counterstore/redis"
	"github.com/spillway-go/spillway/internal/engine"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rulesource"
	"github.com/spillway-go/spillway/internal/telemetry/capacity"
)

// Snapshot is an agent's state at one instant. Its counts are cumulative.
type Snapshot struct {
	// Callers and Calls are as in report.Report, with cumulative counts.
	Callers []report.Caller
	Calls   *report.Calls

	engine.Stats
	// Redis is nil if the agent has no Redis.
	Redis *redis.Stats
	// Gossip is nil unless the agent counts by gossip.
	Gossip *gossip.Stats
	// GlobalStore is as in report.Report, without Seconds.
	GlobalStore   *report.GlobalStore
	LocalSettings []report.LocalSetting
	// Problems holds the agent's problems other than those in Source.
	Problems []report.Problem
	Source   rulesource.Status
	// CacheBytes is the size of the fallback cache.
	CacheBytes int
	// BufferBytes is the charged size of the buffered bodies.
	BufferBytes int64
	// CallsWithoutUsage counts the model calls whose response ended with no usage.
	CallsWithoutUsage uint64
	// demand is set by SetDemand.
	demand  capacity.Estimate
	isProxy bool
	// Watched is set only for metrics, because it may query Redis.
	Watched []WatchedKey
}

// WatchedKey is the remaining quota of a key in the watch_keys setting.
type WatchedKey struct {
	Rule, Key string
	Remaining float64
}
