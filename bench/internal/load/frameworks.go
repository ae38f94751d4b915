package load

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"

	"connectrpc.com/connect/v2"
	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

// Fiber calls app in the process. requests has each client's request.
func Fiber(b *testing.B, app *fiber.App, requests []*http.Request) Call {
	connections := make([]struct {
		sync.Mutex
		ctx fasthttp.RequestCtx
	}, len(requests))
	for client, r := range requests {
		var text bytes.Buffer
		var parsed fasthttp.Request
		assert.OK(b, r.Write(&text))
		assert.OK(b, parsed.Read(bufio.NewReader(&text)))
		connections[client].ctx.Init(&parsed, net.TCPAddrFromAddrPort(netip.AddrPortFrom(Address(client), 40000)), nil)
	}
	handler := app.Handler()
	return func(client int) error {
		c := &connections[client]
		c.Lock()
		defer c.Unlock()
		c.ctx.Response.Reset()
		c.ctx.ResetUserValues()
		handler(&c.ctx)
		if status := c.ctx.Response.StatusCode(); status != http.StatusOK {
			return fmt.Errorf("status is %d; expected 200", status)
		}
		return nil
	}
}

// ConnectSpec describes the method of NewConnectServer.
var ConnectSpec = connect.Spec{
	StreamType: connect.StreamTypeUnary,
	Procedure:  pb.TestService_UnaryCall_FullMethodName,
	Schema:     pb.File_grpc_testing_test_proto.Services().ByName("TestService").Methods().ByName("UnaryCall"),
}

// NewConnectServer returns a server whose one method sends reply.
func NewConnectServer(reply *pb.SimpleResponse, interceptors ...connect.ServerInterceptor) *connect.Server {
	server := connect.NewServer(interceptors...)
	server.Register(connect.Method{Spec: ConnectSpec, Handler: func(_ context.Context, _ connect.Spec, stream connect.ServerStream) error {
		if err := stream.Receive(new(pb.SimpleRequest)); err != nil {
			return err
		}
		return stream.Send(reply)
	}})
	return server
}

// Connect calls server in the process. headers has each client's header.
func Connect(server *connect.Server, headers []http.Header) Call {
	calls := make([]connect.CallInfo, len(headers))
	for client, header := range headers {
		info := &calls[client]
		info.Spec, info.Protocol, info.PeerAddr = ConnectSpec, "connect", netip.AddrPortFrom(Address(client), 40000).String()
		for name, values := range header {
			info.RequestHeader().SetValues(name, values)
		}
	}
	return func(client int) error {
		info := calls[client] // The copy has no response header.
		return server.Call(context.Background(), ConnectSpec.Procedure, &info, emptyStream{})
	}
}

// emptyStream receives empty messages and discards replies.
type emptyStream struct{}

func (emptyStream) Receive(any) error  { return nil }
func (emptyStream) SendHeaders() error { return nil }
func (emptyStream) Send(any) error     { return nil }
