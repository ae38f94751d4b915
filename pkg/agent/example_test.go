package agent_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/spillway-go/spillway/pkg/agent"
)

func Example() {
	a, err := agent.New(context.Background(), agent.Config{Service: "checkout", RulesFile: "testdata/rules.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()
	handler := a.Middleware(http.NotFoundHandler())

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 404 1
	// 404 0
	// 429 0
}

func ExampleAgent_Admit() {
	ctx := context.Background()
	a, err := agent.New(ctx, agent.Config{Service: "mailer", RulesFile: "testdata/rules.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()

	for range 3 {
		permit := a.Admit(ctx, agent.Request{Attrs: map[string]string{"customer": "acme"}})
		fmt.Println(permit.Outcome, "by", permit.Rule)
		if permit.Admitted() {
			permit.Done(nil) // After the work, with its error.
		}
	}
	// Output:
	// allowed by per-customer
	// allowed by per-customer
	// refused by per-customer
}

func ExampleAgent_Reserve() {
	ctx := context.Background()
	a, err := agent.New(ctx, agent.Config{Service: "render", RulesFile: "testdata/budget.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()

	reservation := a.Reserve(ctx, agent.Request{}, 2)
	fmt.Println(reservation.Outcome, "with", reservation.Remaining, "left")
	settled := reservation.Settle(0.75) // After the work, with its actual cost.
	fmt.Println("settled with", settled.Remaining, "left")
	// Output:
	// allowed with 3 left
	// settled with 4.25 left
}

func ExampleAgent_Transport() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "60")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()

	ctx := context.Background()
	a, err := agent.New(ctx, agent.Config{Service: "checkout"})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()
	payments, err := a.Dependency(ctx, "payments")
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: payments.Transport(server.Client().Transport)}

	for range 2 {
		response, err := client.Get(server.URL)
		if refusal, ok := errors.AsType[*agent.Error](err); ok {
			fmt.Println("rejected locally:", refusal.Decision.Reason)
		} else if err == nil {
			fmt.Println("sent:", response.Status)
			response.Body.Close()
		}
	}
	// Output:
	// sent: 429 Too Many Requests
	// rejected locally: quota
}
