package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/pkg/decision"
)

// minLimitedShare is the share of recent time for which a service's agents must have limited a route for
// it to count as overloaded. A healthy service has an occasional probe.
const minLimitedShare = 0.2

// assignRoles finds where shedding begins. A caller's limit often sheds the excess before it reaches the
// bottleneck, so an origin need not shed anything itself.
func (g graph) assignRoles() {
	var overloaded []*node
	for _, n := range g {
		if n.describeOverload() != "" {
			overloaded = append(overloaded, n)
		}
	}
	// A callee's overload explains its callers'. The nodes of a cycle do not explain each other's.
	origins := slices.DeleteFunc(slices.Clone(overloaded), func(n *node) bool {
		return !n.shedsForOwnCause() && slices.ContainsFunc(overloaded, func(other *node) bool { return n.dependsOn(other) && !other.dependsOn(n) })
	})
	slices.SortFunc(origins, func(a, b *node) int { return cmp.Compare(a.Name, b.Name) })

	involved := map[*node]bool{}
	for _, n := range g {
		if n.isAffected() {
			involved[n] = true
			if n.mayBeCausedByCallee() {
				maps.Copy(involved, n.getDependencies())
			}
		}
	}
	for n := range involved {
		if slices.Contains(origins, n) {
			n.Role, n.Why = apitypes.Origin, n.describeOverload()
		} else {
			n.markPassesOn(origins)
		}
	}
}

// getDependencies returns the nodes that n currently calls, directly or not.
func (n *node) getDependencies() map[*node]bool {
	if n.dependencies == nil {
		n.dependencies = findReachable(n, (*node).listActiveCallees)
	}
	return n.dependencies
}

func (n *node) dependsOn(other *node) bool { return n.getDependencies()[other] }

// shedsForOwnCause reports whether most of the shedding of n is for its CPU, its memory, or a breaker that
// no failing call explains.
func (n *node) shedsForOwnCause() bool {
	shed := &n.rates.shed
	own := shed[decision.CPU] + shed[decision.Memory]
	if n.getFailedCallRate() == 0 {
		own += shed[decision.Breaker]
	}
	return own > shed[decision.Overload]+shed[decision.Downstream]
}

func (n *node) mayBeCausedByCallee() bool {
	return n.rates.shed[decision.Overload]+n.rates.shed[decision.Downstream]+n.rates.shed[decision.Deadline]+n.getFailedCallRate() > 0
}

// isAffected reports whether n sheds, or makes calls that are rejected. A request that arrives too late is
// shed for its deadline without any overload, so that reason counts only while n limits a route.
func (n *node) isAffected() bool {
	return n.Shed > n.rates.shed[decision.Deadline] || n.Shed > 0 && n.isLimited() || n.getFailedCallRate() > 0
}

func (n *node) isLimited() bool { return n.limitedShareSum > minLimitedShare*float64(n.Agents) }

func (n *node) getFailedCallRate() (rate float64) {
	for _, e := range n.outgoing {
		rate += e.Rejected + e.Withheld
	}
	return rate
}

// describeOverload returns the evidence that n is overloaded, or "" if there is none.
func (n *node) describeOverload() string {
	var calls, rejected, withheld float64
	for _, e := range n.incoming {
		calls, rejected, withheld = calls+e.Calls, rejected+e.Rejected, withheld+e.Withheld
	}
	switch {
	case hasOverloadReason(n.rates.shed):
		return "It sheds " + n.describeShed(n.rates.shed) + "."
	case n.Shed == 0 && rejected > 0:
		return fmt.Sprintf("It responds with 503 to %s of calls.", formatPercent(rejected/max(calls, rejected)))
	case withheld > 0:
		return fmt.Sprintf("It is slow or failing, so its callers do not send %s of their calls.", formatPercent(withheld/calls))
	case hasOverloadReason(n.rates.shadowShed):
		return "Without shadow mode, it would shed " + n.describeShed(n.rates.shadowShed) + "."
	case n.isLimited() && n.limitedRoute == "":
		return "It is at its concurrency limit."
	case n.isLimited():
		return fmt.Sprintf("Requests to %s queue inside it.", n.limitedRoute)
	}
	return ""
}

func hasOverloadReason(shed countsByReason) bool {
	shed[decision.Downstream], shed[decision.Deadline] = 0, 0
	return shed.getTotal() > 0
}

// describeShed returns text such as "40% of requests (overload, deadline)", with the most frequent reason first.
func (n *node) describeShed(shed countsByReason) string {
	var reasons []decision.Reason
	for reason := range decision.ReasonCount {
		if shed[reason] > 0 {
			reasons = append(reasons, reason)
		}
	}
	slices.SortStableFunc(reasons, func(a, b decision.Reason) int { return cmp.Compare(shed[b], shed[a]) })
	var names []string
	for _, reason := range reasons {
		names = append(names, reason.String())
	}
	return fmt.Sprintf("%s of requests (%s)", formatPercent(shed.getTotal()/max(n.Requests, shed.getTotal())), strings.Join(names, ", "))
}

// markPassesOn leaves n without a role if nothing that it calls is overloaded.
func (n *node) markPassesOn(origins []*node) {
	for _, origin := range origins {
		if n.dependsOn(origin) {
			n.Origins = append(n.Origins, origin.Name)
		}
	}
	effect := "It sheds nothing"
	switch {
	case n.Shed > 0:
		effect = "It sheds " + n.describeShed(n.rates.shed)
	case n.getFailedCallRate() > 0:
		effect = "Some of its calls are rejected"
	}
	switch {
	case len(n.Origins) > 0:
		n.Role, n.Why = apitypes.PassesOn, fmt.Sprintf("%s. It depends on %s.", effect, strings.Join(n.Origins, ", "))
	case n.rates.shed[decision.Downstream] > 0:
		n.Role, n.Why = apitypes.PassesOn, effect+", because its handler responds with 503. No service in the graph explains that."
	}
}
