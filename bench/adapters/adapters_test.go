// Package adapters times each adapter beside the bare framework: in process,
// which shows what the adapter costs, and over loopback, which shows its share.
package adapters

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/spillway-go/spillway/bench/internal/load"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
	"github.com/spillway-go/spillway/pkg/agent/connectagent"
	"github.com/spillway-go/spillway/pkg/agent/echoagent"
	"github.com/spillway-go/spillway/pkg/agent/fiberagent"
	"github.com/spillway-go/spillway/pkg/agent/ginagent"
	"github.com/spillway-go/spillway/pkg/agent/grpcagent"
)

// perAddressRule is never exhausted.
const perAddressRule = "{key: '{ip}', rate: 100000000}"

// call makes one call.
type call func() error

// compare times what build returns without an agent, and with one.
func compare(b *testing.B, name string, remote bool, build func(*testing.B, *agent.Agent) call) {
	measure := func(b *testing.B, once call) {
		b.ReportAllocs()
		for b.Loop() {
			if err := once(); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.Run(name+"/bare", func(b *testing.B) { measure(b, build(b, nil)) })
	b.Run(name+"/spillway", func(b *testing.B) {
		cfg := load.Config(b, perAddressRule)
		cfg.Remote = remote
		measure(b, build(b, load.Agent(b, cfg)))
	})
}

var (
	handleHello = []byte("hello")
	errRefused  = errors.New("the request was not served")
	httpServers = []struct {
		name    string
		handler func(*agent.Agent) http.Handler
	}{{"http", newMux}, {"gin", newRouter}, {"echo", newEcho}}
)

func newMux(a *agent.Agent) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /hello", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(handleHello) })
	if a == nil {
		return mux
	}
	return a.Middleware(mux)
}

func newRouter(a *agent.Agent) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	if a != nil {
		router.Use(ginagent.Middleware(a))
	}
	router.GET("/hello", func(c *gin.Context) { _, _ = c.Writer.Write(handleHello) })
	return router
}

func newEcho(a *agent.Agent) http.Handler {
	router := echo.New()
	if a != nil {
		router.Use(echoagent.Middleware(a))
	}
	router.GET("/hello", func(c *echo.Context) error { _, err := c.Response().Write(handleHello); return err })
	return router
}

func newFiber(a *agent.Agent) *fiber.App {
	app := fiber.New()
	if a != nil {
		app.Use(fiberagent.Middleware(a))
	}
	app.Get("/hello", func(c fiber.Ctx) error { return c.Send(handleHello) })
	return app
}

func newConnectServer(a *agent.Agent) *connect.Server {
	if a == nil {
		return load.NewConnectServer(&pb.SimpleResponse{})
	}
	return load.NewConnectServer(&pb.SimpleResponse{}, connectagent.ServerInterceptor(a))
}

type cannedTransport struct{ response *http.Response }

func (c cannedTransport) RoundTrip(*http.Request) (*http.Response, error) { return c.response, nil }

func get(transport http.RoundTripper, url string) call {
	r, _ := http.NewRequest(http.MethodGet, url+"/hello", nil)
	return func() error {
		response, err := transport.RoundTrip(r)
		if err != nil {
			return err
		}
		_, _ = io.Copy(io.Discard, response.Body)
		if response.StatusCode != http.StatusOK {
			return errRefused
		}
		return response.Body.Close()
	}
}

func withAgent(a *agent.Agent, base http.RoundTripper) http.RoundTripper {
	if a == nil {
		return base
	}
	return a.Transport(base)
}

type service struct {
	pb.UnimplementedTestServiceServer
}

func (service) EmptyCall(_ context.Context, message *pb.Empty) (*pb.Empty, error) {
	return message, nil
}

func BenchmarkInProcess(b *testing.B) {
	for _, server := range httpServers {
		compare(b, server.name, false, func(_ *testing.B, a *agent.Agent) call {
			handler, w, r := server.handler(a), load.NewDiscard(), httptest.NewRequest("GET", "/hello", nil)
			return func() error { return w.Serve(handler, r, http.StatusOK) }
		})
	}
	compare(b, "fiber", false, func(b *testing.B, a *agent.Agent) call {
		serve := load.Fiber(b, newFiber(a), []*http.Request{httptest.NewRequest("GET", "/hello", nil)})
		return func() error { return serve(0) }
	})
	compare(b, "connect", false, func(_ *testing.B, a *agent.Agent) call {
		serve := load.Connect(newConnectServer(a), []http.Header{{"Content-Type": {"application/proto"}, "User-Agent": {"connect-go"}}})
		return func() error { return serve(0) }
	})
	compare(b, "transport", true, func(_ *testing.B, a *agent.Agent) call {
		return get(withAgent(a, cannedTransport{&http.Response{StatusCode: http.StatusOK, Body: http.NoBody}}), "http://127.0.0.1")
	})

	const method = pb.TestService_EmptyCall_FullMethodName
	message := &pb.Empty{}
	compare(b, "grpc", false, func(b *testing.B, a *agent.Agent) call {
		ctx := load.IncomingCall(b.Context(), 0, metadata.Pairs(":authority", "shop", "content-type", "application/grpc", "user-agent", "grpc-go"))
		handler, info := func(_ context.Context, message any) (any, error) { return message, nil }, &grpc.UnaryServerInfo{FullMethod: method}
		if a == nil {
			return func() error { _, err := handler(ctx, message); return err }
		}
		intercept := grpcagent.UnaryServerInterceptor(a)
		return func() error { _, err := intercept(ctx, message, info, handler); return err }
	})
	compare(b, "grpc-client", true, func(b *testing.B, a *agent.Agent) call {
		ctx, invoke := b.Context(), func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil }
		if a == nil {
			return func() error { return invoke(ctx, method, message, message, nil) }
		}
		intercept := grpcagent.UnaryClientInterceptor(a)
		return func() error { return intercept(ctx, method, message, message, nil, invoke) }
	})
}

func BenchmarkLoopback(b *testing.B) {
	serve := func(b *testing.B, handler http.Handler, a *agent.Agent) call {
		server := httptest.NewServer(handler)
		b.Cleanup(server.Close)
		return get(withAgent(a, server.Client().Transport), server.URL)
	}
	for _, server := range httpServers {
		compare(b, server.name, false, func(b *testing.B, a *agent.Agent) call { return serve(b, server.handler(a), nil) })
	}
	compare(b, "fiber", false, serveFiber)
	compare(b, "connect", false, serveConnect)
	compare(b, "transport", true, func(b *testing.B, a *agent.Agent) call { return serve(b, newMux(nil), a) })
	compare(b, "grpc", false, func(b *testing.B, a *agent.Agent) call { return serveGRPC(b, a, nil) })
	compare(b, "grpc-client", true, func(b *testing.B, a *agent.Agent) call { return serveGRPC(b, nil, a) })
}

func serveFiber(b *testing.B, a *agent.Agent) call {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.OK(b, err)
	app, transport := newFiber(a), new(http.Transport)
	go func() { _ = app.Listener(listener, fiber.ListenConfig{DisableStartupMessage: true}) }()
	b.Cleanup(func() {
		transport.CloseIdleConnections()
		_ = listener.Close()
	})
	return get(transport, "http://"+listener.Addr().String())
}

func serveConnect(b *testing.B, a *agent.Agent) call {
	mux := http.NewServeMux()
	connecthttp.Mount(mux, newConnectServer(a))
	server := httptest.NewServer(mux)
	b.Cleanup(server.Close)
	client, ctx := connect.NewClient(connecthttp.NewTransport(server.Client(), server.URL)), b.Context()
	return func() error {
		return client.CallUnary(ctx, load.ConnectSpec, &pb.SimpleRequest{}, &pb.SimpleResponse{})
	}
}

func serveGRPC(b *testing.B, inServer, inClient *agent.Agent) call {
	var serverOptions []grpc.ServerOption
	if inServer != nil {
		serverOptions = grpcagent.ServerOptions(inServer)
	}
	dialOptions := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	if inClient != nil {
		dialOptions = append(dialOptions, grpcagent.DialOptions(inClient)...)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.OK(b, err)
	server := grpc.NewServer(serverOptions...)
	pb.RegisterTestServiceServer(server, service{})
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), dialOptions...)
	assert.OK(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	client, ctx := pb.NewTestServiceClient(conn), b.Context()
	return func() error { _, err := client.EmptyCall(ctx, &pb.Empty{}); return err }
}
