// Command grpc limits a gRPC server, and calls it with a client that learns the
// quota and does not send the calls that would be refused. From the repository's root:
//
//	go run ./examples/grpc
package main

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing" // replace with your generated code
	"google.golang.org/grpc/status"

	"github.com/spillway-go/spillway/pkg/agent"
	"github.com/spillway-go/spillway/pkg/agent/grpcagent"
)

type service struct {
	pb.UnimplementedTestServiceServer
}

func (service) EmptyCall(context.Context, *pb.Empty) (*pb.Empty, error) { return &pb.Empty{}, nil }

func main() {
	ctx := context.Background()
	a, err := agent.New(ctx, agent.Config{Service: "hello", RulesFile: "examples/rules.yaml"})
	check(err)
	defer a.Close()

	server := grpc.NewServer(grpcagent.ServerOptions(a)...)
	defer server.Stop()
	pb.RegisterTestServiceServer(server, service{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() { check(server.Serve(listener)) }()

	// The client would usually be another service, with an agent of its own.
	dependency, err := a.Dependency(ctx, "self")
	check(err)
	conn, err := grpc.NewClient(listener.Addr().String(),
		append(grpcagent.DialOptions(dependency), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	check(err)
	defer conn.Close()
	for range 4 {
		_, err := pb.NewTestServiceClient(conn).EmptyCall(ctx, &pb.Empty{})
		fmt.Println(status.Code(err), status.Convert(err).Message())
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
