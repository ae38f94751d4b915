// Package controlplane runs the API, the console and, unless an external cluster is configured, an
// embedded etcd.
package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane/access"
	"github.com/spillway-go/spillway/internal/controlplane/api"
	"github.com/spillway-go/spillway/internal/controlplane/etcdembed"
	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/controlplane/fleet"
	"github.com/spillway-go/spillway/internal/controlplane/history"
	"github.com/spillway-go/spillway/internal/controlplane/sso"
	"github.com/spillway-go/spillway/internal/controlplane/store"
	"github.com/spillway-go/spillway/internal/otlpexport"
	"github.com/spillway-go/spillway/internal/pause"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/version"
	"github.com/spillway-go/spillway/web/ui"
)

// Server is a running control plane.
type Server struct {
	// URL is the console's base URL, without a trailing slash.
	URL string
	// JoinURL is the URL for agent --join.
	JoinURL string
	// Etcd has the endpoints for agents and etcdctl.
	Etcd []string
	// AdminToken authorizes every route. AdminTokenFile is its path, and is empty if Config.AdminToken was
	// set.
	AdminToken, AdminTokenFile string

	client  *clientv3.Client
	access  *access.Registry
	metrics *replicaMetrics
	// member is nil unless etcd is embedded.
	member *etcdembed.Server
	failed chan error
	// tasksCtx is the parent of every spawned task's context.
	tasksCtx    context.Context
	cancelTasks context.CancelFunc
	// cleanups holds the functions that Close runs in reverse order.
	cleanups  []func()
	closeOnce sync.Once
}

// Start returns after the control plane has loaded etcd's contents and is serving. ctx bounds only the
// startup. An error is one line that names the cause and the fix.
func Start(ctx context.Context, config Config) (*Server, error) {
	config.Listen, config.Logger = cmp.Or(config.Listen, anyLoopbackPort), cmp.Or(config.Logger, slog.Default())
	if err := config.normalize(); err != nil {
		return nil, err
	}
	s := &Server{AdminToken: config.AdminToken, failed: make(chan error, 3)}
	s.tasksCtx, s.cancelTasks = context.WithCancel(context.Background())
	if err := s.start(ctx, config); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, config Config) error {
	serverTLS, certificate, err := config.loadTLS()
	if err != nil {
		return err
	}
	if config.DataDir == "" && (len(config.Etcd.Endpoints) == 0 || s.AdminToken == "") {
		return errors.New("no data directory is given: choose one with --data-dir")
	}
	provider, err := sso.New(config.OIDC)
	if err != nil {
		return err
	}
	listener, err := listen("--listen", config.Listen)
	if err != nil {
		return err
	}
	s.onClose(func() { listener.Close() })
	var advertised string
	s.URL, advertised = config.resolveURLs(listener.Addr().(*net.TCPAddr), serverTLS)
	ports := listeners{api: listener, apiTLS: serverTLS}
	var joinAddress *net.TCPAddr
	if config.JoinListen != "" {
		if ports.join, err = listen("--join-listen", config.JoinListen); err != nil {
			return err
		}
		s.onClose(func() { ports.join.Close() })
		joinAddress = ports.join.Addr().(*net.TCPAddr)
	}
	s.JoinURL = config.resolveJoinURL(advertised, joinAddress)
	if err := s.connect(ctx, config); err != nil {
		return err
	}
	if s.AdminToken == "" {
		s.AdminTokenFile = filepath.Join(config.DataDir, "admin-token")
		if s.AdminToken, err = loadOrCreateToken(s.AdminTokenFile); err != nil {
			return err
		}
	}

	s.access = access.New(s.client, s.AdminToken, provider.GetGroupMapping())
	otherReplicas := new(peers)
	s.access.SendLogouts = otherReplicas.sendLogouts
	components := api.Config{
		Fleet: fleet.New(time.Now()), History: history.New(s.client), Access: s.access, SSO: provider, JoinURL: s.JoinURL, Console: ui.Assets(),
		ReportToken: access.NewSecret(), PathPrefix: config.PathPrefix, Version: version.String(), Etcd: s.Etcd, Logger: config.Logger,
	}
	components.Proxies = config.proxies
	s.metrics = newReplicaMetrics(s.member)
	components.Metrics = s.metrics.registry
	components.Store = store.New(s.client, components.Fleet)
	if err := s.follow(ctx, components); err != nil {
		return err
	}

	if s.member != nil {
		s.maintainEtcd(components)
	}

	// An embedded etcd has one control plane, whose port may differ from run to run.
	replica := "embedded"
	if len(config.Etcd.Endpoints) > 0 {
		replica = url.QueryEscape(advertised)
	}
	replicaRegistration := &registration{
		client: s.client, log: config.Logger, leaderGauge: s.metrics.leader, peers: otherReplicas, key: etcdkeys.DiscoveryPrefix + replica,
		value:       etcdops.EncodeJSON(etcdkeys.Discovery{Format: etcdkeys.DiscoveryFormat, URL: advertised, Token: components.ReportToken, Certificate: certificate, JoinURL: s.JoinURL}),
		leaderTasks: map[string]func(context.Context) error{"record history": components.History.Record, "write statuses and last valid copies": components.Store.Reconcile},
	}
	// An etcd that is out of space rejects this write, and the control plane must still start. run retries
	// and logs the error.
	_ = replicaRegistration.register(ctx)
	s.spawn(replicaRegistration.run)
	s.onClose(otlpexport.Start("spillway-controlplane", s.metrics.registry, config.Logger))
	return s.serve(ports, components)
}

func (s *Server) connect(ctx context.Context, config Config) (err error) {
	s.Etcd = config.Etcd.Endpoints
	if len(s.Etcd) > 0 {
		if s.client, err = config.Etcd.Dial(context.WithoutCancel(ctx)); err != nil {
			return err
		}
		s.onClose(func() { s.client.Close() })
		if _, err := etcdops.Get(ctx, s.client, etcdkeys.DiscoveryPrefix); err != nil {
			return fmt.Errorf("cannot use --etcd %s: %w", strings.Join(s.Etcd, ","), cmp.Or(config.Etcd.FindTLSError(ctx), err))
		}
		return nil
	}
	embedded := config.Embedded
	embedded.Dir, embedded.Listen, embedded.Logger = filepath.Join(config.DataDir, "etcd"), cmp.Or(embedded.Listen, anyLoopbackPort), config.Logger
	member, err := etcdembed.Start(ctx, embedded)
	if err != nil {
		return err
	}
	s.onClose(member.Close)
	s.member = member
	s.client, s.Etcd = member.Client(), []string{member.Endpoint()}
	s.spawn(func(ctx context.Context) {
		if err := member.Wait(ctx); err != nil {
			// Other tasks and requests would wait for etcd, and then log their timeouts.
			s.cancelTasks()
			member.Close()
			s.failed <- err
		}
	})
	return nil
}

// maintainEtcd reclaims the embedded etcd's space. Compaction waits for history, which reads each change
// from etcd's revisions.
func (s *Server) maintainEtcd(components api.Config) {
	// Operators cannot delete history, so it must not be what keeps etcd full.
	components.History.GetTotalByteLimit = func() int {
		if s.member.IsFull() {
			return int(s.member.QuotaBytes() / 2)
		}
		return math.MaxInt
	}
	s.spawn(func(ctx context.Context) {
		s.member.Maintain(ctx, func(revision int64) bool {
			return components.Store.Has(revision) && components.History.HasRecorded(min(revision, components.Store.LastChange()))
		})
	})
}

// follow starts the components that cache etcd's contents, and waits until they have loaded.
func (s *Server) follow(ctx context.Context, components api.Config) error {
	s.spawn(components.Store.Follow)
	s.spawn(components.History.Follow)
	s.spawn(components.Access.Follow)
	s.spawn(func(ctx context.Context) {
		for pause.For(ctx, time.Second) {
			components.Fleet.Sweep(time.Now())
		}
	})
	s.spawn(func(ctx context.Context) {
		for pause.For(ctx, time.Second) {
			asked := time.Now()
			head, err := etcdops.Get(ctx, s.client, etcdkeys.DiscoveryPrefix)
			if err != nil {
				s.metrics.etcdUp.Set(0)
				continue
			}
			s.metrics.etcdUp.Set(1)
			s.metrics.etcdRevision.Set(float64(head.Header.Revision))
			components.Fleet.CheckRevisions(head.Header.Revision, asked)
		}
	})
	for !components.Store.Loaded() || !components.History.Loaded() || !components.Access.Loaded() {
		if loadErr := cmp.Or(components.Store.Err(), components.History.Err(), components.Access.Err()); loadErr != nil {
			return fmt.Errorf("cannot read the keys under /limiter_ at %s: %w", strings.Join(s.Etcd, ","), etcdops.ToAPIError(loadErr))
		}
		if !pause.For(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

func (s *Server) onClose(step func()) { s.cleanups = append(s.cleanups, step) }

// spawn runs task in a goroutine, which Close cancels and waits for.
func (s *Server) spawn(task func(context.Context)) {
	ctx, cancel := context.WithCancel(s.tasksCtx)
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	s.onClose(func() {
		cancel()
		running.Wait()
	})
}

// LoginLink returns a single-use admin login link that expires in an hour. The code is in the URL
// fragment, which browsers do not send.
func (s *Server) LoginLink() string { return s.URL + "/#/login?code=" + s.access.NewCode(time.Now()) }

// Client is connected to the control plane's etcd, until Close.
func (s *Server) Client() *clientv3.Client { return s.client }

// Failed receives the error that stopped the control plane.
func (s *Server) Failed() <-chan error { return s.failed }

// Close drains requests, deregisters from discovery and stops. It is idempotent.
func (s *Server) Close() {
	s.closeOnce.Do(func() {
		for _, step := range slices.Backward(s.cleanups) {
			step()
		}
	})
}
