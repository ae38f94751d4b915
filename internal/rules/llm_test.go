package rules

import (
	"slices"
	"strings"
	"testing"
)

func parseSingleRule(t *testing.T, text string) *Rule {
	t.Helper()
	parsed, err := Parse("budget", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return parsed[0]
}

func TestPrices(t *testing.T) {
	r := parseSingleRule(t, `
rate: 10
prices:
  small: {input: 0.15, output: 0.6}
  large-*: {input: 3, output: 15, cached_input: 0.3, cache_write: 3.75}
  large-next-*: {input: 5, output: 10}
  free: {input: 0, output: 0}`)
	for expected, call := range map[string]*LLM{
		"0.00045":  {Model: "Small", InputTokens: 1000, OutputTokens: 500},
		"0.0105":   {Model: "large-1", InputTokens: 1000, OutputTokens: 500},
		"0.01":     {Model: "large-next-1", InputTokens: 1000, OutputTokens: 500},
		"0.001725": {Model: "large-1", InputTokens: 1000, CachedInputTokens: 500, CacheWriteTokens: 100},
		"0.6":      {Model: "large-1", InputTokens: 100_000, CacheWriteTokens: 100_000, CacheWrite1hTokens: 100_000},
		"0.0125":   {Model: "small-print", InputTokens: 1000, OutputTokens: 500},
		"0.000001": {Model: "small", InputTokens: 1},
		"0.015":    {InputTokens: -1000, OutputTokens: 1000},
		"0":        nil,
	} {
		var e Eval
		e.Reset(&Request{LLM: call}, nil)
		if got := r.Charge(&e, r.Limit.Cost).String(); got != expected {
			t.Errorf("%+v costs %s, expected %s", call, got, expected)
		}
	}
	if !r.Needs.Has(NeedsLLM) || !r.Limit.Cost.Metered() {
		t.Error("prices do not turn metering on")
	}
}

func TestInvalidBudgets(t *testing.T) {
	for text, expected := range map[string]string{
		"cost: llm.cost":         "needs the rule to have prices",
		"cost: llm.total_tokens": "llm.output_tokens",
		"prices: {m: {input: 1, output: 2}}, cost: llm.input_tokens":      "prices has no effect",
		"prices: {m: {input: 1, output: 2}}, match: {when: llm.cost > 1}": "only be used in cost",
		"prices: {m: {input: 1}}":                                         "both input and output",
		"prices: {m: {input: 2.5e-6, output: 2}}":                         "the price of a million, 2.5",
		"prices: {m: 3}":                       "a price must be a mapping",
		"prices: {}":                           "a price for each model",
		"prices: {a*b: {input: 1, output: 2}}": "not a valid model name",
		"prices: {m: {input: 1, output: 2}, M: {input: 1, output: 2}}": "already has a price",
	} {
		if _, err := Parse("budget", []byte("{rate: 1, "+text+"}")); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", text, err, expected)
		}
	}
}

func TestReads(t *testing.T) {
	r := parseSingleRule(t, `{match: {path: /a, when: attrs.plan == "free"}, key: "{ip}", rate: 1, cost: attrs.n + attrs.n}`)
	expected := []Read{{"path", false}, {"attrs.plan", false}, {"ip", false}, {"attrs.n", true}}
	if got := r.Reads(); !slices.Equal(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}
