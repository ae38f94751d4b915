// Command service is what the console's browser tests protect: a service with the SDK.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/spillway-go/spillway/pkg/agent"
	"github.com/spillway-go/spillway/pkg/rules"
)

func main() {
	name := flag.String("service", "", "the service's name")
	etcd := flag.String("etcd", "", "etcd's address")
	state := flag.String("state-dir", "", "where to save the rules")
	mode := flag.String("mode", "", "the most enforcing mode")
	redis := flag.String("redis", "", "the URL of the Redis for global rules")
	gossip := flag.Bool("gossip", false, "count global rules by gossip")
	trustLoopback := flag.Bool("trust-loopback", false, "trust 127.0.0.1 as a proxy and as a caller")
	clientIPHeader := flag.String("client-ip-header", "", "the header that has the client's address")
	memoryLimit := flag.Int64("memory-limit", -1, "the memory limit in bytes")
	next := flag.String("next", "", "the URL of a service that each request calls")
	flag.Parse()
	debug.SetMemoryLimit(*memoryLimit)
	// Remote turns the CPU gate off, so that a busy machine sheds nothing. RedisDeadline is long for the same reason.
	config := agent.Config{
		Service: *name, Etcd: []string{*etcd}, StateDir: *state, Mode: rules.Mode(*mode), Remote: true,
		Redis: *redis, RedisDeadline: 10 * time.Second, ClientIPHeader: *clientIPHeader,
	}
	if *gossip {
		config.GossipListen = "127.0.0.1:0"
	}
	if *trustLoopback {
		config.TrustedProxies, config.TrustedCallers = []string{"127.0.0.1"}, []string{"127.0.0.1"}
	}
	log.Fatal(serve(config, *next))
}

func serve(config agent.Config, next string) error {
	ctx := context.Background()
	a, err := agent.New(ctx, config)
	if err != nil {
		return err
	}
	defer a.Close()
	handler, err := newHandler(ctx, a, next)
	if err != nil {
		return err
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("serving http://%s\n", listener.Addr())
	server := http.Server{Handler: a.Middleware(handler), ReadHeaderTimeout: time.Minute}
	return server.Serve(listener)
}
