package apitypes

// CallGraph has the services that call each other or shed, by name, and the calls between them.
type CallGraph struct {
	Nodes []GraphNode `json:"nodes"`
	Edges []GraphEdge `json:"edges"`
}

// SheddingRole is a service's part in the current shedding.
type SheddingRole string

// The values of GraphNode.Role.
const (
	// NoRole is a service that is not overloaded, and whose calls are not rejected.
	NoRole SheddingRole = "none"
	// Origin is a service at which shedding begins.
	Origin SheddingRole = "origin"
	// PassesOn is a service that sheds, or whose calls are rejected or slow, because of one that it calls.
	PassesOn SheddingRole = "passes_on"
)

// GraphNode is a service, or a dependency that has no agent.
type GraphNode struct {
	Name string `json:"name"`
	// Agents is 0 if no agent reports under Name, or if the user may not read that service.
	Agents int `json:"agents"`
	// Requests and Shed are in requests a second. Shed includes open breakers, and the fallbacks for both.
	Requests float64      `json:"requests"`
	Shed     float64      `json:"shed"`
	Role     SheddingRole `json:"role"`
	// Why is the evidence for Role.
	Why string `json:"why,omitempty"`
	// Origins names the origins that a service with the role passes_on calls, directly or not.
	Origins []string `json:"origins,omitempty"`
}

// GraphEdge has the calls from one node to another, in calls a second.
type GraphEdge struct {
	Caller string `json:"caller"`
	Callee string `json:"callee"`
	// Service is the name under which the caller's dependency reports. It is empty if only the callee reports the calls.
	Service string `json:"service,omitempty"`
	// Calls includes Rejected, which the callee shed or responded to with 503, and Withheld, which the
	// caller's concurrency limit or breaker for the dependency did not send.
	Calls    float64 `json:"calls"`
	Rejected float64 `json:"rejected"`
	Withheld float64 `json:"withheld"`
}
