package telemetry

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/engine"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

func TestJournalLogsEachChangeOnce(t *testing.T) {
	var log bytes.Buffer
	j := Journal{Logger: slog.New(slog.NewTextHandler(&log, nil))}
	for _, step := range []struct {
		controller, breaker string
		shedForCPU          uint64
		expected            string
	}{
		{"open", "closed", 0, ""},
		{"probing", "closed", 0, ""},
		{"limiting", "closed", 0, `WARN msg="overload control is limiting" signal=queueing why=because`},
		{"probing", "closed", 0, ""},
		{"limiting", "open", 0, `WARN msg="the breaker is open" rule=api`},
		{"open", "open", 0, `INFO msg="overload control stopped limiting"`},
		{"open", "closed", 0, `INFO msg="the breaker is closed" rule=api`},
		{"open", "closed", 5, `WARN msg="the CPU gate is shedding"`},
		{"open", "closed", 9, ""},
		{"open", "closed", 9, `INFO msg="the CPU gate stopped limiting"`},
		{"open", "closed", 9, ""},
	} {
		log.Reset()
		j.Note(engine.Stats{
			Controllers: []report.Controller{{State: step.controller, Signal: "queueing", Why: "because"}},
			Rules:       []engine.RuleStats{{RuleReport: report.RuleReport{Rule: "api", Breaker: step.breaker}}},
			Decisions:   []report.Count{{Outcome: "shed", Reason: "cpu", N: step.shedForCPU}},
		})
		assert.Equal(t, "lines", strings.Count(log.String(), "\n"), min(len(step.expected), 1))
		if !strings.Contains(log.String(), step.expected) {
			t.Errorf("at %+v, logged %q", step, &log)
		}
	}
}
