package agent_test

import (
	"cmp"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

// fixture is a service behind an agent's middleware.
type fixture struct {
	*testing.T
	*agent.Agent
	handler http.Handler
	file    string
	log     assert.Log
}

func handleHello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }

// newFixture has no CPU gate, so that it runs on virtual time and a busy machine sheds nothing.
func newFixture(t *testing.T, document string, cfg agent.Config, handler http.HandlerFunc) *fixture {
	t.Helper()
	r := &fixture{T: t}
	if document != "" {
		r.file = filepath.Join(t.TempDir(), "rule.yaml")
		r.write(document)
	}
	cfg.Service, cfg.RulesFile, cfg.StateDir, cfg.Remote = "shop", r.file, cmp.Or(cfg.StateDir, t.TempDir()), true
	cfg.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	var err error
	if r.Agent, err = agent.New(t.Context(), cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	r.handler = r.Middleware(handler)
	return r
}

func (r *fixture) write(document string) {
	if err := os.WriteFile(r.file, []byte(document), 0o600); err != nil {
		r.Fatal(err)
	}
}

// newGetRequest takes alternating header names and values. The name "peer" sets RemoteAddr.
func newGetRequest(target string, header ...string) *http.Request {
	req := httptest.NewRequest(http.MethodGet, target, nil)
	for i := 0; i < len(header); i += 2 {
		if header[i] == "peer" {
			req.RemoteAddr = header[i+1]
		} else {
			req.Header.Add(header[i], header[i+1])
		}
	}
	return req
}

func (r *fixture) serve(req *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.handler.ServeHTTP(w, req)
	return w
}

func (r *fixture) assertStatus(status int, req *http.Request) *httptest.ResponseRecorder {
	r.Helper()
	w := r.serve(req)
	if w.Code != status {
		r.Fatalf("%s: got %d %s, expected %d", req.RequestURI, w.Code, w.Body, status)
	}
	return w
}

// sumMetric adds up the series of that name that have all the label values, and counts all series.
func (r *fixture) sumMetric(name string, values ...string) (sum float64, series int) {
	r.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(r.Collector())
	families, err := registry.Gather()
	if err != nil {
		r.Fatal(err)
	}
	for _, family := range families {
		series += len(family.Metric)
		for _, m := range family.Metric {
			found := 0
			for _, label := range m.Label {
				for _, value := range values {
					if label.GetValue() == value {
						found++
					}
				}
			}
			if family.GetName() == "spillway_"+name && found == len(values) {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return sum, series
}

func (r *fixture) getMetric(name string, values ...string) float64 {
	r.Helper()
	sum, _ := r.sumMetric(name, values...)
	return sum
}
