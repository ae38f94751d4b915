// Package api serves the control plane's REST API and its console. openapi.yaml describes the routes, and
// the tests validate requests and responses against it.
package api

import (
	"context"
	_ "embed"
	"io/fs"
	"log/slog"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/klauspost/compress/gzhttp"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway-go/spillway/internal/controlplane/access"
	"github.com/spillway-go/spillway/internal/controlplane/fleet"
	"github.com/spillway-go/spillway/internal/controlplane/history"
	"github.com/spillway-go/spillway/internal/controlplane/sso"
	"github.com/spillway-go/spillway/internal/controlplane/store"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/request/identity"
	"github.com/spillway-go/spillway/pkg/rules"
)

// OpenAPI describes the API.
//
//go:embed openapi.yaml
var OpenAPI []byte

const base = "/api/v1"

// Config holds the dependencies and settings of the API.
type Config struct {
	Store   *store.Store
	History *history.Log
	Fleet   *fleet.Fleet
	Access  *access.Registry
	// Proxies are the reverse proxies that may name a client's address. It may be nil.
	Proxies *identity.Proxies
	// SSO is nil without single sign-on.
	SSO *sso.Provider
	// JoinURL is where joined agents reach this replica.
	JoinURL string
	// Metrics is served at /metrics. New adds the metrics of requests and services.
	Metrics *prometheus.Registry
	// Console contains the console's static files.
	Console fs.FS
	// ReportToken is the credential of agents' reports.
	ReportToken string
	// PathPrefix, such as /spillway, is prepended to every path. It may be empty.
	PathPrefix string
	// Version and Etcd, the etcd endpoints, are returned to authenticated users.
	Version string
	Etcd    []string
	Logger  *slog.Logger
}

type server struct {
	Config
	// stopping cancels event streams and long polls, which would otherwise delay shutdown.
	stopping context.Context
	live     liveCache
	origins  originCache
}

// roleAnonymous marks the routes that need no token.
const roleAnonymous apitypes.Role = "none"

type route struct {
	method, path string
	role         apitypes.Role
	handle       func(*call) (any, error)
}

func (s *server) routes() []route {
	const service = "/services/:service"
	const get, put, post, del = http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete
	return []route{
		{post, "/session", roleAnonymous, s.login},
		{get, "/session", roleAnonymous, s.getSession},
		{del, "/session", apitypes.Viewer, s.logout},
		{post, "/sso", roleAnonymous, s.beginSSO},
		{get, "/tokens", apitypes.Admin, s.listTokens},
		{post, "/tokens", apitypes.Admin, s.createToken},
		{del, "/tokens", apitypes.Admin, s.revokeToken},

		{get, service + "/documents", apitypes.Viewer, s.listEntries(apitypes.Document)},
		{post, service + "/documents", apitypes.Editor, s.changeEntries(apitypes.Document)},
		{get, service + "/document", apitypes.Viewer, s.getEntry(apitypes.Document)},
		{put, service + "/document", apitypes.Editor, s.saveEntry(apitypes.Document)},
		{del, service + "/document", apitypes.Editor, s.deleteEntry(apitypes.Document)},
		{get, service + "/overrides", apitypes.Viewer, s.listEntries(apitypes.Override)},
		{post, service + "/overrides", apitypes.Support, s.changeEntries(apitypes.Override)},
		{get, service + "/override", apitypes.Viewer, s.getEntry(apitypes.Override)},
		{put, service + "/override", apitypes.Support, s.saveEntry(apitypes.Override)},
		{post, service + "/override", apitypes.Support, s.addLayer},
		{del, service + "/override", apitypes.Support, s.deleteEntry(apitypes.Override)},
		{get, service + "/settings", apitypes.Viewer, s.getEntry(apitypes.Settings)},
		{put, service + "/settings", apitypes.Editor, s.saveEntry(apitypes.Settings)},
		{del, service + "/settings", apitypes.Editor, s.deleteEntry(apitypes.Settings)},
		{put, service + "/mode", apitypes.Editor, s.setMode},
		{get, service + "/applied", apitypes.Viewer, s.getAppliedFiles},
		{post, service + "/applied", apitypes.Editor, s.updateAppliedFiles},
		{post, service + "/reset", apitypes.Support, s.resetKey},
		{post, service + "/grant", apitypes.Support, s.addGrant},
		{get, service + "/key-status", apitypes.Viewer, s.getKeyStatus},
		{get, service + "/key-overrides", apitypes.Viewer, s.listKeyOverrides},
		{get, service + "/usage", apitypes.Viewer, s.getUsage},
		{get, service + "/heaviest-keys", apitypes.Viewer, s.listHeaviestKeys},
		{post, service + "/validate", apitypes.Viewer, s.validate},
		{post, service + "/explain", apitypes.Viewer, s.explain},

		{get, "/history", apitypes.Viewer, s.listHistory},
		{get, "/history/:id", apitypes.Viewer, s.getChange},
		{post, "/rollback", apitypes.Support, s.rollback},

		{post, "/reports", apitypes.AgentRole, s.receiveReport},
		{post, "/answers", apitypes.AgentRole, s.receiveAnswer},
		{post, "/logouts", apitypes.AgentRole, s.receiveLogouts},
		{get, "/services", apitypes.Viewer, s.listServices},
		{get, service, apitypes.Viewer, s.getService},
		{get, service + "/rollout", apitypes.Viewer, s.getRollout},
		{get, service + "/series", apitypes.Viewer, s.getSeries},
		{get, service + "/figures", apitypes.Viewer, s.getRuleMetrics},
		{get, service + "/bottlenecks", apitypes.Viewer, s.listBottlenecks},
		{get, service + "/memory", apitypes.Viewer, serveAgentList(s.Fleet.ListMemory)},
		{get, service + "/global-stores", apitypes.Viewer, serveAgentList(s.Fleet.ListGlobalStores)},
		{get, "/call-graph", apitypes.Viewer, s.getCallGraph},
		{get, "/agents", apitypes.Viewer, s.listAgents},
		{get, "/events", apitypes.Viewer, s.streamEvents},

		{get, "/rule-schema", apitypes.Viewer, serveBytes("application/json", rules.Schema())},
		{get, "/openapi.yaml", apitypes.Viewer, serveBytes("application/yaml", OpenAPI)},
	}
}

func serveBytes(contentType string, content []byte) func(*call) (any, error) {
	return func(c *call) (any, error) {
		c.Data(http.StatusOK, contentType, content)
		return nil, nil
	}
}

// gin's mode is process-wide, and the default mode logs every route.
func init() { gin.SetMode(gin.ReleaseMode) }

// New returns the API handler. Event streams and long polls end when stopping is canceled.
func New(stopping context.Context, config Config) (http.Handler, error) {
	s := &server{Config: config, stopping: stopping}
	router := gin.New()
	router.UseRawPath, router.HandleMethodNotAllowed, router.RedirectTrailingSlash = true, true, false
	router.Use(setSecurityHeaders)
	router.NoRoute(func(c *gin.Context) {
		s.writeError(c, apitypes.Errorf(http.StatusNotFound, "there is no such path: %s%s/openapi.yaml lists the API", s.PathPrefix, base))
	})
	router.NoMethod(func(c *gin.Context) {
		s.writeError(c, apitypes.Errorf(http.StatusMethodNotAllowed, "this path takes only %s", c.Writer.Header().Get("Allow")))
	})
	metrics := newRequestMetrics(s.Metrics)
	for _, r := range s.routes() {
		router.Handle(r.method, s.PathPrefix+base+r.path, metrics.newMiddleware(r), s.serve(r))
	}
	s.serveMetrics(router)
	s.serveConsole(router)

	compress, err := gzhttp.NewWrapper(gzhttp.ExceptContentTypes([]string{"text/event-stream"}))
	if err != nil {
		return nil, err
	}
	return limitRequests(compress(router)), nil
}
