package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/pkg/decision"
)

// graph is the call graph at one instant, by node name.
type graph map[string]*node

type node struct {
	apitypes.GraphNode
	rates counts
	// limitedShareSum is the sum of the agents' limitHistory.share, and limitedRoute is one of their routes.
	limitedShareSum    float64
	limitedRoute       string
	outgoing, incoming []*edge
	// dependencies caches the result of getDependencies.
	dependencies map[*node]bool
}

type edge struct {
	apitypes.GraphEdge
	caller, callee *node
}

// dependency is the sum of the agents that wrap one service's calls to another.
type dependency struct {
	report.Calls
	service string
	rates   counts
}

// BuildCallGraph returns the graph that the live agents of services report. If focus is not empty, the
// graph has only the nodes that are connected to that service.
func (f *Fleet) BuildCallGraph(services []string, focus string) apitypes.CallGraph {
	g, dependencies := f.collectNodes(services)
	g.addEdges(dependencies)
	g.assignRoles()

	isIncluded := func(n *node) bool { return len(n.outgoing)+len(n.incoming) > 0 || n.Role != apitypes.NoRole }
	if focus != "" {
		connected := findReachable(g.getNode(focus), (*node).listNeighbors)
		isIncluded = func(n *node) bool { return connected[n] || n.Name == focus }
	}
	out := apitypes.CallGraph{Nodes: []apitypes.GraphNode{}, Edges: []apitypes.GraphEdge{}}
	for _, name := range slices.Sorted(maps.Keys(g)) {
		if n := g[name]; isIncluded(n) {
			out.Nodes = append(out.Nodes, n.GraphNode)
			for _, e := range n.outgoing {
				out.Edges = append(out.Edges, e.GraphEdge)
			}
		}
	}
	slices.SortStableFunc(out.Edges, func(a, b apitypes.GraphEdge) int {
		return cmp.Or(cmp.Compare(a.Caller, b.Caller), cmp.Compare(a.Callee, b.Callee))
	})
	return out
}

// collectNodes returns a graph without edges, and the dependencies of each caller.
func (f *Fleet) collectNodes(services []string) (graph, map[string][]*dependency) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	g, dependencies := graph{}, map[string][]*dependency{}
	for _, name := range services {
		var d *dependency
		for a := range f.service(name).liveAgents {
			switch calls := a.report.Calls; {
			case calls != nil:
				if d == nil {
					d = &dependency{Calls: *calls, service: name}
					dependencies[d.Caller] = append(dependencies[d.Caller], d)
				}
				d.rates.add(&a.rates, 1)
			case !a.report.Dependency:
				g.getNode(name).addAgent(a)
			}
		}
	}
	return g, dependencies
}

// getNode adds the node if necessary.
func (g graph) getNode(name string) *node {
	if g[name] == nil {
		g[name] = &node{GraphNode: apitypes.GraphNode{Name: name, Role: apitypes.NoRole}}
	}
	return g[name]
}

func (n *node) addAgent(a *agent) {
	n.rates.add(&a.rates, 1)
	n.Agents, n.Requests, n.Shed = n.Agents+1, totalCount(n.rates.traffic), n.rates.shed.getTotal()
	n.limitedShareSum += a.limits.share
	if n.limitedRoute == "" || a.limits.share > minLimitedShare {
		n.limitedRoute = a.limits.route
	}
}

// addEdges joins the two ends of each call: a caller reports its dependencies, and a callee its trusted callers.
func (g graph) addEdges(dependencies map[string][]*dependency) {
	callees := map[string][]string{}
	for name, n := range g {
		for caller := range n.rates.callers {
			callees[caller] = append(callees[caller], name)
		}
	}
	for caller, all := range dependencies {
		calleeNames := matchCallees(all, callees[caller])
		for _, d := range all {
			callee := cmp.Or(calleeNames[d], d.Dependency)
			callees[caller] = slices.DeleteFunc(callees[caller], func(name string) bool { return name == callee })
			g.addEdge(apitypes.GraphEdge{
				Caller: caller, Callee: callee, Service: d.service, Calls: totalCount(d.rates.traffic), Rejected: d.rates.rejectedCalls,
				Withheld: d.rates.shed[decision.Overload] + d.rates.shed[decision.Downstream] + d.rates.shed[decision.Breaker],
			})
		}
	}
	for caller, names := range callees {
		for _, callee := range names {
			rates := g[callee].rates.callers[caller]
			g.addEdge(apitypes.GraphEdge{Caller: caller, Callee: callee, Calls: rates.requests, Rejected: rates.shed})
		}
	}
}

func (g graph) addEdge(calls apitypes.GraphEdge) {
	e := &edge{GraphEdge: calls, caller: g.getNode(calls.Caller), callee: g.getNode(calls.Callee)}
	e.caller.outgoing, e.callee.incoming = append(e.caller.outgoing, e), append(e.callee.incoming, e)
}

// matchCallees finds the service behind each of one caller's dependencies, whose names are the caller's
// own choice. callees are the services that report that caller, which only a propagating dependency can
// cause. Each criterion, from the strictest, matches the remaining pairs for which it is unambiguous.
func matchCallees(dependencies []*dependency, callees []string) map[*dependency]string {
	matches := map[*dependency]string{}
	unmatched := slices.DeleteFunc(slices.Clone(dependencies), func(d *dependency) bool { return !d.Propagates })
	callees = slices.Clone(callees)
	for _, isMatch := range []func(callee, dependencyName string) bool{
		func(callee, dependencyName string) bool { return callee == dependencyName },
		strings.Contains,
		func(string, string) bool { return true },
	} {
		for _, d := range slices.Clone(unmatched) {
			candidates := slices.DeleteFunc(slices.Clone(callees), func(callee string) bool { return !isMatch(callee, d.Dependency) })
			if len(candidates) != 1 || slices.ContainsFunc(unmatched, func(other *dependency) bool { return other != d && isMatch(candidates[0], other.Dependency) }) {
				continue
			}
			matches[d] = candidates[0]
			unmatched = slices.DeleteFunc(unmatched, func(other *dependency) bool { return other == d })
			callees = slices.DeleteFunc(callees, func(callee string) bool { return callee == candidates[0] })
		}
	}
	return matches
}

func (n *node) listNeighbors() (neighbors []*node) {
	for _, e := range slices.Concat(n.outgoing, n.incoming) {
		neighbors = append(neighbors, e.caller, e.callee)
	}
	return neighbors
}

// listActiveCallees omits the callees that currently get no calls from n.
func (n *node) listActiveCallees() (callees []*node) {
	for _, e := range n.outgoing {
		if e.Calls > 0 {
			callees = append(callees, e.callee)
		}
	}
	return callees
}

// findReachable returns the nodes that one or more steps of listNext lead to from start.
func findReachable(start *node, listNext func(*node) []*node) map[*node]bool {
	reached := map[*node]bool{}
	for queue := listNext(start); len(queue) > 0; queue = queue[1:] {
		if n := queue[0]; !reached[n] {
			reached[n] = true
			queue = append(queue, listNext(n)...)
		}
	}
	return reached
}
