package main

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v3/process"
)

// run is one cell in progress.
type run struct {
	scenario
	clock clock
	// addresses has one entry for each replica.
	addresses []string
	from, to  time.Duration
	// generatorCPU and proxyCPU are the CPU times of the load generator and the proxies during the measurement.
	generatorCPU, proxyCPU time.Duration
	proxies                []*os.Process

	mu       sync.Mutex
	idle     map[endpoint][]*connection
	attempts []attempt
	limits   []limitSample
}

// attempt is the outcome of one request. latency is measured from the scheduled send
// time, due, which avoids coordinated omission when the generator lags.
type attempt struct {
	flow         *flow
	path         string
	replica      int
	due, latency time.Duration
	status       int // 0 if the client timed out
}

// endpoint identifies a connection pool: a source address and a replica index.
type endpoint struct {
	client  byte
	replica int
}

// generateLoad sends every request at its scheduled time, regardless of earlier responses (open loop).
func (r *run) generateLoad() error {
	self, err := os.FindProcess(os.Getpid())
	getCPUTime := func(processes ...*os.Process) (total time.Duration) {
		for _, p := range processes {
			times, timesErr := (&process.Process{Pid: int32(p.Pid)}).Times()
			if err = errors.Join(err, timesErr); err != nil {
				return 0
			}
			total += time.Duration((times.User + times.System) * float64(time.Second))
		}
		return total
	}

	r.idle = map[endpoint][]*connection{}
	var sending sync.WaitGroup
	measuring := false
	for _, a := range r.generateArrivals() {
		time.Sleep(a.due - r.clock.now())
		if !measuring && a.due >= 0 {
			measuring, r.generatorCPU, r.proxyCPU = true, -getCPUTime(self), -getCPUTime(r.proxies...)
		}
		sending.Go(func() {
			for retries := a.flow.retries; r.sendRequest(a) != http.StatusOK && retries > 0 && r.clock.now() < r.to; retries-- {
				a.due = r.clock.now()
			}
		})
	}
	r.generatorCPU, r.proxyCPU = r.generatorCPU+getCPUTime(self), r.proxyCPU+getCPUTime(r.proxies...)
	sending.Wait()
	for _, connections := range r.idle {
		for _, c := range connections {
			c.Close()
		}
	}
	return err
}

// generateArrivals draws the same Poisson arrivals for every limiter.
func (r *run) generateArrivals() (all []attempt) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range r.flows {
		f := &r.flows[i]
		// next is the expected number of arrivals until the next real one.
		next := random.ExpFloat64()
		const tick = 20 * time.Microsecond
		for t := r.from; t < r.to; t += tick {
			for next -= f.rate(t) * tick.Seconds(); next < 0; next += random.ExpFloat64() {
				all = append(all, attempt{flow: f, due: t})
			}
		}
		for t := time.Duration(0); f.batchSize > 0 && t < r.to; t += f.batchInterval {
			all = append(all, slices.Repeat([]attempt{{flow: f, due: t}}, f.batchSize)...)
		}
	}
	slices.SortFunc(all, func(a, b attempt) int { return cmp.Compare(a.due, b.due) })
	for i := range all {
		all[i].path, all[i].replica = all[i].flow.generatePath(random), random.IntN(r.replicaCount())
	}
	return all
}

func (r *run) sendRequest(a attempt) (status int) {
	deadline := r.clock.zero.Add(a.due + clientTimeout)
	target := endpoint{a.flow.client, a.replica}
	c, err := r.connect(target, deadline)
	var response *http.Response
	if err == nil {
		response, err = c.get(a.path, deadline)
	}
	if a.latency = r.clock.now() - a.due; err == nil {
		a.status = response.StatusCode
	}
	r.mu.Lock()
	r.attempts = append(r.attempts, a)
	r.mu.Unlock()

	switch {
	case err == nil && response.ContentLength < 0:
		go r.release(target, c, response) // a stream, which may outlast the run
	case err == nil:
		r.release(target, c, response)
	case c != nil:
		c.Close()
	}
	return a.status
}

// connection is a bare HTTP/1.1 client. That of net/http would take several
// times the CPU, from the cores that it shares with the server.
type connection struct {
	net.Conn
	reader *bufio.Reader
}

func (r *run) connect(target endpoint, deadline time.Time) (*connection, error) {
	r.mu.Lock()
	if idle := r.idle[target]; len(idle) > 0 {
		defer r.mu.Unlock()
		r.idle[target] = idle[:len(idle)-1]
		return idle[len(idle)-1], nil
	}
	r.mu.Unlock()
	dialer := net.Dialer{Deadline: deadline, KeepAlive: -1}
	if target.client != 0 {
		dialer.LocalAddr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1+target.client)}
	}
	c, err := dialer.Dial("tcp", r.addresses[target.replica])
	if err != nil {
		return nil, err
	}
	// Closed connections must not exhaust the ephemeral ports with TIME_WAIT sockets.
	return &connection{c, bufio.NewReaderSize(c, 1024)}, c.(*net.TCPConn).SetLinger(0)
}

func (c *connection) get(path string, deadline time.Time) (*http.Response, error) {
	if err := c.SetDeadline(deadline); err != nil {
		return nil, err
	}
	if _, err := io.WriteString(c.Conn, "GET "+path+" HTTP/1.1\r\nHost: bench\r\n\r\n"); err != nil {
		return nil, err
	}
	return http.ReadResponse(c.reader, nil)
}

// release reads the rest of a response, and keeps the connection for reuse.
func (r *run) release(target endpoint, c *connection, response *http.Response) {
	if response.ContentLength < 0 {
		_ = c.SetDeadline(time.Time{})
	}
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.Close || response.ContentLength < 0 {
		c.Close()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idle[target] = append(r.idle[target], c)
}
