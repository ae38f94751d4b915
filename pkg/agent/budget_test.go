package agent_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-go/spillway/internal/request/llm"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/llmtest"
	"github.com/spillway-go/spillway/pkg/agent"
)

// newBudgetFixture returns an agent whose rule "budget" has the given fields, and a window that
// outlasts the test.
type newBudgetFixture func(t *testing.T, fields string) *fixture

const (
	longBudget = "{name: budget, algorithm: fixed_window, period: 3650d, %s, %s}"
	byTokens   = "rate: 1000, cost: llm.input_tokens + llm.output_tokens"
)

func TestLocalBudgets(t *testing.T) {
	testBudgets(t, func(t *testing.T, fields string) *fixture {
		return newFixture(t, fmt.Sprintf(longBudget, "scope: local", fields), agent.Config{}, handleHello)
	})
}

func testBudgets(t *testing.T, start newBudgetFixture) {
	t.Run("five reservations", func(t *testing.T) { testFiveReservations(t, start) })
	t.Run("first burst", func(t *testing.T) { testFirstBurstReservesPredictedOutput(t, start) })
	for name, through := range map[string]route{"middleware": throughMiddleware, "transport": throughTransport} {
		t.Run(name+"/debt", func(t *testing.T) { testStreamIntoDebt(t, start, through) })
		t.Run(name+"/usage", func(t *testing.T) { testUsageIsCharged(t, start, through) })
		t.Run(name, func(t *testing.T) {
			llmtest.RunSuite(t, func(t *testing.T) llmtest.Gateway {
				c := newCaller(start(t, llmtest.BudgetFields), through, llmtest.Provider)
				return llmtest.Gateway{Client: c.client, URL: c.base, GetRemaining: c.assertBudgetRemaining}
			})
		})
		t.Run(name+"/long stream", func(t *testing.T) { testStreamIsChargedAsItArrives(t, start, through) })
		t.Run(name+"/hang up", func(t *testing.T) { testDisconnectIsCharged(t, start, through) })
	}
}

func (r *fixture) assertBudgetRemaining() float64 {
	d, _ := r.Remaining("budget", "")
	return d.Remaining
}

func testFiveReservations(t *testing.T, start newBudgetFixture) {
	r := start(t, "rate: 100")
	winners := make(chan agent.Reservation, 5)
	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() {
			if holder := r.Reserve(t.Context(), agent.Request{}, 60); holder.Admitted() {
				winners <- holder
			} else {
				holder.Settle(0)
			}
		})
	}
	calls.Wait()
	assert.Equal(t, "admitted", len(winners), 1)
	holder := <-winners
	assert.Equal(t, "left while reserved", r.assertBudgetRemaining(), 40)
	assert.Equal(t, "left, by the settle", holder.Settle(58).Remaining, 42)
	assert.Equal(t, "left, by a second settle", holder.Settle(1).Remaining, 42)
	assert.Equal(t, "left", r.assertBudgetRemaining(), 42)
	assert.Equal(t, "left after a late charge", r.Charge(t.Context(), agent.Request{}, 40).Remaining, 2)
	r.Charge(t.Context(), agent.Request{}, 40)
	assert.Equal(t, "reason in debt", r.Reserve(t.Context(), agent.Request{}, 1).Reason, agent.ReasonQuota)
}

// A route is an adapter between the client and a provider.
type route func(r *fixture, provider string) (client *http.Client, base string)

func throughMiddleware(r *fixture, provider string) (*http.Client, string) {
	upstream, _ := url.Parse(provider)
	gateway := httptest.NewServer(r.Middleware(httputil.NewSingleHostReverseProxy(upstream)))
	r.Cleanup(gateway.Close)
	return gateway.Client(), gateway.URL
}

func throughTransport(r *fixture, provider string) (*http.Client, string) {
	client := &http.Client{Transport: r.Transport(new(http.Transport))}
	r.Cleanup(client.CloseIdleConnections)
	return client, provider
}

type caller struct {
	*fixture
	client *http.Client
	base   string
}

func newCaller(r *fixture, through route, provider http.HandlerFunc) caller {
	server := httptest.NewServer(provider)
	r.Cleanup(server.Close)
	client, base := through(r, server.URL)
	return caller{r, client, base}
}

// open takes alternating header names and values. It returns a rejection by the transport as status
// 429.
func (c caller) open(ctx context.Context, path, body string, header ...string) *http.Response {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, c.base+path, strings.NewReader(body))
	req.Header.Set("Accept-Encoding", "identity")
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	response, err := c.client.Do(req)
	if err != nil && strings.Contains(err.Error(), `refused by rule "budget"`) {
		return &http.Response{StatusCode: http.StatusTooManyRequests, Body: http.NoBody}
	} else if err != nil {
		c.Fatal(err)
	}
	return response
}

func (c caller) post(path, body string, header ...string) (status int) {
	response := c.open(c.Context(), path, body, header...)
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

const (
	// promptBody is estimated at 3 input tokens and 100 output tokens.
	promptBody   = `{"model": "m", "input": "一二三", "max_tokens": 100`
	plainCall    = promptBody + `}`
	silentCall   = promptBody + `, "stream": true}`
	streamedCall = promptBody + `, "stream": true, "stream_options": {"include_usage": true}}`
)

var providerPaths = []string{"/v1/chat/completions", "/v1/responses", "/v1/messages"}

func testStreamIntoDebt(t *testing.T, start newBudgetFixture, through route) {
	c := newCaller(start(t, byTokens), through, llmtest.Provider)
	assert.Equal(t, "first call", c.post(providerPaths[0], streamedCall, llmtest.Input, "1000", llmtest.Output, "200"), http.StatusOK)
	assert.Equal(t, "next call", c.post(providerPaths[0], streamedCall), http.StatusTooManyRequests)
}

func testUsageIsCharged(t *testing.T, start newBudgetFixture, through route) {
	c := newCaller(start(t, byTokens), through, llmtest.Provider)
	costs := func(expected float64, path, body, encoding string) {
		before := c.assertBudgetRemaining()
		c.post(path, body, "Accept-Encoding", encoding)
		assert.Equal(t, fmt.Sprint(path, body, encoding), before-c.assertBudgetRemaining(), expected)
	}
	for _, encoding := range []string{"identity", "gzip"} {
		for _, path := range providerPaths {
			costs(10+20, path, plainCall, encoding)
			costs(10+20, path, streamedCall, encoding)
		}
		costs(10+20, providerPaths[0], silentCall, encoding)
		costs(0, "/v1/unknown", plainCall, encoding)
	}
}

func testDisconnectIsCharged(t *testing.T, start newBudgetFixture, through route) {
	c := newCaller(start(t, byTokens), through, llmtest.Provider)
	response := c.open(t.Context(), providerPaths[0], streamedCall, llmtest.StallAfter, "7")
	// The provider never ends this stream, so these events arrive only if it is not buffered.
	lines := bufio.NewScanner(response.Body)
	for range 2 * 7 {
		lines.Scan()
	}
	assert.Equal(t, "left during the stream", c.assertBudgetRemaining(), 1000-103)
	response.Body.Close()
	for deadline := time.Now().Add(time.Minute); c.getMetric("llm_calls_without_usage_total") == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	assert.Equal(t, "calls without usage", c.getMetric("llm_calls_without_usage_total"), 1)
	assert.Equal(t, "left", c.assertBudgetRemaining(), 1000-103)
}

func TestBodyThatCannotBeInspectedPassesIntact(t *testing.T) {
	const fields = `rate: 1e9, cost: llm.input_tokens, match: {when: 'not has(body.skip)'}`
	for _, through := range []route{throughMiddleware, throughTransport} {
		for _, body := range []string{"not JSON at all", `{"input": "` + strings.Repeat("x", llm.MaxBody) + `"}`} {
			r := newFixture(t, fmt.Sprintf(longBudget, "scope: local", fields), agent.Config{}, handleHello)
			c := newCaller(r, through, func(w http.ResponseWriter, r *http.Request) {
				if got, _ := io.ReadAll(r.Body); string(got) != body {
					w.WriteHeader(http.StatusTeapot)
				}
			})
			assert.Equal(t, "status", c.post("/", body), http.StatusOK)
			assert.Equal(t, "charge", 1e9-r.assertBudgetRemaining(), float64(len(body)/3+1))
		}
	}
}

func TestRequestsTokensAndMoneyCombine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(15*time.Hour - time.Minute) // to a minute before midnight in Tokyo
		r := newFixture(t, `
- {name: requests, rate: 10, period: 1m}
- {name: tokens, rate: 5000, period: 1m, cost: llm.input_tokens + llm.output_tokens}
- {name: money, rate: 2, period: day, timezone: Asia/Tokyo, scope: local, prices: {m: {input: 100, output: 500}}}`, agent.Config{}, handleHello)
		remainingQuota := func() string {
			var remainingQuota []float64
			for _, rule := range []string{"requests", "tokens", "money"} {
				d, _ := r.Remaining(rule, "")
				remainingQuota = append(remainingQuota, d.Remaining)
			}
			return fmt.Sprint(remainingQuota)
		}
		reserve := func() agent.TokenReservation {
			return r.ReserveTokens(t.Context(), agent.Request{}, agent.LLM{Model: "m", InputTokens: 1000, OutputTokens: 2000})
		}
		holder := reserve()
		assert.Equal(t, "reserved", remainingQuota(), "[9 2000 0.9]")
		assert.Equal(t, "a second at once", reserve().Admitted(), false)
		holder.Settle(agent.LLM{InputTokens: 900, OutputTokens: 100})
		assert.Equal(t, "settled", remainingQuota(), "[9 4000 1.86]")
		r.ChargeTokens(t.Context(), agent.Request{}, agent.LLM{InputTokens: 100})
		assert.Equal(t, "charged late", remainingQuota(), "[9 3900 1.85]")

		// A reservation from one day is not refunded to the next.
		holder = reserve()
		time.Sleep(time.Minute)
		reserve()
		holder.Settle(agent.LLM{})
		assert.Equal(t, "the next day", remainingQuota(), "[9 2000 0.9]")
	})
}

func TestCountWhenRefundsABudgetOnce(t *testing.T) {
	r := newFixture(t, fmt.Sprintf(longBudget, "scope: local", byTokens+", count_when: response.status == 201"), agent.Config{}, llmtest.Provider)
	r.Charge(t.Context(), agent.Request{}, 500)
	r.assertStatus(http.StatusOK, httptest.NewRequest(http.MethodPost, providerPaths[0], strings.NewReader(plainCall)))
	assert.Equal(t, "left", r.assertBudgetRemaining(), 500)
}

func TestCallWithoutUsageIsReported(t *testing.T) {
	r := newFixture(t, fmt.Sprintf(longBudget, "scope: local", byTokens), agent.Config{KeepModelRequests: true}, llmtest.Provider)
	r.assertStatus(http.StatusOK, httptest.NewRequest(http.MethodPost, providerPaths[0], strings.NewReader(silentCall)))
	assert.Equal(t, "left", r.assertBudgetRemaining(), 1000-103)
	assert.Equal(t, "calls without usage", r.getMetric("llm_calls_without_usage_total"), 1)
	assert.Equal(t, "problems", r.getMetric("problems"), 1)
}

func TestJobIsNotRefundedToALaterWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, "{name: budget, algorithm: fixed_window, period: 1h, "+llmtest.BudgetFields+"}", agent.Config{}, llmtest.Provider)
		r.assertStatus(http.StatusOK, httptest.NewRequest(http.MethodPost, providerPaths[1], strings.NewReader(`{"model": "m", "background": true}`)))
		time.Sleep(time.Hour)
		r.Charge(t.Context(), agent.Request{}, 100_000)
		r.assertStatus(http.StatusOK, newGetRequest(llmtest.JobPath))
		assert.Equal(t, "left", r.assertBudgetRemaining(), 200_000)
	})
}

func TestNoContentTypeEscapesABudget(t *testing.T) {
	c := newCaller(newFixture(t, fmt.Sprintf(longBudget, "scope: local", byTokens), agent.Config{}, handleHello), throughMiddleware, llmtest.Provider)
	c.post(providerPaths[0], plainCall, "Content-Type", "application/grpc")
	assert.Equal(t, "left", c.assertBudgetRemaining(), 1000-30)
}
