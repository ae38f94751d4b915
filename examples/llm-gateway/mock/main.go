// Command mock simulates a provider, so that the gateway can be tried with no account.
package main

import (
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/spillway-go/spillway/internal/testing/llmtest"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:9000", "address to listen on")
	flag.Parse()
	server := &http.Server{Addr: *listen, Handler: http.HandlerFunc(llmtest.Provider), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}
