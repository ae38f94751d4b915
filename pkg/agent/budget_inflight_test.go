package agent_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/llmtest"
	"github.com/spillway-go/spillway/pkg/adapter"
	"github.com/spillway-go/spillway/pkg/agent"
)

func TestCallsWithoutAnOutputLimitReserveTheUsualOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		r := newFixture(t, fmt.Sprintf(longBudget, "scope: local", byTokens+", escalate: {block_after: 2, for: 1h}"), agent.Config{}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery != "" {
				<-release
			}
			llmtest.Provider(w, r)
		})
		post := func(query string, output int) *httptest.ResponseRecorder {
			return r.serve(newPostRequest(providerPaths[0]+query, jsonType, `{"model": "m", "input": "一二三"}`, llmtest.Output, strconv.Itoa(output)))
		}
		post("", 190)
		for range 5 {
			go post("?wait", 90)
			synctest.Wait()
		}
		for range 3 {
			refusal := post("", 90)
			assert.Equal(t, "a call beside five that may use the rest", fmt.Sprint(refusal.Code, " ", refusal.Header().Get("Retry-After")), "429 1")
		}
		close(release)
		synctest.Wait()
		assert.Equal(t, "remaining after the settlements", r.assertBudgetRemaining(), 1000-200-5*100)
		assert.Equal(t, "the next call", post("", 290).Code, http.StatusOK)
		assert.Equal(t, "the retry delay with no call in flight is short", post("", 1).Header().Get("Retry-After") == "1", false)
	})
}

func testStreamIsChargedAsItArrives(t *testing.T, start newBudgetFixture, through route) {
	c := newCaller(start(t, byTokens), through, llmtest.Provider)
	response := c.open(t.Context(), providerPaths[0], strings.Replace(streamedCall, `"max_tokens"`, `"ignored"`, 1), llmtest.Output, "2000", llmtest.StallAfter, "1400")
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for range 2 * 1400 {
		lines.Scan()
	}
	assert.Equal(t, "a call beside a stream that has used the budget", c.post(providerPaths[0], plainCall), http.StatusTooManyRequests)
}

func TestABatchIsChargedForItsInputFile(t *testing.T) {
	r := newFixture(t, fmt.Sprintf(longBudget, "scope: local", llmtest.BudgetFields), agent.Config{}, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, map[string]string{
			"/v1/files":           `{"id": "file-1", "object": "file", "bytes": 400000, "purpose": "batch", "status": "processed"}`,
			"/v1/batches":         `{"id": "batch_1", "object": "batch", "input_file_id": "file-1", "status": "validating"}`,
			"/v1/batches/batch_1": `{"id": "batch_1", "object": "batch", "status": "completed", "usage": {"input_tokens": 80000, "output_tokens": 500}}`,
		}[r.URL.Path])
	})
	r.assertStatus(http.StatusOK, newPostRequest("/v1/files", "application/octet-stream", "content"))
	assert.Equal(t, "used by the upload", 300_000-r.assertBudgetRemaining(), 0)
	r.assertStatus(http.StatusOK, newPostRequest("/v1/batches", jsonType, `{"input_file_id": "file-1"}`))
	assert.Equal(t, "used by the start", 300_000-r.assertBudgetRemaining(), 100_000+16_384)
	r.assertStatus(http.StatusOK, newGetRequest("/v1/batches/batch_1"))
	assert.Equal(t, "used by the result", 300_000-r.assertBudgetRemaining(), 80_500)
}

// The budget covers two predicted outputs, and a part of a third.
func testFirstBurstReservesPredictedOutput(t *testing.T, start newBudgetFixture) {
	const callCount, budget, expectedAdmissions = 20, 3000, 3
	r := start(t, fmt.Sprintf("rate: %d, cost: llm.input_tokens + llm.output_tokens", budget))
	release, outcomes := make(chan struct{}), make(chan string, callCount)
	handler := r.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		outcomes <- "admitted"
		<-release
		llmtest.Provider(w, r)
	}))
	var calls sync.WaitGroup
	for range callCount {
		calls.Go(func() {
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, newPostRequest(providerPaths[0], jsonType, `{"model": "m", "input": "一二三"}`, llmtest.Output, "890"))
			if response.Code != http.StatusOK {
				outcomes <- fmt.Sprint(response.Code, " retry after ", response.Header().Get("Retry-After"))
			}
		})
	}
	counts := map[string]int{}
	for range callCount {
		counts[<-outcomes]++
	}
	close(release)
	calls.Wait()
	assert.Equal(t, "outcomes", fmt.Sprint(counts), fmt.Sprint(map[string]int{"admitted": expectedAdmissions, "429 retry after 1": callCount - expectedAdmissions}))
	assert.Equal(t, "remaining after the settlements", r.assertBudgetRemaining(), budget-expectedAdmissions*900)
}

func TestPredictedOutputIsRefundedIfTheCallIsNotMetered(t *testing.T) {
	request := agent.Request{Method: http.MethodPost, Path: providerPaths[0], Body: []byte(`{"model": "m", "input": "一二三"}`)}
	for fields, expectedUsage := range map[string]float64{
		"breaker: {force: open}":   0,     // A later stage rejects the call.
		"breaker: {force: closed}": 3 + 1, // The adapter creates no recorder, so the estimate stays charged.
	} {
		r := newFixture(t, fmt.Sprintf(longBudget, "scope: local", byTokens+", "+fields), agent.Config{}, handleHello)
		call := r.Begin(t.Context(), request, adapter.Options{})
		call.End(adapter.Result{Status: http.StatusOK})
		assert.Equal(t, "usage with "+fields, 1000-r.assertBudgetRemaining(), expectedUsage)
	}
}
