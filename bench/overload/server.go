package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

// The harness and its server exchange JSON values over the server's standard input
// and output. The server sends its replicas' addresses and receives time zero. It
// then sends a limitSample every sampleInterval, and exits when its input closes.
type limitSample struct {
	At time.Duration
	// Limit is the sum of the replicas' concurrency limits.
	Limit int
	// Calls and LeafAttempts are the cumulative counts of a callGraph.
	Calls, LeafAttempts int64
}

// serve runs every replica of s, each with its own listener and instance of l.
func serve(s scenario, l limiter, databaseURL string) error {
	directory, err := os.MkdirTemp("", "overload")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)

	// Listeners accept only after service is set, which requires time zero.
	var service http.HandlerFunc
	var restarts []func() error
	ready := make(chan struct{})
	listen := func(next http.Handler) (address string, getLimit func() int, err error) {
		var handler atomic.Pointer[limitedHandler]
		restart := func() error {
			h, err := l.wrap(s, directory, next)
			handler.Store(&h)
			return err
		}
		if err := restart(); err != nil {
			return "", nil, err
		}
		restarts = append(restarts, restart)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", nil, err
		}
		go func() {
			<-ready
			_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler.Load().ServeHTTP(w, r) }))
		}()
		return listener.Addr().String(), func() int { return handler.Load().limit() }, nil
	}

	newReplicaHandler := func() (http.Handler, error) { return &service, nil }
	switch {
	case s.usesPostgres:
		locks := new(advisoryLocks)
		newReplicaHandler = func() (http.Handler, error) { return newPostgresHandler(databaseURL, locks, s.serviceTime) }
	case s.backendCalls > 0:
		backendAddress, _, err := listen(&service)
		if err != nil {
			return err
		}
		newReplicaHandler = func() (http.Handler, error) {
			return newCallerHandler("http://"+backendAddress+"/backend", s.backendCalls), nil
		}
	}
	var addresses []string
	var limitGetters []func() int
	graph := &callGraph{scenario: s, limiter: l, directory: directory}
	if s.hopProtocol != 0 {
		whenReady := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			<-ready
			service(w, r)
		})
		if addresses, err = graph.start(whenReady); err != nil {
			return err
		}
	}
	for len(addresses) < s.replicaCount() {
		handler, err := newReplicaHandler()
		if err != nil {
			return err
		}
		address, getLimit, err := listen(handler)
		if err != nil {
			return err
		}
		addresses, limitGetters = append(addresses, address), append(limitGetters, getLimit)
	}

	out := json.NewEncoder(os.Stdout)
	var c clock
	if err := errors.Join(out.Encode(addresses), json.NewDecoder(os.Stdin).Decode(&c.zero)); err != nil {
		return err
	}
	c.zero = time.Now().Add(time.Until(c.zero)) // a monotonic reading
	if s.service != nil {
		service = s.service(c)
	}
	close(ready)
	for index := 0; s.restartInterval > 0 && index < len(restarts); index++ {
		time.AfterFunc(time.Duration(index+1)*s.restartInterval-c.now(), func() {
			if err := restarts[index](); err != nil {
				log.Fatal(err)
			}
		})
	}
	go func() {
		for range time.Tick(sampleInterval) {
			sample := limitSample{At: c.now(), Calls: graph.callCount.Load(), LeafAttempts: graph.leafAttemptCount.Load()}
			for _, getLimit := range limitGetters {
				sample.Limit += getLimit()
			}
			_ = out.Encode(sample)
		}
	}()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}
