// Package redis keeps counters in Redis, so that one limit holds across a fleet.
//
// A [Client] is one connection, shared by any number of services. A [Service] has
// one [Counter] per global rule. A counter creates operations, and [Service.Do]
// sends the operations of one request together and waits for the reply, up to a
// timeout that follows the round-trip time. A caller that gets no reply decides
// without Redis, and records a debt.
//
// Operations are queued in a pipeline, which sends the queued operations as a
// batch, with one batch in flight at a time. Many callers therefore share one
// script call, and operations on a key are applied in order. Health is tracked per
// pipeline: a single server has one pipeline, and a cluster has one per range of
// hash slots.
//
// Every unit that an agent admits or refunds reaches Redis exactly once:
//
//   - call.go determines the outcome of every call, even if its reply is lost.
//   - debt.go charges the admissions that Redis did not. Debts, refunds, releases and
//     resets are durable: they stay queued until Redis has run them.
//   - fleet.go keeps each agent to its share after an outage, until all debts have arrived.
//   - state.go carries the durable operations across a restart of the agent.
//   - observation.go restores a counter that Redis has lost.
//
// Lock order: stateStore.mu, pipeline.batchMu, a lease or a service, pipeline.mu.
package redis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/spillway-go/spillway/internal/pause"
)

const (
	startupTimeout = time.Second
	// drainTimeout bounds how long Close waits for a responsive server to run the durable operations.
	drainTimeout     = 2 * time.Second
	clusterSlots     = 16384
	clusterPipelines = 64
	clientIDLength   = 16
)

var (
	errNotConnected = errors.New("not connected yet")
	errNoReply      = errors.New("no reply within the timeout")
)

// Config is the configuration of a Client.
type Config struct {
	URL string
	// Deadline is the maximum time that a request waits for Redis. If it is zero, that time
	// follows the measured round-trip time.
	Deadline time.Duration
	// StateDir holds what the client must know after a restart; see statedir.GetPath. A client adopts
	// the files of an earlier one with the same StateName and server. An empty StateName saves nothing.
	StateDir, StateName string
	// DeadlineName and StateDirName are how messages refer to those settings.
	DeadlineName, StateDirName string
	Logger                     *slog.Logger
}

// Client is a connection to a Redis server, Sentinel group or cluster. It is
// safe for concurrent use.
type Client struct {
	cfg       Config
	options   options
	keyPrefix string
	logger    *slog.Logger
	script    *script
	newClient func(rueidis.ClientOption) (rueidis.Client, error)
	// id and sequence identify each script call.
	id       string
	sequence atomic.Uint64

	connection atomic.Pointer[connection]
	// connected is closed once connection is set.
	connected chan struct{}
	// isSharded reports that the keys of a call must share a hash slot: the server is a cluster,
	// or has replied with CROSSSLOT.
	isSharded atomic.Bool
	pipelines []*pipeline
	// recoveredAt is the latest recoveredAt of any pipeline.
	recoveredAt atomic.Int64

	// epoch is the origin of the client's clock. clockOffset converts that clock to the server's
	// Unix time, in nanoseconds.
	epoch       time.Time
	clockOffset atomic.Int64
	timeout     timeoutEstimator

	observations observations
	state        *stateStore
	monitor      monitor
	metrics      clientMetrics
	waiters      sync.Pool

	isClosed   atomic.Bool
	ctx        context.Context
	cancel     context.CancelFunc
	mu         sync.RWMutex // serializes goroutine starts and connection swaps with Close
	goroutines sync.WaitGroup
}

type connection struct {
	rueidis.Client
	cluster bool
}

// sendAndWait returns the replies to commands, or the error of ctx if that is done first. rueidis must
// not get ctx: at a deadline it closes the connection, which fails every other call on it.
func (c *connection) sendAndWait(ctx context.Context, commands rueidis.Commands) ([]rueidis.RedisResult, error) {
	replies := make(chan []rueidis.RedisResult, 1)
	go func() { replies <- c.DoMulti(context.Background(), commands...) }() // connectionTimeout bounds it.
	select {
	case results := <-replies:
		return results, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Connect returns a Client. If Redis does not reply within startupTimeout, or
// before ctx is done, the client starts in the outage state and keeps retrying. It
// returns an error only if cfg is invalid.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	return connect(ctx, cfg, newScript(counterScriptSource()), rueidis.NewClient)
}

func connect(ctx context.Context, cfg Config, script *script, newClient func(rueidis.ClientOption) (rueidis.Client, error)) (*Client, error) {
	if cfg.Deadline < 0 {
		return nil, fmt.Errorf("the Redis deadline is %v; must be >= 0", cfg.Deadline)
	}
	options, err := parseURL(cfg.URL, cfg.Deadline)
	if err != nil {
		return nil, err
	}
	c := &Client{
		cfg: cfg, options: options, keyPrefix: options.keyPrefix + formatPrefix, logger: cmp.Or(cfg.Logger, slog.Default()),
		script: script, newClient: newClient, id: rand.Text()[:clientIDLength], connected: make(chan struct{}),
		// The clock starts far above 0, which means "never".
		epoch: time.Now().Add(-time.Hour),
	}
	c.clockOffset.Store(c.epoch.UnixNano())
	c.timeout.configured, c.observations.byKey = cfg.Deadline, map[string]observation{}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	for range clusterPipelines {
		c.pipelines = append(c.pipelines, &pipeline{client: c})
	}

	first, probed := c.pipelines[0], make(chan struct{})
	first.failure.Store(&errNotConnected)
	first.down.Store(true)
	first.probing.Store(true)
	c.state = openStateStore(c)
	c.startGoroutine(func() {
		defer first.probing.Store(false)
		err := c.dialAndProbe()
		first.setHealth(err)
		close(probed)
		if err != nil {
			first.runHealthCheck()
		}
	})
	select {
	case <-probed:
	case <-ctx.Done():
	case <-time.After(startupTimeout):
	}
	c.state.finishStartup(!first.down.Load())
	c.startGoroutine(c.runMonitor)
	c.startGoroutine(c.state.runSaveLoop)
	return c, nil
}

func (c *Client) dialAndProbe() error {
	if err := c.dial(); err != nil {
		return err
	}
	err := c.pipelines[0].probe(startupTimeout)
	if hasErrorCode(err, "CROSSSLOT") {
		return c.pipelines[0].probe(startupTimeout)
	}
	return err
}

// dial replaces the connection with a new one.
func (c *Client) dial() error {
	client, err := c.newClient(c.options.ClientOption)
	if err != nil {
		return err
	}
	// The first batch may have debts, whose times are on the server's clock.
	if serverTime, err := client.Do(context.Background(), client.B().Time().Build()).AsIntSlice(); err == nil && len(serverTime) == 2 {
		c.clockOffset.Store(time.Unix(serverTime[0], serverTime[1]*int64(time.Microsecond)).UnixNano() - int64(c.now()))
	}
	unused := &connection{client, client.Mode() == rueidis.ClientModeCluster}
	c.mu.RLock()
	if c.ctx.Err() == nil {
		if unused.cluster {
			c.isSharded.Store(true)
		}
		if unused = c.connection.Swap(unused); unused == nil {
			c.handleFirstConnection()
		}
	}
	c.mu.RUnlock()
	if unused != nil {
		unused.Close()
	}
	return nil
}

func (c *Client) handleFirstConnection() {
	first := c.pipelines[0]
	first.failure.Store(nil)
	close(c.connected)
	// Until now, the first pipeline had the debts of every key.
	if first.unreachable.Load() {
		now := int64(c.now())
		c.recoveredAt.Store(now)
		for _, l := range c.pipelines {
			l.recoveredAt.Store(now)
		}
	}
}

// now returns the time on the client's monotonic clock.
func (c *Client) now() time.Duration { return time.Since(c.epoch) }

// startGoroutine runs work in a goroutine, unless the client is closed.
func (c *Client) startGoroutine(work func()) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.ctx.Err() != nil {
		return
	}
	c.goroutines.Go(func() {
		defer recoverPanic(c.logger)
		work()
	})
}

func recoverPanic(logger *slog.Logger) {
	if recovered := recover(); recovered != nil {
		logger.Error("recovered from a panic in a Redis background goroutine; the goroutine has stopped", "panic", recovered)
	}
}

// sleep waits for d. It returns false if the client is closed first.
func (c *Client) sleep(d time.Duration) bool { return pause.For(c.ctx, d) }

// Close delivers or saves the durable operations, and closes the connection. Close the client's
// services first. Later operations get no reply.
func (c *Client) Close() {
	isDraining := func(l *pipeline) bool { return !l.isStalled() && l.countPending() > 0 }
	for end := c.now() + drainTimeout; c.now() < end && slices.ContainsFunc(c.pipelines, isDraining); {
		time.Sleep(time.Millisecond)
	}
	c.stop()
	c.state.close()
}

// stop ends every goroutine, and leaves the durable operations queued.
func (c *Client) stop() {
	c.isClosed.Store(true)
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	if conn := c.connection.Load(); conn != nil {
		conn.Close()
	}
	c.goroutines.Wait()
}

func (c *Client) isCluster() bool {
	conn := c.connection.Load()
	return conn != nil && conn.cluster
}

func (c *Client) pipelineFor(key string) *pipeline {
	conn := c.connection.Load()
	if conn == nil || !conn.cluster {
		return c.pipelines[0]
	}
	command := conn.B().Get().Key(key).Build()
	return c.pipelines[int(command.Slot())*clusterPipelines/clusterSlots]
}

// countPending returns the number of durable operations that Redis is not known to have run.
func (c *Client) countPending() (count int) {
	for _, l := range c.pipelines {
		count += l.countPending()
	}
	return count
}
