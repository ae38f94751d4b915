package engine

import (
	"time"

	"github.com/spillway-go/spillway/internal/protocol/report"
)

// SetFleetBaselines gives each controller the baselines of its routes, as the control plane reports them.
func (e *Engine) SetFleetBaselines(baselines []report.Baseline) {
	baselinesByRule := map[string]map[string]time.Duration{}
	for _, b := range baselines {
		if baselinesByRule[b.Rule] == nil {
			baselinesByRule[b.Rule] = map[string]time.Duration{}
		}
		baselinesByRule[b.Rule][b.Route] = time.Duration(b.BaselineMS * float64(time.Millisecond))
	}
	e.controller.SetFleetBaselines(baselinesByRule[""])
	for _, r := range e.snapshot.Load().rules {
		if r.controller != nil {
			r.controller.SetFleetBaselines(baselinesByRule[r.name])
		}
	}
}
