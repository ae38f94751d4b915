package decision_test

import (
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/decision"
)

// This test lists everything that a new reason needs besides its constant.
func TestEveryReasonIsComplete(t *testing.T) {
	readFile := func(path string) string { return string(assert.Must(os.ReadFile("../../" + path))) }
	manual, alerts := readFile("docs/sdk.md"), readFile("deploy/prometheus/alerts.yaml")
	exported := regexp.MustCompile(`(?m)^\tReason\w+ += decision\.`).FindAllString(readFile("pkg/agent/types.go"), -1)
	assert.Equal(t, "Reason constants in pkg/agent/types.go", len(exported), int(decision.ReasonCount)-1)

	for reason := decision.NoReason + 1; reason < decision.ReasonCount; reason++ {
		parsed, _ := decision.ParseReason(reason.String())
		if parsed != reason || reason.Class() == "" || reason.Sentence() == "" || reason.HTTPStatus() < 400 || reason.GRPCCode() == 0 {
			t.Errorf("reason %d has no complete row with a unique name in reason.go", uint8(reason))
			continue
		}
		if !strings.Contains(manual, fmt.Sprintf("| `%s` | %d |", reason, reason.HTTPStatus())) {
			t.Errorf("the table in docs/sdk.md has no row for %s with status %d", reason, reason.HTTPStatus())
		}
		// A Redis outage has an alert of its own.
		needsAlert := reason.Class() == decision.ClassOverload || reason.Class() == decision.ClassQuota && reason != decision.RedisDown
		if needsAlert && !regexp.MustCompile(`reason=~"[^"]*\b`+reason.String()+`\b`).MatchString(alerts) {
			t.Errorf("no alert in deploy/prometheus/alerts.yaml selects the reason %s", reason)
		}
	}
}

func ExampleDecision_LogValue() {
	omitTime := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}
	d := decision.Decision{Outcome: decision.Refused, Reason: decision.Concurrency, Rule: "api", Retry: time.Second}
	slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: omitTime})).Info("checked", "d", d)
	slog.New(slog.NewJSONHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: omitTime})).Info("checked", "reason", d.Reason)
	fmt.Println(d)
	// Output:
	// level=INFO msg=checked d.outcome=refused d.reason=concurrency d.rule=api d.retry=1s
	// {"level":"INFO","msg":"checked","reason":"concurrency"}
	// refused by rule "api": too many requests with this key are in progress; retry in 1s
}
