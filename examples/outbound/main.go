// Command outbound calls a dependency that starts to hang. The calls time out,
// then the breaker opens, and the last successful response is served throughout. From
// the repository's root:
//
//	go run ./examples/outbound
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/spillway-go/spillway/pkg/agent"
)

func main() {
	ctx := context.Background()
	a, err := agent.New(ctx, agent.Config{Service: "checkout"})
	check(err)
	defer a.Close()
	prices, err := a.Dependency(ctx, "prices", func(c *agent.Config) { c.RulesFile = "examples/outbound/rules.yaml" })
	check(err)
	client := &http.Client{Transport: prices.Transport(nil)}

	server := httptest.NewServer(respondOnceThenHang())
	defer server.Close()
	for range 5 {
		response, err := client.Get(server.URL + "/tea")
		check(err)
		price, err := io.ReadAll(response.Body)
		check(err)
		response.Body.Close()
		fmt.Printf("%s fallback=%q reason=%q\n", price, response.Header.Get("X-Spillway-Fallback"), response.Header.Get("X-Spillway-Reason"))
	}
}

func respondOnceThenHang() http.HandlerFunc {
	var responded atomic.Bool
	return func(w http.ResponseWriter, r *http.Request) {
		if responded.Swap(true) {
			<-r.Context().Done()
		}
		fmt.Fprint(w, "4.50")
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
