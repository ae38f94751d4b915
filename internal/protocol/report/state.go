package report

// Bottleneck is a route on which an agent enforces a concurrency limit.
type Bottleneck struct {
	// Rule is empty for a route of the service's own controller.
	Rule  string `json:"rule,omitempty"`
	Route string `json:"route"`
	RouteLimit
}

// RouteLimit is the concurrency limit of one route.
type RouteLimit struct {
	// State is probing, limiting or stalled. Signal is as in Controller.
	State  string `json:"state"`
	Signal string `json:"signal,omitempty"`
	// Limit may be fractional.
	Limit      float64 `json:"limit"`
	InFlight   int     `json:"in_flight"`
	BaselineMS float64 `json:"baseline_ms"`
	// Throughput is in successes a second.
	Throughput float64 `json:"throughput"`
}

// Baseline is the median of a route's baselines on the agents that shed on it.
type Baseline struct {
	// Rule and Route are as in Bottleneck.
	Rule       string  `json:"rule,omitempty"`
	Route      string  `json:"route"`
	BaselineMS float64 `json:"baseline_ms"`
}

// Memory is the state of an agent's memory gate.
type Memory struct {
	LimitBytes      float64 `json:"limit_bytes"`
	RequiredBytes   float64 `json:"required_bytes"`
	BytesPerRequest float64 `json:"bytes_per_request"`
	// Capacity is the number of requests in flight that fit.
	Capacity float64 `json:"capacity"`
	InFlight int     `json:"in_flight"`
	Queued   int     `json:"queued"`
}

// The values of GlobalStore.Kind.
const (
	RedisStore  = "redis"
	GossipStore = "gossip"
	NoStore     = "none"
)

// GlobalStore describes how an agent counts the rules with scope: global.
type GlobalStore struct {
	Kind string `json:"kind"`
	// Rules counts the global rules whose mode is not off.
	Rules int `json:"rules"`
	// Degraded reports that the agent does not share its counts with every other agent. Why is the cause,
	// and Effect is what the global rules do instead.
	Degraded bool   `json:"degraded"`
	Why      string `json:"why,omitempty"`
	Effect   string `json:"effect,omitempty"`
	// Seconds is the time since Degraded last changed, or since the agent started.
	Seconds float64 `json:"seconds"`
}

// The values of LocalSetting.Effect.
const (
	// SettingApplied is a value that is in effect, whatever the service's settings have.
	SettingApplied = "applied"
	// SettingAdded is a list that is in effect together with that of the service's settings.
	SettingAdded = "added"
	// SettingReplaced is a value that the service's settings replace.
	SettingReplaced = "replaced"
)

// LocalSetting is a value from an agent's own flags or Config.
type LocalSetting struct {
	// Name is the field of the service's settings, such as trusted_proxies, or health_paths.
	Name string `json:"name"`
	// Source is the flag or the field of Config.
	Source string `json:"source"`
	Value  string `json:"value"`
	Effect string `json:"effect"`
}
