package sidecar_test

import (
	"encoding/json"
	"net/http"
	"sync"
	"testing"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/llmtest"
)

const tokenBudget = "{rate: 1000, cost: llm.input_tokens + llm.output_tokens, algorithm: fixed_window, period: 3650d, scope: local}"

type budgetResponse struct {
	status      int
	Reservation string
	Remaining   float64
}

func (r *fixture) spend(path, body string) budgetResponse {
	reply := r.post(path, body)
	a := budgetResponse{status: reply.status}
	if err := json.Unmarshal([]byte(reply.body), &a); err != nil {
		r.t.Error(err)
	}
	return a
}

func TestReserveThenSettle(t *testing.T) {
	r := start(t, "{rate: 100, algorithm: fixed_window, period: 3650d, scope: local}")
	winners := make(chan string, 5)
	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() {
			if a := r.spend("/v1/reserve", `{"cost": 60}`); a.status == http.StatusOK {
				winners <- a.Reservation
			}
		})
	}
	calls.Wait()
	if len(winners) != 1 {
		t.Fatalf("%d were admitted, expected 1", len(winners))
	}
	settle := `{"reservation": "` + <-winners + `", `
	assert.Equal(t, "of the other kind", r.spend("/v1/settle", settle+`"llm": {}}`).status, http.StatusBadRequest)
	assert.Equal(t, "with no amount", r.spend("/v1/settle", settle+`"cost": null}`).status, http.StatusBadRequest)
	assert.Equal(t, "negative", r.spend("/v1/settle", settle+`"cost": -1}`).status, http.StatusBadRequest)
	assert.Equal(t, "settled", r.spend("/v1/settle", settle+`"cost": 58}`), budgetResponse{200, "", 42})
	assert.Equal(t, "settled again", r.spend("/v1/settle", settle+`"cost": 0}`), budgetResponse{200, "", 42})
	assert.Equal(t, "left", r.spend("/v1/peek", `{}`).Remaining, 42)
	assert.Equal(t, "unknown", r.spend("/v1/settle", `{"reservation": "x", "cost": 0}`).status, http.StatusNotFound)
	assert.Equal(t, "charged late", r.spend("/v1/charge", `{"cost": 50}`), budgetResponse{200, "", 0})
	assert.Equal(t, "in debt", r.spend("/v1/check", `{}`).status, http.StatusTooManyRequests)
}

func TestReserveEstimatesABody(t *testing.T) {
	r := start(t, tokenBudget)
	held := r.spend("/v1/reserve", `{"body": {"input": "一二三", "max_tokens": 100}}`)
	assert.Equal(t, "reserved", held.Remaining, 897)
	assert.Equal(t, "settled", r.spend("/v1/settle", `{"reservation": "`+held.Reservation+`", "llm": {"input_tokens": 5, "output_tokens": 15}}`).Remaining, 980)
	assert.Equal(t, "charged late", r.spend("/v1/charge", `{"llm": {"output_tokens": 80}}`).Remaining, 900)
}

func TestProxySettlesAStream(t *testing.T) {
	const call = `{"model": "m", "input": "hello", "stream": true}`
	r := start(t, tokenBudget, proxyTo(startUpstream(t, llmtest.Provider).URL))
	assert.Equal(t, "first call", r.post("/v1/messages", call, llmtest.Input+": 1000", llmtest.Output+": 200").status, http.StatusOK)
	assert.Equal(t, "next call", r.post("/v1/messages", call).status, http.StatusTooManyRequests)
}

func TestProxyChargesEveryFormOfCall(t *testing.T) {
	llmtest.RunSuite(t, func(t *testing.T) llmtest.Gateway {
		r := start(t, "{algorithm: fixed_window, period: 3650d, scope: local, "+llmtest.BudgetFields+"}", proxyTo(startUpstream(t, llmtest.Provider).URL))
		getRemaining := func() float64 {
			var decision struct{ Remaining float64 }
			assert.OK(t, json.Unmarshal([]byte(send(t, http.MethodPost, "http://"+r.CheckAddr+"/v1/charge", `{"llm": {}}`).body), &decision))
			return decision.Remaining
		}
		return llmtest.Gateway{Client: noKeepAliveClient, URL: "http://" + r.Addr, GetRemaining: getRemaining}
	})
}
