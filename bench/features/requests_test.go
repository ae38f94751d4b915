package features

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v5"
	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/spillway-go/spillway/bench/internal/load"
	"github.com/spillway-go/spillway/internal/sidecar"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
	"github.com/spillway-go/spillway/pkg/agent/connectagent"
	"github.com/spillway-go/spillway/pkg/agent/echoagent"
	"github.com/spillway-go/spillway/pkg/agent/fiberagent"
	"github.com/spillway-go/spillway/pkg/agent/ginagent"
	"github.com/spillway-go/spillway/pkg/agent/grpcagent"
)

const routePattern = "/shop/v2/orders/:id/:part"

// connect makes one caller.
type connect func(*testing.B) load.Call

var interfaces = []struct {
	name  string
	start func(*testing.B, agent.Config, traffic) connect
	run   func(*testing.B, int, func() load.Call)
	// carriesJSON is false where a body is not sent, or is a protobuf message.
	carriesJSON bool
}{
	{"admit", throughAdmit, load.OnEachCore, true},
	{"http", throughMiddleware, load.OnEachCore, true},
	{"gin", throughGin, load.OnEachCore, true},
	{"echo", throughEcho, load.OnEachCore, true},
	{"fiber", throughFiber, load.OnEachCore, true},
	{"grpc", throughInterceptor, load.OnEachCore, false},
	{"connect", throughConnect, load.OnEachCore, false},
	{"proxy", throughProxy, load.Concurrently, true},
	{"check", throughCheck, load.Concurrently, true},
	{"envoy", throughEnvoy, load.Concurrently, false},
}

// BenchmarkRequests times the SDK's interfaces in the process, and the
// standalone agent's over loopback. Every client has been seen before.
func BenchmarkRequests(b *testing.B) {
	for _, s := range sizes {
		for _, f := range s.features() {
			getTraffic := sync.OnceValue(func() traffic { return s.traffic(f) })
			for _, through := range interfaces {
				if f.hasBody() && !through.carriesJSON {
					continue
				}
				b.Run(s.name+"/"+f.name+"/"+through.name, func(b *testing.B) {
					t := getTraffic()
					caller := through.start(b, s.config(b, f), t)
					for client, call := 0, caller(b); client < len(t.requests); client++ {
						assert.OK(b, call(client))
					}
					b.Run("warm", func(b *testing.B) { through.run(b, len(t.requests), func() load.Call { return caller(b) }) })
				})
			}
		}
	}
}

func shared(call load.Call) connect { return func(*testing.B) load.Call { return call } }

func throughAdmit(b *testing.B, cfg agent.Config, t traffic) connect {
	a, ctx := load.Agent(b, cfg), context.Background()
	return shared(func(client int) error {
		permit := a.Admit(ctx, t.requests[client])
		permit.Done(nil)
		return permit.Err()
	})
}

func asHTTP(req agent.Request) *http.Request {
	r := httptest.NewRequest(req.Method, req.Path, bytes.NewReader(req.Body))
	r.Host, r.Header, r.RemoteAddr = req.Host, req.Header.Clone(), netip.AddrPortFrom(req.IP, 40000).String()
	return r
}

func throughHandler(handler http.Handler, t traffic) connect {
	var requests []*http.Request
	for _, req := range t.requests {
		requests = append(requests, asHTTP(req))
	}
	return func(*testing.B) load.Call {
		w, body := load.NewDiscard(), new(bytes.Reader)
		r, closer := new(http.Request), io.NopCloser(body)
		return func(client int) error {
			body.Reset(t.requests[client].Body)
			*r = *requests[client]
			r.Body = closer
			return w.Serve(handler, r, http.StatusOK)
		}
	}
}

func throughMiddleware(b *testing.B, cfg agent.Config, t traffic) connect {
	return throughHandler(load.Agent(b, cfg).Middleware(t), t)
}

func throughGin(b *testing.B, cfg agent.Config, t traffic) connect {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(ginagent.Middleware(load.Agent(b, cfg))).Any(routePattern, gin.WrapH(t))
	return throughHandler(router, t)
}

func throughEcho(b *testing.B, cfg agent.Config, t traffic) connect {
	router := echo.New()
	router.Use(echoagent.Middleware(load.Agent(b, cfg)))
	router.Any(routePattern, echo.WrapHandler(t))
	return throughHandler(router, t)
}

func throughFiber(b *testing.B, cfg agent.Config, t traffic) connect {
	app := fiber.New()
	app.Use(fiberagent.Middleware(load.Agent(b, cfg))).All(routePattern, func(c fiber.Ctx) error {
		c.Set("Content-Type", "application/json")
		return c.Send(t.responseBody)
	})
	var requests []*http.Request
	for _, req := range t.requests {
		requests = append(requests, asHTTP(req))
	}
	return shared(load.Fiber(b, app, requests))
}

func throughConnect(b *testing.B, cfg agent.Config, t traffic) connect {
	var headers []http.Header
	for _, req := range t.requests {
		headers = append(headers, req.Header)
	}
	reply := &pb.SimpleResponse{Payload: &pb.Payload{Body: t.responseBody}}
	return shared(load.Connect(load.NewConnectServer(reply, connectagent.ServerInterceptor(load.Agent(b, cfg))), headers))
}

func throughInterceptor(b *testing.B, cfg agent.Config, t traffic) connect {
	var calls []context.Context
	for client, req := range t.requests {
		md := metadata.MD{}
		for name, values := range req.Header {
			md.Set(name, values...)
		}
		calls = append(calls, load.IncomingCall(b.Context(), client, md))
	}
	intercept, info := grpcagent.UnaryServerInterceptor(load.Agent(b, cfg)), &grpc.UnaryServerInfo{FullMethod: pb.TestService_UnaryCall_FullMethodName}
	message, reply := &pb.SimpleRequest{}, &pb.SimpleResponse{Payload: &pb.Payload{Body: t.responseBody}}
	return shared(func(client int) error {
		_, err := intercept(calls[client], message, info, func(context.Context, any) (any, error) { return reply, nil })
		return err
	})
}

func overLoopback(b *testing.B, server string, t traffic, translate func(agent.Request) *http.Request) connect {
	var requests [][]byte
	for _, req := range t.requests {
		var text bytes.Buffer
		assert.OK(b, translate(req).Write(&text))
		requests = append(requests, text.Bytes())
	}
	return func(b *testing.B) load.Call { return load.HTTP(b, server, requests) }
}

func throughProxy(b *testing.B, cfg agent.Config, t traffic) connect {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		t.ServeHTTP(w, r)
	}))
	b.Cleanup(upstream.Close)
	return overLoopback(b, load.Sidecar(b, cfg, upstream.URL).Addr, t, func(req agent.Request) *http.Request {
		r := asHTTP(req)
		r.Header.Set("X-Forwarded-For", req.IP.String())
		return r
	})
}

// startCheckServer starts the standalone agent without an upstream.
func startCheckServer(b *testing.B, cfg agent.Config) *sidecar.Server {
	if cfg.LoadReports {
		b.Skip("only the proxy sends load reports")
	}
	return load.Sidecar(b, cfg, "")
}

func throughCheck(b *testing.B, cfg agent.Config, t traffic) connect {
	return overLoopback(b, startCheckServer(b, cfg).Addr, t, func(req agent.Request) *http.Request {
		headers := map[string]string{}
		for name := range req.Header {
			headers[name] = req.Header.Get(name)
		}
		checkRequest := map[string]any{"method": req.Method, "path": req.Path, "ip": req.IP, "headers": headers}
		if req.Body != nil {
			checkRequest["body"] = json.RawMessage(req.Body)
		}
		body, err := json.Marshal(checkRequest)
		assert.OK(b, err)
		return httptest.NewRequest(http.MethodPost, "/v1/check", bytes.NewReader(body))
	})
}

func throughEnvoy(b *testing.B, cfg agent.Config, t traffic) connect {
	var descriptors []map[string]string
	for _, req := range t.requests {
		entries := map[string]string{"remote_address": req.IP.String(), "spillway.path": req.Path}
		for name := range req.Header {
			entries["spillway.headers."+strings.ToLower(name)] = req.Header.Get(name)
		}
		descriptors = append(descriptors, entries)
	}
	return shared(load.Envoy(b, startCheckServer(b, cfg).GRPCAddr, descriptors))
}
