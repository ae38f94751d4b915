// Command rollout measures how rules reach agents. etcd and the control plane
// run in a child process, on loopback.
//
//	go run ./rollout latency      put to enforced for 100 agents, beside 100 bare watches
//	go run ./rollout seed DIR     stores 10,000 rules and a million overrides in DIR
//	go run ./rollout start DIR    an agent's start-up time and memory with those
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"strings"

	"github.com/spillway-go/spillway/internal/controlplane"
	"github.com/spillway-go/spillway/internal/controlplane/etcdembed"
)

const service = "bench"

var (
	ctx           = context.Background()
	discardLogger = slog.New(slog.DiscardHandler)
)

func main() {
	log.SetFlags(0)
	switch args := append(os.Args[1:], "", ""); {
	case args[0] == "latency":
		measureLatency()
	case args[0] == "seed" && args[1] != "":
		seedStore(args[1])
	case args[0] == "start" && args[1] != "":
		measureStartup(args[1])
	case args[0] == "serve-etcd":
		etcd := must(etcdembed.Start(ctx, etcdembed.Config{Dir: args[1], Listen: "127.0.0.1:0"}))
		defer etcd.Close()
		serve(etcd.Endpoint())
	case args[0] == "serve-controlplane":
		plane := must(controlplane.Start(ctx, controlplane.Config{DataDir: args[1], Logger: discardLogger}))
		defer plane.Close()
		serve(plane.Etcd[0])
	default:
		log.Fatal("usage: rollout latency | seed DIR | start DIR")
	}
}

// serve prints endpoint for the parent process, and blocks until the parent closes stdin or exits.
func serve(endpoint string) {
	fmt.Println(endpoint)
	must(io.Copy(io.Discard, os.Stdin))
}

func startChild(role, dir string) (endpoint string, stop func()) {
	command := exec.Command(must(os.Executable()), role, dir)
	command.Stderr = os.Stderr
	stdin, stdout := must(command.StdinPipe()), must(command.StdoutPipe())
	exitOnError(command.Start())
	line := must(bufio.NewReader(stdout).ReadString('\n'))
	return strings.TrimSpace(line), func() {
		stdin.Close()
		exitOnError(command.Wait())
	}
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	exitOnError(err)
	return value
}
