package main

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/testing/llmtest"
	"github.com/spillway-go/spillway/pkg/agent"
)

func TestEachCustomerHasABudget(t *testing.T) {
	provider := httptest.NewServer(http.HandlerFunc(llmtest.Provider))
	defer provider.Close()
	upstream, _ := url.Parse(provider.URL)
	a, err := agent.New(t.Context(), agent.Config{Service: "llm-gateway", RulesFile: "rules.yaml", Remote: true})
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	for _, call := range []struct {
		key      string
		expected int
	}{{"demo-acme", 200}, {"demo-acme", 429}, {"demo-sakura", 200}, {"stolen", 401}} {
		r := httptest.NewRequest(http.MethodPost, "/v1/responses", strings.NewReader(`{"model": "large-1", "input": "Hello", "stream": true}`))
		r.Header.Set("Authorization", "Bearer "+call.key)
		r.Header.Set(llmtest.Input, "1000000")
		w := httptest.NewRecorder()
		gateway(a, upstream, "secret").ServeHTTP(w, r)
		if w.Code != call.expected {
			t.Errorf("%s: got %d %s, expected %d", call.key, w.Code, w.Body, call.expected)
		}
	}
	if d, _ := a.Remaining("monthly-dollars", "sakura"); d.Remaining != 196.9997 {
		t.Errorf("%v dollars are left, expected 196.9997", d.Remaining)
	}
}
