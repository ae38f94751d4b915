package fleet

import (
	"math"
	"slices"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/pkg/decision"
)

// minRateSeconds is the minimum interval over which a rate is computed. The report that follows a rule
// change can cover a few milliseconds.
const minRateSeconds = 0.5

// counts holds an agent's counts, or the same as rates a second.
type counts struct {
	traffic apitypes.Traffic
	// shed has the requests that overload control or a breaker rejected, with or without a fallback.
	// shadowShed has those that it would have rejected in enforce mode.
	shed, shadowShed countsByReason
	// rejectedCalls has the attempts that a dependency rejected, for any overload.
	rejectedCalls float64
	callers       map[string]callerCounts
}

type countsByReason [decision.ReasonCount]float64

type callerCounts struct{ requests, shed float64 }

func (c *countsByReason) getTotal() (total float64) {
	for _, count := range c {
		total += count
	}
	return total
}

func countReport(r *report.Report) (c counts) {
	for _, count := range r.Decisions {
		addOutcome(&c.traffic, kindOf(count), float64(count.N))
		reason, _ := decision.ParseReason(count.Reason)
		switch {
		case count.Outcome == decision.Delayed.String(), reason.Class() != decision.ClassOverload && reason.Class() != decision.ClassBreaker:
		case count.Shadow:
			c.shadowShed[reason] += float64(count.N)
		default:
			c.shed[reason] += float64(count.N)
		}
	}
	if r.Calls != nil {
		c.rejectedCalls = float64(r.Calls.Shed) + float64(r.Calls.ShedDownstream)
	}
	for _, caller := range r.Callers {
		c.addCaller(caller.Service, callerCounts{float64(caller.Requests), float64(caller.Shed)}, 1)
	}
	return c
}

func (c *counts) add(other *counts, scale float64) {
	addTraffic(&c.traffic, other.traffic, scale)
	for reason := range c.shed {
		c.shed[reason] += other.shed[reason] * scale
		c.shadowShed[reason] += other.shadowShed[reason] * scale
	}
	c.rejectedCalls += other.rejectedCalls * scale
	for name, caller := range other.callers {
		c.addCaller(name, caller, scale)
	}
}

// addCaller ignores a new name beyond report.MaxReportedCallers.
func (c *counts) addCaller(name string, added callerCounts, scale float64) {
	if c.callers == nil {
		c.callers = map[string]callerCounts{}
	}
	if sum, ok := c.callers[name]; ok || len(c.callers) < report.MaxReportedCallers {
		c.callers[name] = callerCounts{sum.requests + added.requests*scale, sum.shed + added.shed*scale}
	}
}

// rateMeter converts the counts of an agent's reports to rates.
type rateMeter struct {
	rates          counts
	pending        counts
	pendingSeconds float64
}

func (m *rateMeter) record(r *report.Report) {
	m.pending.add(new(countReport(r)), 1)
	m.pendingSeconds += r.Seconds
	if m.pendingSeconds >= minRateSeconds {
		var rates counts
		rates.add(&m.pending, 1/m.pendingSeconds)
		*m = rateMeter{rates: rates}
	}
}

// limitHistorySeconds is the time constant of limitHistory.share.
const limitHistorySeconds = 5

// limitHistory smooths whether an agent has a limit other than a downstream limit. Behind a caller's limit,
// that changes from second to second.
type limitHistory struct {
	// share is an exponentially weighted share of time, and route is the route that was limited last. It is
	// empty for a limit on all routes.
	share float64
	route string
}

func (h *limitHistory) record(r *report.Report) {
	weight := math.Exp(-r.Seconds / limitHistorySeconds)
	h.share *= weight
	downstream := decision.Downstream.String()
	if index := slices.IndexFunc(r.Bottlenecks, func(b report.Bottleneck) bool { return b.Signal != downstream }); index >= 0 {
		h.share, h.route = h.share+1-weight, r.Bottlenecks[index].Route
	} else if slices.ContainsFunc(r.Controllers, func(c report.Controller) bool { return c.State == "limiting" && c.Signal != downstream }) {
		h.share, h.route = h.share+1-weight, ""
	}
}
