package main

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/spillway-go/spillway/internal/sidecar"
	"github.com/spillway-go/spillway/pkg/agent"
	"github.com/spillway-go/spillway/pkg/rules"
)

type flags struct {
	Service  string           `required:"" placeholder:"NAME" help:"The service whose rules to follow."`
	Rules    string           `placeholder:"FILE" help:"Read rules from this file, and again when it changes."`
	Join     string           `placeholder:"URL" help:"Follow the rules through this control plane, with the token in SPILLWAY_JOIN_TOKEN. Separate replicas with commas."`
	Etcd     []string         `placeholder:"HOST:PORT" help:"Follow the rules in this cluster."`
	Redis    string           `placeholder:"URL" help:"Count rules with scope: global in this Redis. With a password, use the variable: other users can see flags."`
	Upstream string           `placeholder:"URL" help:"Be a reverse proxy for this http://, https:// or h2c:// server."`
	Mode     string           `default:"enforce" enum:"enforce,shadow,off" placeholder:"MODE" help:"enforce (default), shadow or off."`
	Version  kong.VersionFlag `env:"-" help:"Print the version."`

	Listen      string   `group:"Listeners" default:"127.0.0.1:8081" placeholder:"HOST:PORT" help:"The proxy or, without --upstream, the check API, health and metrics (default ${default})."`
	AdminListen string   `group:"Listeners" placeholder:"HOST:PORT" help:"Health and metrics alone, without TLS (default with --upstream: a free port on 127.0.0.1)."`
	CheckListen string   `group:"Listeners" placeholder:"HOST:PORT" help:"The check API, beside a proxy."`
	GRPCListen  string   `group:"Listeners" placeholder:"HOST:PORT" help:"Envoy's rate limit service."`
	Domain      []string `group:"Listeners" placeholder:"NAME[=FILE]" help:"Envoy domains beside --service, each with a rules file or from etcd (default with --join or --etcd: any, up to 64)."`
	TLSCert     string   `group:"Listeners" placeholder:"FILE" help:"PEM certificate chain, to serve TLS."`
	TLSKey      string   `group:"Listeners" placeholder:"FILE" help:"Its private key."`
	TLSClientCA string   `group:"Listeners" placeholder:"FILE" help:"Certificate authority that must have signed clients' certificates."`

	TrustedProxies []string      `group:"Requests" placeholder:"CIDR" help:"Gateways whose X-Forwarded-* headers are trusted."`
	TrustedCallers []string      `group:"Requests" placeholder:"CIDR" help:"Services whose requests keep the priority and user cohort in their baggage."`
	Propagate      bool          `group:"Requests" help:"Send each request's priority, user cohort and remaining time to the upstream, or to the gateway."`
	ClientIPHeader string        `group:"Requests" name:"client-ip-header" placeholder:"NAME" help:"Header in which they send the client's address (default X-Forwarded-For, then X-Real-IP, then Forwarded)."`
	Headers        string        `group:"Requests" default:"x-ratelimit" enum:"x-ratelimit,ietf,both,none" placeholder:"STYLE" help:"The response headers that describe a quota: x-ratelimit (default), ietf, both or none."`
	HealthPaths    []string      `group:"Requests" placeholder:"PATH" help:"The service's paths that are never refused (default /healthz, /livez, /readyz, /health, /metrics and gRPC health)."`
	UpstreamCA     string        `group:"Requests" placeholder:"FILE" help:"Certificate authority that signed the upstream's certificate."`
	MaxBody        int64         `group:"Requests" placeholder:"BYTES" help:"Respond with 413 to a larger proxied body (default: no limit)."`
	ClientTimeout  time.Duration `group:"Requests" default:"30s" help:"How long one read or write may block on a client."`
	GatewayTimeout time.Duration `group:"Requests" default:"2s" help:"How long your gateway waits for forward auth. A request that would be delayed nearly that long is refused."`
	CORSOrigins    []string      `group:"Requests" name:"cors-origins" placeholder:"ORIGIN" help:"Origins whose scripts may read the refusals of forward auth and Envoy. The proxy learns them from the service."`
	DrainDelay     time.Duration `group:"Requests" default:"0s" help:"After SIGTERM, report not ready and keep serving for this long."`
	DrainTimeout   time.Duration `group:"Requests" default:"25s" help:"Then wait this long for requests in progress."`
	RedisDeadline  time.Duration `group:"Requests" placeholder:"DURATION" help:"The longest that a request waits for Redis (default: 10ms plus three measured round trips, up to 250ms)."`
	CounterBytes   int64         `group:"Requests" placeholder:"BYTES" help:"Memory for counters (default 256 MiB)."`
	CacheBytes     int           `group:"Requests" placeholder:"BYTES" help:"Memory for cached fallbacks (default 64 MiB)."`
	BufferBytes    int64         `group:"Requests" placeholder:"BYTES" help:"Memory for the proxied bodies that rules read (default 64 MiB)."`

	RejectionTemplate string `group:"Requests" placeholder:"FILE" help:"A .json, .html, .xml or .txt file with placeholders such as {{rule}}, to send instead of the problem document."`
	DecisionLog       string `group:"Requests" placeholder:"FILE" help:"Append decisions to this file as JSON lines, or write them to standard output if it is -."`
	DecisionLogRate   int    `group:"Requests" placeholder:"N" help:"The most lines a second for each of admissions, rejections and shadow decisions (default 100)."`

	LoadReports       bool `group:"Requests" help:"Add an ORCA load report to each proxied response, for weighted load balancers."`
	KeepModelRequests bool `group:"Requests" help:"Do not set stream_options.include_usage in the chat completions that a token budget meters."`

	GossipListen    string   `group:"Gossip" placeholder:"HOST:PORT" help:"Count rules with scope: global among the agents, without Redis. Uses TCP and UDP."`
	GossipJoin      []string `group:"Gossip" placeholder:"HOST:PORT" help:"Other agents, or a DNS name for them. With --join or --etcd, the control plane names them too."`
	GossipKey       string   `group:"Gossip" placeholder:"SECRET" help:"Encryption key of at least 32 bytes, required beyond loopback. Use the variable: other users can see flags."`
	GossipAdvertise string   `group:"Gossip" placeholder:"HOST:PORT" help:"Where other agents reach this one (default: --gossip-listen, or for 0.0.0.0 a private address of this host)."`

	JWKSURL      string               `group:"Identity" name:"jwks-url" placeholder:"URL" help:"Key set that verifies tokens."`
	JWTPublicKey kong.FileContentFlag `group:"Identity" placeholder:"FILE" help:"PEM keys that verify tokens."`
	JWTSecret    string               `group:"Identity" placeholder:"SECRET" help:"HMAC secret that verifies tokens. Use the variable: other users can see flags."`
	JWTIssuer    string               `group:"Identity" placeholder:"NAME" help:"Issuer that tokens must have."`
	JWTAudience  string               `group:"Identity" placeholder:"NAME" help:"Audience that tokens must have. Without it, a token that has an audience is not accepted."`
	JWTHeader    string               `group:"Identity" placeholder:"NAME" help:"Header that carries the token (default Authorization)."`
	GeoIP        string               `group:"Identity" name:"geoip" placeholder:"FILE" help:"MaxMind Country or City database, read again when it changes."`

	StateDir     string `group:"etcd" placeholder:"DIR" help:"Where rules and pending charges are saved, for a start without etcd or Redis (default: the user's cache directory)."`
	JoinToken    string `group:"etcd" placeholder:"TOKEN" help:"The token for --join, from spillctl token create. Use the variable: other users can see flags."`
	EtcdCA       string `group:"etcd" placeholder:"FILE" help:"Certificate authority that signed its certificate."`
	EtcdCert     string `group:"etcd" placeholder:"FILE" help:"PEM client certificate."`
	EtcdKey      string `group:"etcd" placeholder:"FILE" help:"Its private key."`
	EtcdUser     string `group:"etcd" placeholder:"NAME" help:"User who can read the prefixes that docs/control-plane.md lists for agents."`
	EtcdPassword string `group:"etcd" placeholder:"PASSWORD" help:"The user's password. Use the variable: other users can see flags."`
}

var headerStyles = map[string]agent.HeaderStyle{
	"x-ratelimit": agent.XRateLimitHeaders, "ietf": agent.IETFHeaders, "both": agent.BothHeaders, "none": agent.NoHeaders,
}

// flagNames are the flags for the SDK's settings, so that its errors and warnings name them.
var flagNames = agent.SettingNames{
	agent.SettingService:         "--service",
	agent.SettingJoin:            "--join",
	agent.SettingJoinToken:       "SPILLWAY_JOIN_TOKEN",
	agent.SettingEtcd:            "--etcd",
	agent.SettingRulesFile:       "--rules",
	agent.SettingStateDir:        "--state-dir",
	agent.SettingRedis:           "--redis",
	agent.SettingRedisDeadline:   "--redis-deadline",
	agent.SettingGossipListen:    "--gossip-listen",
	agent.SettingGossipJoin:      "--gossip-join",
	agent.SettingGossipKey:       "SPILLWAY_GOSSIP_KEY",
	agent.SettingGossipAdvertise: "--gossip-advertise",
	agent.SettingMode:            "--mode",
	agent.SettingTrustedProxies:  "--trusted-proxies",
	agent.SettingTrustedCallers:  "--trusted-callers",
	agent.SettingJWT:             "--jwks-url or --jwt-*",
	agent.SettingHealthPaths:     "--health-paths",
	agent.SettingJWKSURL:         "--jwks-url",
	agent.SettingJWTIssuer:       "--jwt-issuer",
	agent.SettingJWTAudience:     "--jwt-audience",
	agent.SettingClientIPHeader:  "--client-ip-header",
	agent.SettingGeoIPFile:       "--geoip",
	agent.SettingCacheBytes:      "--cache-bytes",
	agent.SettingBufferBytes:     "--buffer-bytes",
	agent.SettingCounterBytes:    "--counter-bytes",
}

// Validate is called by kong. An empty key file would otherwise look like no key, and turn verification off.
func (f flags) Validate() error {
	if f.JWTPublicKey != nil && len(f.JWTPublicKey) == 0 {
		return errors.New("--jwt-public-key: the file is empty; it must have a PEM key")
	}
	return nil
}

func (f flags) buildConfig(log io.Writer) sidecar.Config {
	if f.Upstream != "" && f.AdminListen == "" {
		f.AdminListen = "127.0.0.1:0"
	}
	domains := map[string]string{}
	for _, domain := range f.Domain {
		name, file, _ := strings.Cut(domain, "=")
		domains[name] = file
	}
	return sidecar.Config{
		Agent: agent.Config{
			Service: f.Service, RulesFile: f.Rules, Etcd: f.Etcd, StateDir: f.StateDir, Mode: rules.Mode(f.Mode),
			Join: f.Join, JoinToken: f.JoinToken,
			EtcdAuth: agent.EtcdAuth{CAFile: f.EtcdCA, CertFile: f.EtcdCert, KeyFile: f.EtcdKey, Username: f.EtcdUser, Password: f.EtcdPassword},
			Redis:    f.Redis, RedisDeadline: f.RedisDeadline,
			GossipListen: f.GossipListen, GossipJoin: f.GossipJoin, GossipKey: f.GossipKey, GossipAdvertise: f.GossipAdvertise,
			TrustedProxies: f.TrustedProxies, Headers: headerStyles[f.Headers], HealthPaths: f.HealthPaths, GeoIPFile: f.GeoIP,
			TrustedCallers: f.TrustedCallers, Outbound: agent.Outbound{Propagate: f.Propagate},
			JWT: agent.JWT{
				JWKSURL: f.JWKSURL, PublicKey: f.JWTPublicKey, HMACSecret: []byte(f.JWTSecret),
				Issuer: f.JWTIssuer, Audience: f.JWTAudience, Header: f.JWTHeader,
			},
			ClientIPHeader: f.ClientIPHeader, KeepModelRequests: f.KeepModelRequests, LoadReports: f.LoadReports,
			CounterBytes: f.CounterBytes, CacheBytes: f.CacheBytes, BufferBytes: f.BufferBytes, Logger: slog.New(slog.NewTextHandler(log, nil)), SettingNames: flagNames,
		},
		Domains: domains,
		Listen:  f.Listen, CheckListen: f.CheckListen, AdminListen: f.AdminListen, GRPCListen: f.GRPCListen,
		TLS:      sidecar.TLS{CertFile: f.TLSCert, KeyFile: f.TLSKey, ClientCAFile: f.TLSClientCA},
		Upstream: f.Upstream, UpstreamCA: f.UpstreamCA, MaxBody: f.MaxBody,
		GatewayTimeout: f.GatewayTimeout, CORSOrigins: f.CORSOrigins,
		RejectionTemplate: f.RejectionTemplate, DecisionLog: f.DecisionLog, DecisionLogRate: f.DecisionLogRate,
		ClientTimeout: f.ClientTimeout, DrainDelay: f.DrainDelay, DrainTimeout: f.DrainTimeout,
	}
}
