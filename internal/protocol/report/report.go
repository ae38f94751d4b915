// Package report defines the report that an agent sends to the control plane, and its reply.
package report

import "time"

const (
	// ReportFormat is the version of Report and ReportReply. Adding a field
	// does not change it: both sides ignore fields that they do not know.
	ReportFormat = 1
	// ReportPath is where an agent POSTs its Report.
	ReportPath = "/api/v1/reports"
	// ReportInterval is how often an agent reports. It also reports as soon as
	// it has applied a change.
	ReportInterval = time.Second
)

// Limits that bound the size of a report for any traffic and rules.
const (
	MaxReportedRules    = 500
	MaxReportedKeys     = 10
	MaxReportedProblems = 100
	MaxReportedCallers  = 100
	MaxGossipPeers      = 8

	MaxReportedBottlenecks = 20
)

// Report is one agent's state, and its decisions since the previous report. The control plane timestamps
// it on receipt, so clocks need not be synchronized.
type Report struct {
	Format  int    `json:"format"`
	Service string `json:"service"`
	// Agent is unique to one run of one agent.
	Agent   string `json:"agent"`
	Host    string `json:"host"`
	Version string `json:"version"`
	// Dependency marks an agent that wraps outgoing calls, to which no rule of _all applies.
	Dependency bool `json:"dependency,omitempty"`
	// Leaving marks the last report of an agent that is closing.
	Leaving bool `json:"leaving,omitempty"`
	// GossipAddress is the IP address and port at which the agent listens for gossip, if it does.
	GossipAddress string `json:"gossip_address,omitempty"`
	// Seconds is the length of time that the counts cover.
	Seconds float64 `json:"seconds"`
	// Mode is the effective mode: enforce, shadow or off.
	Mode string `json:"mode"`
	// Revision is the etcd revision up to which the agent has seen every change
	// to its rules, overrides and settings. What it could not apply is in Problems.
	Revision int64     `json:"revision"`
	Problems []Problem `json:"problems,omitempty"`

	// Decisions counts each request once, by outcome and reason.
	Decisions []Count `json:"decisions,omitempty"`
	Shed      Shed    `json:"shed,omitzero"`
	// Rules has the rules that matched a request, or whose breaker is not closed.
	Rules       []RuleReport `json:"rules,omitempty"`
	Controllers []Controller `json:"controllers,omitempty"`
	Signals     Signals      `json:"signals"`

	// Bottlenecks has the limited routes with the highest throughput.
	Bottlenecks []Bottleneck `json:"bottlenecks,omitempty"`
	// Memory is the zero value without a memory limit.
	Memory Memory `json:"memory,omitzero"`
	// GlobalStore is nil if the agent has neither a store of global counters nor a rule that needs one.
	GlobalStore   *GlobalStore   `json:"global_store,omitempty"`
	LocalSettings []LocalSetting `json:"local_settings,omitempty"`

	// Callers and Calls are edges of the call graph. Calls is nil unless Dependency is set.
	Callers []Caller `json:"callers,omitempty"`
	Calls   *Calls   `json:"calls,omitempty"`

	// AnswersQueries reports that the agent reads ReportReply.Queries.
	AnswersQueries bool `json:"answers_queries,omitempty"`
	// HeavyKeys has the heaviest keys of global rules whose usage has changed. The control plane keeps
	// their text, which the store of counters does not, beyond the agent's lifetime.
	HeavyKeys []HeavyKey `json:"heavy_keys,omitempty"`
}

// Shed has the most frequent routes and priorities among the requests that overload control rejected.
// The counts are estimates, from a sample.
type Shed struct {
	Routes     []KeyCount `json:"routes,omitempty"`
	Priorities []KeyCount `json:"priorities,omitempty"`
}

// Caller counts the requests of a trusted caller that named itself in its baggage. A caller
// that has stopped is still reported, with no requests.
type Caller struct {
	Service string `json:"service"`
	// Shed is the part of Requests that the reporting agent shed.
	Requests uint64 `json:"requests"`
	Shed     uint64 `json:"shed,omitempty"`
}

// Calls describes the calls of a dependency's agent. The report's Decisions count its attempts.
type Calls struct {
	// Caller is the calling service, and Dependency is its name for what it calls.
	Caller     string `json:"caller"`
	Dependency string `json:"dependency"`
	Propagates bool   `json:"propagates,omitempty"`
	// Shed counts the attempts that the dependency rejected for its own overload, and ShedDownstream
	// those that it rejected for an overload further down.
	Shed           uint64 `json:"shed,omitempty"`
	ShedDownstream uint64 `json:"shed_downstream,omitempty"`
}

// ReportReply is the control plane's response to a Report.
type ReportReply struct {
	Format int `json:"format"`
	// Agents is the number of live agents of the service, this one included.
	Agents int `json:"agents"`
	// GossipPeers has the gossip addresses of up to MaxGossipPeers other live agents of the service.
	GossipPeers []string `json:"gossip_peers,omitempty"`
	// Baselines has the routes on which many of the service's agents shed. A new agent starts from them.
	Baselines []Baseline `json:"baselines,omitempty"`
	// Queries are for this agent to answer, each with a POST to AnswerPath.
	Queries []Query `json:"queries,omitempty"`
}

// Problem is an error that an operator should fix.
type Problem struct {
	// Key and Revision name the value that the agent could not apply, if any.
	Key      string `json:"key,omitempty"`
	Revision int64  `json:"revision,omitempty"`
	// Rule names the rule that cannot work as written, if any.
	Rule    string `json:"rule,omitempty"`
	Message string `json:"message"`
}

// Count is a number of decisions of one kind.
type Count struct {
	// Outcome is allowed, delayed, refused, shed or fallback.
	Outcome string `json:"outcome"`
	// Reason is a value from a small fixed set, such as quota or cpu, and is empty for a normal admission.
	Reason string `json:"reason,omitempty"`
	// Shadow marks the decision that enforce mode would have made. The request was admitted, and is also
	// counted as allowed.
	Shadow bool   `json:"shadow,omitempty"`
	N      uint64 `json:"n"`
}

// RuleReport holds one rule's metrics.
type RuleReport struct {
	Rule string `json:"rule"`
	// Decisions counts the matching requests that were admitted or shed for overload, and those that this rule rejected.
	Decisions []Count `json:"decisions,omitempty"`
	// Revision is that of the rule's document. Superseded is the part of Decisions that earlier revisions made.
	Revision   int64   `json:"revision,omitempty"`
	Superseded []Count `json:"superseded,omitempty"`
	// Busiest and MostRefused are estimates, from a sample of requests.
	Busiest     []KeyCount `json:"busiest,omitempty"`
	MostRefused []KeyCount `json:"most_refused,omitempty"`
	// Breaker is closed, half_open or open, and empty for a rule without one.
	Breaker string `json:"breaker,omitempty"`
	// Shadow reports that the rule's own mode is shadow.
	Shadow bool `json:"shadow,omitempty"`
}

// KeyCount is a number of requests with one key.
type KeyCount struct {
	Key string `json:"key"`
	N   uint64 `json:"n"`
	// Used is the fraction of its limit that the key had used when last seen, from 0 to 1.
	Used float64 `json:"used"`
}

// Controller is the state of one adaptive controller.
type Controller struct {
	// Rule is empty for the service's own controller.
	Rule     string `json:"rule,omitempty"`
	Strategy string `json:"strategy"`
	State    string `json:"state"`
	// Why is a one-sentence explanation for an operator, and Signal is the signal that last changed the
	// limit.
	Why    string `json:"why"`
	Signal string `json:"signal,omitempty"`
	// Limit is the concurrency limit, and 0 while there is none.
	Limit    int `json:"limit"`
	InFlight int `json:"in_flight"`
	Queued   int `json:"queued"`
	// Scale is the fraction of its rate that the rule currently allows.
	Scale      float64 `json:"scale"`
	BaselineMS float64 `json:"baseline_ms"`
	Signals    Signals `json:"signals"`
	// Targets holds the targets that the rule sets; the others are 0.
	Targets Signals `json:"targets"`
}

// Signals are the inputs of overload control. CPU and ErrorRate are fractions, and Load is per core.
type Signals struct {
	P99MS     float64 `json:"p99_ms"`
	LatencyMS float64 `json:"latency_ms"`
	CPU       float64 `json:"cpu"`
	Load      float64 `json:"load"`
	ErrorRate float64 `json:"error_rate"`
	// Memory is the fraction of its memory limit that the process requires, and 0 if it has no limit.
	Memory float64 `json:"memory,omitzero"`
	// LocalDemand is demand ÷ capacity for the agent's own resources, and DependencyDemand for what its requests wait for.
	LocalDemand      float64 `json:"local_demand,omitzero"`
	DependencyDemand float64 `json:"dependency_demand,omitzero"`
}
