package spillctl

import (
	"bytes"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

func TestStatusShowsWhatAgentsReport(t *testing.T) {
	p := newTestControlPlane(t)
	token := runJSON[apitypes.NewToken](p.shell, "token", "create", "agents", "--service", "shop").Secret
	body := assert.Must(json.Marshal(report.Report{
		Format: report.ReportFormat, Service: "shop", Agent: "host-1", Mode: "enforce", Seconds: 1,
		Decisions:     []report.Count{{Outcome: "allowed", N: 75}, {Outcome: "shed", Reason: "memory", N: 25}},
		Bottlenecks:   []report.Bottleneck{{Route: "GET /search", RouteLimit: report.RouteLimit{State: "limiting", Limit: 8, BaselineMS: 20}}},
		Memory:        report.Memory{LimitBytes: 100 << 20, RequiredBytes: 90 << 20},
		GlobalStore:   &report.GlobalStore{Kind: report.RedisStore, Rules: 1, Degraded: true, Why: "Redis is unavailable"},
		LocalSettings: []report.LocalSetting{{Name: "jwt_issuer", Source: "--jwt-issuer", Value: "own", Effect: report.SettingReplaced}},
	}))
	// The agent is reported again for each command, so that it cannot become silent on a slow machine.
	sendReport := func() {
		request := assert.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, p.URL+report.ReportPath, bytes.NewReader(body)))
		request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
		response := assert.Must(http.DefaultClient.Do(request))
		defer response.Body.Close()
		assert.Equal(t, "the report's status", response.StatusCode, http.StatusOK)
	}
	for _, expected := range []string{
		"shop     origin  It sheds 25% of requests (memory).",
		"GET /search is limited on 1 of 1 agent: total limit 8.0, median baseline 20.0 ms",
		"host-1  90 MiB    100 MiB",
		"Global limits have fallen back on 1 of 1 agent.",
		"--jwt-issuer  own    1       replaced",
	} {
		sendReport()
		p.assertOutput(expected, "status", "shop")
	}
	sendReport()
	assert.Equal(t, "shed for memory", runJSON[statusResult](p.shell, "status", "shop").Memory.Items[0].Shed, 25)
	p.assertExit(exitUsage, "--limit is 0", "status", "shop", "--limit=0")
}
