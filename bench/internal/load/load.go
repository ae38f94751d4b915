// Package load provides the load generators that benchmarks share.
package load

import (
	"bufio"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

// Callers is the number of concurrent calls over loopback.
const Callers = 32

// File writes content to a temporary file, and returns its path.
func File(b *testing.B, name, content string) string {
	path := filepath.Join(b.TempDir(), name)
	assert.OK(b, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Config returns an agent configuration that discards logs and has the rules in document, which may be
// empty.
func Config(b *testing.B, document string) agent.Config {
	cfg := agent.Config{Service: "bench", Logger: slog.New(slog.DiscardHandler)}
	if document != "" {
		cfg.RulesFile = File(b, "rules.yaml", document)
	}
	return cfg
}

// Agent starts an agent and closes it when the benchmark ends.
func Agent(b *testing.B, cfg agent.Config) *agent.Agent {
	a, err := agent.New(b.Context(), cfg)
	assert.OK(b, err)
	b.Cleanup(func() { _ = a.Close() })
	return a
}

// Address returns a distinct IP address for each of 65,536 client indexes.
func Address(client int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 1, byte(client >> 8), byte(client)})
}

// Call makes one call for a client.
type Call func(client int) error

// OnEachCore runs one caller on each core. Each caller iterates over the client indexes in round-robin
// order.
func OnEachCore(b *testing.B, clients int, connect func() Call) {
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		call := connect()
		for client := 0; pb.Next(); client++ {
			if client == clients {
				client = 0
			}
			if err := call(client); err != nil {
				b.Error(err)
				return
			}
		}
	})
	b.StopTimer()
}

// Concurrently is OnEachCore with Callers concurrent callers.
func Concurrently(b *testing.B, clients int, connect func() Call) {
	b.SetParallelism(max(Callers/runtime.GOMAXPROCS(0), 1))
	OnEachCore(b, clients, connect)
}

// HTTP connects a minimal HTTP client, because the net/http client would use more CPU than the server.
// requests holds the serialized request of each client.
func HTTP(b *testing.B, server string, requests [][]byte) Call {
	conn, err := net.Dial("tcp", server)
	if err != nil {
		return func(int) error { return err }
	}
	b.Cleanup(func() { conn.Close() })
	in := bufio.NewReader(conn)
	return func(client int) error {
		if _, err := conn.Write(requests[client]); err != nil {
			return err
		}
		return readOK(in)
	}
}

func readOK(in *bufio.Reader) error {
	line, err := in.ReadSlice('\n')
	if err != nil {
		return fmt.Errorf("read the status line: %w", err)
	}
	if string(line) != "HTTP/1.1 200 OK\r\n" {
		rest, _ := in.Peek(in.Buffered()) // Buffered bytes need no read.
		return fmt.Errorf("the response is %.400q; expected status 200", string(line)+string(rest))
	}
	const contentLengthPrefix = "Content-Length: "
	length := 0
	for err == nil && len(line) > len("\r\n") {
		if line, err = in.ReadSlice('\n'); len(line) > len(contentLengthPrefix) && string(line[:len(contentLengthPrefix)]) == contentLengthPrefix {
			length, err = strconv.Atoi(string(line[len(contentLengthPrefix) : len(line)-2]))
		}
	}
	if err == nil {
		_, err = in.Discard(length)
	}
	return err
}

// Discard is a ResponseWriter that discards the body.
type Discard struct {
	header http.Header
	status int
}

// NewDiscard returns a Discard for one caller.
func NewDiscard() *Discard { return &Discard{header: http.Header{}} }

// Header implements http.ResponseWriter.
func (d *Discard) Header() http.Header { return d.header }

// WriteHeader implements http.ResponseWriter.
func (d *Discard) WriteHeader(status int) { d.status = status }

func (d *Discard) Write(p []byte) (int, error) { return len(p), nil }

// Serve passes r to handler and returns an error if the status is not expectedStatus.
func (d *Discard) Serve(handler http.Handler, r *http.Request, expectedStatus int) error {
	clear(d.header)
	d.status = http.StatusOK
	handler.ServeHTTP(d, r)
	if d.status != expectedStatus {
		return fmt.Errorf("status is %d; expected %d", d.status, expectedStatus)
	}
	return nil
}
