package engine

import (
	"strings"

	"github.com/spillway-go/spillway/pkg/adaptive"
)

// maxRouteBytes bounds a route's name, which a client may have chosen.
const maxRouteBytes = 200

var priorityNames = map[adaptive.Priority]string{adaptive.Critical: "critical", adaptive.High: "high", adaptive.Normal: "normal", adaptive.Low: "low"}

// shedMetrics estimates which requests overload control rejects.
type shedMetrics struct{ routes, priorities topKeys }

// recordShed counts a request that overload control rejected for its route, its priority, and each of its
// rules other than the rejecting one.
func (ev *evaluation) recordShed() {
	for i := range ev.matches {
		if m := &ev.matches[i]; !m.isAdditional && m != ev.rejectingMatch {
			metrics := m.rule.metrics.get()
			metrics.decisions.add(ev.stripe, &ev.decision)
			if m.lacksKey {
				ev.recordMissingKey(m, &metrics.inputs)
			}
		}
	}
	if !ev.engine.cfg.TopKeys {
		return
	}
	shed := &ev.engine.shed
	weight := shed.routes.sampleWeight(ev.nextRandom())
	if weight == 0 {
		return
	}
	var buffer [maxRouteBytes]byte
	shed.priorities.tryRecord(append(buffer[:0], priorityNames[ev.priority]...), weight, 0)
	route := ev.appendRouteName(buffer[:0])
	shed.routes.tryRecord(route[:min(len(route), maxRouteBytes)], weight, 0)
}

// appendRouteName appends the controller's name for the route. If every request of the route has been shed
// before the controller, it appends the framework's name, or else the method and the first segment of the
// path, because later segments may be IDs or credentials.
func (ev *evaluation) appendRouteName(name []byte) []byte {
	req := &ev.eval.Request
	if controller := ev.getController(); controller != nil {
		if known := controller.RouteName(ev.now.Elapsed, &adaptive.Request{Method: req.Method, Path: req.Path, Route: ev.route}); known != "" {
			return append(name, known...)
		}
	}
	if ev.route != "" {
		return append(name, ev.route...)
	}
	if req.Method != "" {
		name = append(append(name, req.Method...), ' ')
	}
	if _, rest, _ := strings.Cut(strings.TrimPrefix(req.Path, "/"), "/"); rest != "" {
		return append(append(name, strings.TrimSuffix(req.Path, rest)...), "**"...)
	}
	return append(name, req.Path...)
}
