package apitypes

import (
	"time"

	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rules"
)

// Service summarizes one service: its rules, its agents and its recent traffic.
type Service struct {
	Name string `json:"name"`
	// Mode is the less enforcing of the service's own setting and that of _all.
	Mode Mode `json:"mode"`
	// EffectiveMode is the most enforcing mode of any live agent, or Mode if there is none.
	EffectiveMode Mode `json:"effective_mode"`
	// ModeWarning describes the agents whose own configuration makes them less enforcing than Mode.
	ModeWarning string `json:"mode_warning,omitempty"`
	Documents   int    `json:"documents"`
	Rules       int    `json:"rules"`
	Overrides   int    `json:"overrides"`
	// Invalid counts the documents, overrides, settings and malformed keys that have a problem.
	Invalid int `json:"invalid"`
	// Revision is that of the newest change that the service's agents should have.
	Revision int64 `json:"revision"`
	// Agents counts the reporting agents, and Stale those that lag or could not apply a value. Silent
	// counts those that stopped reporting without a final report.
	Agents int `json:"agents"`
	Stale  int `json:"stale"`
	Silent int `json:"silent"`
	// Traffic is in requests a second.
	Traffic      Traffic  `json:"traffic"`
	OpenBreakers []string `json:"open_breakers"`
	// ShadowBreakers has those of OpenBreakers that reject nothing, because of their rule's or agents' mode.
	ShadowBreakers []string `json:"shadow_breakers,omitempty"`
	// Why names the gates that shed, and has the service controller's explanation from the most loaded agent.
	Why string `json:"why"`
	// ShedWhy is Why without a controller that has no limit, and with the most loaded rule's that has one.
	ShedWhy string `json:"shed_why,omitempty"`
	// IsSheddingOrigin reports that the service has the role origin in the call graph of all services.
	IsSheddingOrigin bool `json:"shedding_origin,omitempty"`
	// AgentProblem is the first problem that an agent reports beyond a value in etcd, such as an outage of Redis.
	AgentProblem string `json:"trouble,omitempty"`
}

// Traffic splits requests by outcome.
type Traffic struct {
	Allowed  float64 `json:"allowed"`
	Delayed  float64 `json:"delayed"`
	Refused  float64 `json:"refused"`
	Shed     float64 `json:"shed"`
	Fallback float64 `json:"fallback"`
	// Shadow counts the allowed requests that enforce mode would have rejected.
	Shadow float64 `json:"shadow"`
	// ShedByBreaker is the part of Shed that open breakers rejected.
	ShedByBreaker float64 `json:"shed_by_breaker,omitzero"`
}

// ServicePage is a page of services, by name. A service exists while it has an entry or an agent.
type ServicePage struct {
	Items []Service `json:"items"`
	Next  string    `json:"next,omitempty"`
}

// ServiceDetail is a Service with its controllers and problems.
type ServiceDetail struct {
	Service
	// Controllers merges each adaptive controller across the agents: limits and request counts are sums,
	// signals are maxima, and text fields come from the most loaded agent.
	Controllers []report.Controller `json:"controllers"`
	// Problems holds the first 100 problems that the control plane or an agent found.
	Problems []report.Problem `json:"problems"`
	Settings ServiceSettings  `json:"settings"`
}

// ServiceSettings has the active settings of a service and of _all, and the result of merging them.
type ServiceSettings struct {
	Own       rules.Settings `json:"own"`
	Shared    rules.Settings `json:"shared"`
	Effective rules.Settings `json:"effective"`
	// Agents has the values that the live agents take from their own configuration.
	Agents []AgentSetting `json:"agents"`
}

// AgentState is the health of an agent.
type AgentState string

// The states of an agent.
const (
	Current AgentState = "current"
	Stale   AgentState = "stale"
	Silent  AgentState = "silent"
)

// Agent is one agent's last report.
type Agent struct {
	ID      string     `json:"id"`
	Service string     `json:"service"`
	Host    string     `json:"host"`
	Version string     `json:"version"`
	State   AgentState `json:"state"`
	// Why is the reason that the agent is stale or silent.
	Why         string              `json:"why"`
	Mode        string              `json:"mode"`
	Revision    int64               `json:"revision"`
	FirstSeen   time.Time           `json:"first_seen"`
	LastSeen    time.Time           `json:"last_seen"`
	Problems    []report.Problem    `json:"problems"`
	Signals     report.Signals      `json:"signals"`
	Controllers []report.Controller `json:"controllers"`
	// Breakers maps a rule to its breaker's state.
	Breakers map[string]string `json:"breakers"`
	// Traffic is in requests a second.
	Traffic Traffic `json:"traffic"`
}

// AgentPage is a page of agents, by service and ID.
type AgentPage struct {
	Items []Agent `json:"items"`
	Next  string  `json:"next,omitempty"`
	Total int     `json:"total"`
}

// Rollout is the propagation status of a change.
type Rollout struct {
	Revision int64 `json:"revision"`
	Applied  int   `json:"applied"`
	// Agents counts the reporting agents. The rollout is complete when Applied equals it.
	Agents int `json:"agents"`
	// Stale names up to 100 of the agents that have not applied the change.
	Stale []StaleAgent `json:"stale"`
	// ModeWarning describes the agents that enforce nothing, whether or not they have applied the change.
	ModeWarning string `json:"mode_warning,omitempty"`
}

// StaleAgent is an agent that has not applied a change.
type StaleAgent struct {
	ID      string `json:"id"`
	Service string `json:"service"`
	Host    string `json:"host"`
	Why     string `json:"why"`
}

// Series holds time series for charts. Each has a value for each of Times, which is null where no agent
// reported.
type Series struct {
	// Step is the seconds between Times, which are Unix seconds, oldest first.
	Step  int     `json:"step"`
	Times []int64 `json:"times"`
	// Decisions has a column for each outcome and reason seen.
	Decisions []DecisionSeries `json:"decisions"`
	// Limit and InFlight are sums over the agents; Limit is null while there is none.
	Limit    []*float64 `json:"limit"`
	InFlight []*float64 `json:"in_flight"`
	Queued   []*float64 `json:"queued"`
	// Each signal is the maximum over the agents.
	P99MS     []*float64 `json:"p99_ms"`
	LatencyMS []*float64 `json:"latency_ms"`
	CPU       []*float64 `json:"cpu"`
	Load      []*float64 `json:"load"`
	ErrorRate []*float64 `json:"error_rate"`
	// Memory is null for agents without a memory limit.
	Memory           []*float64 `json:"memory"`
	LocalDemand      []*float64 `json:"local_demand"`
	DependencyDemand []*float64 `json:"dependency_demand"`
	// Targets holds the active targets; those not set are 0.
	Targets  report.Signals  `json:"targets"`
	Breakers []BreakerSeries `json:"breakers"`
	// Changes has the newest 100 changes in the window, those of _all included.
	Changes []Change `json:"changes"`
}

// DecisionSeries is one kind of decision, in requests a second.
type DecisionSeries struct {
	Outcome string `json:"outcome"`
	Reason  string `json:"reason"`
	// Shadow marks what would have happened; those requests are counted as allowed too.
	Shadow bool       `json:"shadow"`
	Values []*float64 `json:"values"`
}

// BreakerSeries is the worst state of a rule's breaker on any agent.
type BreakerSeries struct {
	Rule string `json:"rule"`
	// States are closed, half_open, open, or empty where nothing was reported.
	States []string `json:"states"`
}

// RuleMetricsPage ranks rules by the requests that they matched in a window.
type RuleMetricsPage struct {
	Step  int           `json:"step"`
	Times []int64       `json:"times"`
	Items []RuleMetrics `json:"items"`
	// These estimate the service's requests that overload control rejected in the last minute.
	ShedRoutes     []report.KeyCount `json:"shed_routes"`
	ShedPriorities []report.KeyCount `json:"shed_priorities"`
}

// RuleMetrics holds one rule's metrics. A rule of _all is named _all/<name>.
type RuleMetrics struct {
	Rule string `json:"rule"`
	// Totals counts the requests in the window.
	Totals Traffic `json:"totals"`
	// Hits, Rejected and Shadow count requests for each of Times, for a heat map.
	Hits     []float64 `json:"hits"`
	Rejected []float64 `json:"turned_away"`
	Shadow   []float64 `json:"shadow"`
	// Breaker is the worst state now, and empty for a rule without one.
	Breaker string `json:"breaker"`
	// Busiest and MostRefused are estimates for about the last minute.
	Busiest     []report.KeyCount `json:"busiest"`
	MostRefused []report.KeyCount `json:"most_refused"`
	Version     VersionMetrics    `json:"version"`
}

// VersionMetrics covers only the requests that the newest reported revision of a rule decided.
type VersionMetrics struct {
	// Revision is that of the rule's document, or 0 if the agents do not report it.
	Revision int64 `json:"revision"`
	// Totals counts the requests that were reported from Since on.
	Since  time.Time `json:"since"`
	Totals Traffic   `json:"totals"`
	// MostRefused is an estimate for the last minute.
	MostRefused []report.KeyCount `json:"most_refused"`
}

// LiveEvent is the data of the stream's "live" event, sent at once and then every second.
type LiveEvent struct {
	At time.Time `json:"at"`
	// Etcd is the current etcd error, or empty while etcd is available.
	Etcd     string    `json:"etcd"`
	Services []Service `json:"services"`
}

// ChangeEvent is the data of the stream's "change" event, sent when entries change by any means.
type ChangeEvent struct {
	// Entries lists the changed entries. If Many is set, the list is incomplete and the client must
	// reload.
	Entries []ChangedEntry `json:"entries"`
	Many    bool           `json:"many"`
}

// ChangedEntry is an entry that was written or deleted.
type ChangedEntry struct {
	Ref
	Revision int64 `json:"revision"`
	Deleted  bool  `json:"deleted"`
}
