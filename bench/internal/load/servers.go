package load

import (
	"context"
	"fmt"
	"net"
	"testing"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/spillway-go/spillway/internal/sidecar"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

// Sidecar starts the standalone agent on loopback, with 127.0.0.1 as a trusted proxy.
func Sidecar(b *testing.B, cfg agent.Config, upstream string) *sidecar.Server {
	cfg.TrustedProxies = []string{"127.0.0.1"}
	server, err := sidecar.Start(b.Context(), sidecar.Config{Agent: cfg, Listen: "127.0.0.1:0", GRPCListen: "127.0.0.1:0", Upstream: upstream})
	assert.OK(b, err)
	b.Cleanup(server.Close)
	return server
}

// Envoy connects to a rate limit service. descriptors has each client's entries.
func Envoy(b *testing.B, server string, descriptors []map[string]string) Call {
	conn, err := grpc.NewClient(server, grpc.WithTransportCredentials(insecure.NewCredentials()))
	assert.OK(b, err)
	b.Cleanup(func() { conn.Close() })
	var calls []*rls.RateLimitRequest
	for _, entries := range descriptors {
		descriptor := new(common.RateLimitDescriptor)
		for key, value := range entries {
			descriptor.Entries = append(descriptor.Entries, &common.RateLimitDescriptor_Entry{Key: key, Value: value})
		}
		calls = append(calls, &rls.RateLimitRequest{Domain: "bench", Descriptors: []*common.RateLimitDescriptor{descriptor}})
	}
	envoy := rls.NewRateLimitServiceClient(conn)
	return func(client int) error {
		response, err := envoy.ShouldRateLimit(context.Background(), calls[client])
		if err == nil && response.OverallCode != rls.RateLimitResponse_OK {
			return fmt.Errorf("the response is %v", response)
		}
		return err
	}
}

// IncomingCall is the context that a gRPC server gives to an interceptor.
func IncomingCall(ctx context.Context, client int, md metadata.MD) context.Context {
	ctx = peer.NewContext(ctx, &peer.Peer{Addr: &net.TCPAddr{IP: Address(client).AsSlice(), Port: 40000}})
	return grpc.NewContextWithServerTransportStream(metadata.NewIncomingContext(ctx, md), noopStream{})
}

type noopStream struct{ grpc.ServerTransportStream }

func (noopStream) SetHeader(metadata.MD) error  { return nil }
func (noopStream) SetTrailer(metadata.MD) error { return nil }
