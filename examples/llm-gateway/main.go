// Command llm-gateway gives each customer a budget on a shared account with a
// provider of language models. From this directory:
//
//	go run ./mock &
//	go run . &
//	curl -i localhost:8080/v1/chat/completions -H 'Authorization: Bearer demo-acme' \
//	    -d '{"model": "large-1", "stream": true, "messages": [{"role": "user", "content": "Hello"}]}'
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spillway-go/spillway/pkg/agent"
)

// customers is a placeholder for your own authentication.
var customers = map[string]string{"demo-acme": "acme", "demo-sakura": "sakura"}

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "address to listen on")
	provider := flag.String("provider", "http://127.0.0.1:9000", "the provider's URL; its key is in PROVIDER_KEY")
	rules := flag.String("rules", "rules.yaml", "the budgets")
	redis := flag.String("redis", "", "Redis, to keep budgets across instances and restarts")
	flag.Parse()

	upstream, err := url.Parse(*provider)
	if err != nil {
		log.Fatal(err)
	}
	a, err := agent.New(context.Background(), agent.Config{Service: "llm-gateway", RulesFile: *rules, Redis: *redis, Remote: true})
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: *listen, Handler: gateway(a, upstream, os.Getenv("PROVIDER_KEY")), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func gateway(a *agent.Agent, upstream *url.URL, providerKey string) http.Handler {
	// The middleware estimates each call, and settles it from the provider's response.
	limited := a.Middleware(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(upstream)
		r.Out.Header.Set("Authorization", "Bearer "+providerKey)
	}})
	authenticated := func(w http.ResponseWriter, r *http.Request) {
		customer, known := customers[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
		if !known {
			http.Error(w, "unknown API key", http.StatusUnauthorized)
			return
		}
		limited.ServeHTTP(w, r.WithContext(agent.WithAttrs(r.Context(), map[string]string{"customer": customer})))
	}
	// The rest of the provider's API, such as its files, belongs to the whole account.
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", authenticated)
	mux.HandleFunc("POST /v1/responses", authenticated)
	return mux
}
