package apitypes

import (
	"time"

	"github.com/spillway-go/spillway/internal/protocol/report"
)

// BottleneckList has the routes that a service's agents limit, by descending throughput.
type BottleneckList struct {
	// Agents counts the service's live agents.
	Agents int          `json:"agents"`
	Items  []Bottleneck `json:"items"`
}

// Bottleneck is one route across the agents that limit it. Limit, InFlight and Throughput are sums,
// BaselineMS is the median, and State and Signal are those of the most agents.
type Bottleneck struct {
	report.Bottleneck
	// Agents counts the agents that limit the route, and Outliers those of them that have Outlier set.
	Agents   int `json:"agents"`
	Outliers int `json:"outliers"`
	// Replicas lists the outliers first, and then the others by ID.
	Replicas []ReplicaLimit `json:"replicas"`
}

// ReplicaLimit is one agent's limit on a route.
type ReplicaLimit struct {
	Agent string `json:"agent"`
	report.RouteLimit
	// Share is the agent's fraction of the route's total limit.
	Share float64 `json:"share"`
	// Outlier says how the agent differs from the others, if it does.
	Outlier string `json:"outlier,omitempty"`
}

// MemoryList has the agents that have a memory limit or shed for memory. Those that shed the most are
// first, and then those that require the highest fraction of their limit.
type MemoryList struct {
	// Agents counts the service's live agents, Total those that Items would have without a limit on its
	// length, and Shedding those that shed for memory.
	Agents   int             `json:"agents"`
	Total    int             `json:"total"`
	Shedding int             `json:"shedding"`
	Items    []ReplicaMemory `json:"items"`
}

// ReplicaMemory is one agent's memory. Its LimitBytes is 0 if only the buffer budget sheds.
type ReplicaMemory struct {
	Agent string `json:"agent"`
	report.Memory
	// Shed is the requests a second that are rejected with the reason memory.
	Shed float64 `json:"shed"`
}

// GlobalStoreList has the agents that have a store of global counters or a global rule. Those that are
// degraded are first.
type GlobalStoreList struct {
	// Total counts the agents that Items would have without a limit on its length.
	Total    int `json:"total"`
	Degraded int `json:"degraded"`
	// Summary says whether global limits are in effect. It is empty if Total is 0.
	Summary string         `json:"summary"`
	Items   []ReplicaStore `json:"items"`
}

// ReplicaStore is one agent's store of global counters.
type ReplicaStore struct {
	Agent string `json:"agent"`
	report.GlobalStore
	// Since is when Degraded last changed, or when the agent started, on the control plane's clock.
	Since time.Time `json:"since"`
}

// AgentSetting is a value from the flags or Config of some of a service's agents.
type AgentSetting struct {
	report.LocalSetting
	// Agents counts the live agents that have the value, and AgentIDs names up to three of them.
	Agents   int      `json:"agents"`
	AgentIDs []string `json:"agent_ids"`
}
