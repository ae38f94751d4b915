// Command connect limits a connect-go server. From the repository's root:
//
//	go run ./examples/connect
//	curl -i --json '{}' http://127.0.0.1:8085/grpc.testing.TestService/UnaryCall    # the fourth in a minute is refused
package main

import (
	"context"
	"flag"
	"log"
	"net/http"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	pb "google.golang.org/grpc/interop/grpc_testing" // stands for your generated messages

	"github.com/spillway-go/spillway/pkg/agent"
	"github.com/spillway-go/spillway/pkg/agent/connectagent"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8085", "the address to serve on")
	flag.Parse()
	a, err := agent.New(context.Background(), agent.Config{Service: "hello", RulesFile: "examples/rules.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()

	server := connect.NewServer(connectagent.ServerInterceptor(a))
	registerService(server)
	mux := http.NewServeMux()
	connecthttp.Mount(mux, server)
	log.Printf("listening on http://%s", *listen)
	log.Fatal(http.ListenAndServe(*listen, mux))
}

// registerService stands for the Register function that protoc-gen-connect-go generates.
func registerService(server *connect.Server) {
	schema := pb.File_grpc_testing_test_proto.Services().ByName("TestService").Methods().ByName("UnaryCall")
	server.Register(connect.Method{
		Spec: connect.Spec{StreamType: connect.StreamTypeUnary, Schema: schema, Procedure: "/grpc.testing.TestService/UnaryCall"},
		Handler: func(_ context.Context, _ connect.Spec, stream connect.ServerStream) error {
			if err := stream.Receive(&pb.SimpleRequest{}); err != nil {
				return err
			}
			return stream.Send(&pb.SimpleResponse{Username: "ann"})
		},
	})
}
