package main

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"time"

	"github.com/spillway-go/spillway/pkg/agent"
)

const (
	poolSize, poolLatency   = 2, 50 * time.Millisecond
	holdBytes, holdDuration = 4 << 20, 2 * time.Second
)

// newHandler responds with 200 on every path but these:
//
//	/fail  responds with 500
//	/pool  waits for one of poolSize slots, and holds it for poolLatency
//	/hold  holds holdBytes for holdDuration
//
// If next is not empty, every request is instead passed on to that URL.
func newHandler(ctx context.Context, a *agent.Agent, next string) (http.HandlerFunc, error) {
	if next != "" {
		return newCallingHandler(ctx, a, next)
	}
	pool := make(chan struct{}, poolSize)
	return func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/fail":
			w.WriteHeader(http.StatusInternalServerError)
		case "/pool":
			pool <- struct{}{}
			time.Sleep(poolLatency)
			<-pool
		case "/hold":
			buffer := make([]byte, holdBytes)
			time.Sleep(holdDuration)
			runtime.KeepAlive(buffer)
		}
	}, nil
}

func newCallingHandler(ctx context.Context, a *agent.Agent, next string) (http.HandlerFunc, error) {
	dependency, err := a.Dependency(ctx, "next", agent.Propagate)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: dependency.Transport(nil)}
	return func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(sendRequest(r.Context(), client, next+r.URL.Path))
	}, nil
}

// sendRequest returns the status of the response, or 503 if there is none.
func sendRequest(ctx context.Context, client *http.Client, url string) int {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return http.StatusServiceUnavailable
	}
	response, err := client.Do(request)
	if err != nil {
		return http.StatusServiceUnavailable
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body) // This allows the connection to be reused.
	return response.StatusCode
}
