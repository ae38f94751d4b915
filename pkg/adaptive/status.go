package adaptive

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Status describes what a Limiter is doing.
type Status struct {
	Strategy Strategy
	// State is open (no limit), probing, limiting, stalled, observing or ramping.
	State string
	// Signal names what moved the limit last, and is empty if nothing has.
	Signal string
	// Why is one sentence for an operator.
	Why string
	// Limit is the sum of the limited routes' limits, rounded up, or the limit on
	// all routes if that is lower. It is 0 while there is none.
	Limit, InFlight, Queued int
	Scale                   float64
	// Baseline is the latency without queueing of the limited routes, or else of all.
	Baseline         time.Duration
	Signals, Targets Signals
}

// state is a phase as Status shows it. A Limiter shows the highest state of its routes.
type state int

const (
	stateOpen state = iota
	stateObserving
	stateProbing
	stateLimiting
	stateStalled
)

func (s state) String() string {
	return [...]string{"open", "observing", "probing", "limiting", "stalled"}[s]
}

func (c *controller) state() state {
	switch p := c.phase.(type) {
	case *observing:
		return stateObserving
	case *probing:
		return stateProbing
	case *limiting:
		if c.episode.isSustained() {
			return stateLimiting
		}
		return stateProbing
	case *stalled:
		return stateStalled
	case *starting:
		if p.hangLimit > 0 {
			return stateStalled
		}
	}
	return stateOpen
}

// Status reports what the Limiter is doing, and why.
func (l *Limiter) Status(now time.Duration) Status {
	l.queues.mu.Lock()
	defer l.queues.mu.Unlock()
	now = l.clampTime(now)
	if l.monitor.isDue(now) {
		l.review(now)
	}
	l.advanceQueues(now)
	config := l.config.Load()
	s := Status{Strategy: config.Strategy, Queued: l.queues.length, Scale: l.Scale(), Signals: l.monitor.signals, Targets: config.Targets}
	if p := config.Process; p != nil {
		s.Signals.CPU, s.Signals.Load = p.CPU(), p.Load()
	}
	s.describeRoutes(l.routes.all)
	s.describeDownstreamLimits(l.routes.all)
	s.describeTotalLimit(int(l.totalLimit.Load()), config.Max, &l.targets)
	return s
}

func (s *Status) describeRoutes(all []*route) {
	highest := stateOpen
	for _, r := range all {
		s.InFlight += r.counters.read().inFlight()
		highest = max(highest, r.controller.state())
	}
	routes := slices.DeleteFunc(slices.Clone(all), func(r *route) bool { return r.controller.state() != highest })
	slices.SortStableFunc(routes, func(a, b *route) int {
		return cmp.Compare(b.controller.throughput.rate(), a.controller.throughput.rate())
	})
	var limit, rate, effective float64
	for _, r := range routes {
		c := &r.controller
		s.Signal = cmp.Or(s.Signal, c.signal)
		limit += c.steadyLimit()
		weight := max(c.throughput.rate(), minLimit)
		rate, effective = rate+weight, effective+weight*c.baseline.mean
	}
	s.State = highest.String()
	if rate > 0 {
		s.Baseline = toDuration(effective / rate)
	}
	if highest >= stateProbing {
		s.Limit = int(math.Ceil(limit))
	}

	baseline := formatLatency(s.Baseline)
	switch {
	case highest == stateObserving:
		s.Why = fmt.Sprintf("More requests are in flight than the baseline of %v explains; in shadow, the excess is counted and not shed.", baseline)
	case highest == stateProbing:
		s.Why = fmt.Sprintf("More requests were in flight than the baseline of %v explains, so a limit is being tried on %s; some may wait.", baseline, listRoutes(routes, nameRoute))
	case highest == stateLimiting:
		s.Why = fmt.Sprintf("More concurrency would only queue inside the service, so %s.", listRoutes(routes, describeLimit))
	case highest == stateStalled:
		s.Why = fmt.Sprintf("Requests to %s are not succeeding, so only a few are admitted until one does.", listRoutes(routes, nameRoute))
	case s.Signal == "slower":
		s.Why = fmt.Sprintf("No limit: latency rose, but a lower limit did not reduce it, so the baseline is now %v.", baseline)
	default:
		s.Why = "No limit: requests take their usual time, and there is no backlog."
	}
}

// steadyLimit is the limit apart from a periodic probe.
func (c *controller) steadyLimit() float64 {
	if p, ok := c.phase.(*limiting); ok {
		return max(p.loop.current, c.settings.minLimit)
	}
	return c.limit()
}

// describeTotalLimit replaces the routes' account if the limit on all of them is lower.
func (s *Status) describeTotalLimit(limit, maximum int, targets *targetController) {
	suspended, isSuspended := targets.findSuspended()
	if limit == 0 || limit == math.MaxInt || s.Limit != 0 && s.Limit < limit {
		if isSuspended && s.State == stateOpen.String() {
			s.Signal = suspended.String()
			s.Why = fmt.Sprintf("The %s target was missed even at the least limit, so load is not the cause and nothing is shed for it.", suspended)
		}
		return
	}
	s.Limit = limit
	switch {
	case limit == maximum && s.InFlight < limit:
		s.Why = fmt.Sprintf("No overload; the configured maximum of %d at once applies.", limit)
	case limit == maximum:
		s.State, s.Signal = "limiting", "max"
		s.Why = fmt.Sprintf("The configured maximum of %d at once is reached.", limit)
	case targets.ramping:
		s.State, s.Signal = "ramping", "restart"
		s.Why = fmt.Sprintf("Starting again from a low limit, now %d, which doubles while the service stays healthy.", limit)
	default:
		s.State, s.Signal = "limiting", targets.missed.String()
		s.Why = fmt.Sprintf("The %s target was missed, so requests are held to %d at once.", targets.missed, limit)
	}
}

func nameRoute(r *route) string { return r.name }

func describeLimit(r *route) string {
	limit := r.controller.steadyLimit()
	text := fmt.Sprintf("%.0f", limit)
	if limit < 10 {
		text = fmt.Sprintf("%.2g", limit)
	}
	return fmt.Sprintf("%s is held to %s at once to keep latency near %v", r.name, text, formatLatency(r.controller.baseline.times(1)))
}

// listRoutes joins the descriptions of the first maxNamedRoutes routes.
func listRoutes(routes []*route, describe func(*route) string) string {
	var parts []string
	for _, r := range routes[:min(len(routes), maxNamedRoutes)] {
		parts = append(parts, describe(r))
	}
	text := strings.Join(parts, ", and ")
	if len(routes) > len(parts) {
		text += fmt.Sprintf(" (and likewise %d more routes)", len(routes)-len(parts))
	}
	return text
}

// formatLatency rounds to two significant digits.
func formatLatency(d time.Duration) string {
	unit := math.Pow10(int(math.Log10(float64(d+10))) - 1)
	return d.Round(time.Duration(unit)).String()
}
