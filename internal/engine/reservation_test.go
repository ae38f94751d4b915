package engine

import (
	"slices"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/limiter"
)

func TestReportsFollowASettlement(t *testing.T) {
	parsed, err := rules.Parse("budget", []byte(`{key: "{attrs.user}", rate: 1000, period: 1h, algorithm: sliding_log, cost: llm.output_tokens}`))
	if err != nil {
		t.Fatal(err)
	}
	store, _ := limiter.NewStore(0)
	e, err := New(Config{Store: store, TopKeys: true})
	if err != nil {
		t.Fatal(err)
	}
	e.SetRules([]rules.NamedRule{{Name: "budget", Rule: parsed[0]}}, rules.Settings{})
	var now limiter.Time
	assertBusiestKeys := func(expected ...report.KeyCount) {
		t.Helper()
		now = now.Add(time.Second)
		if got := e.Stats(now, true).Rules[0].Busiest; !slices.Equal(got, expected) {
			t.Errorf("got %+v, expected %+v", got, expected)
		}
	}
	for _, step := range []struct {
		output            int64
		reserved, settled float64
	}{{100, 0.5, 0.1}, {800, 0.6, 0.9}} {
		_, reservation := e.Reserve(now, &rules.Request{Attrs: map[string]string{"user": "a"}, LLM: &rules.LLM{OutputTokens: 500}}, &Options{})
		assertBusiestKeys(report.KeyCount{Key: "a", N: 1, Used: step.reserved})
		reservation.Settle(now, Usage{LLM: &rules.LLM{OutputTokens: step.output}})
		assertBusiestKeys(report.KeyCount{Key: "a", Used: step.settled})
		assertBusiestKeys()
	}
}
