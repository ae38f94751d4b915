package etcdembed

import (
	"bytes"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func start(t *testing.T, config Config) *Server {
	t.Helper()
	s, err := Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func TestRestartKeepsDataAndLogsNothing(t *testing.T) {
	var log bytes.Buffer
	config := Config{Dir: filepath.Join(t.TempDir(), "new"), Listen: "localhost:0", Logger: slog.New(slog.NewTextHandler(&log, nil))}
	first := start(t, config)
	put, err := first.Client().Put(t.Context(), "k", "v")
	if err != nil {
		t.Fatal(err)
	}
	first.Close()

	second := start(t, config)
	got, err := second.Client().Get(t.Context(), "k")
	if err != nil || len(got.Kvs) != 1 || got.Header.ClusterId != put.Header.ClusterId {
		t.Fatalf("after a restart: %v, %v", got, err)
	}
	second.Close()
	if log.Len() > 0 {
		t.Errorf("logged %s", &log)
	}
}

func TestGatewayIsOffAndNoPeerPortIsOpen(t *testing.T) {
	s := start(t, Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", NoFsync: true})
	response, err := http.Post("http://"+s.Endpoint()+"/v3/kv/put", "text/plain", strings.NewReader(`{"key":"aw=="}`))
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if response.StatusCode != http.StatusNotFound || len(s.etcd.Peers) > 0 {
		t.Errorf("gateway returned %s; %d peer ports", response.Status, len(s.etcd.Peers))
	}
}

func TestStartErrorNamesCause(t *testing.T) {
	used := t.TempDir()
	running := start(t, Config{Dir: used, Listen: "127.0.0.1:0", NoFsync: true})
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for expected, config := range map[string]Config{
		"which is in use":         {Dir: t.TempDir(), Listen: running.Endpoint()},
		"another control plane":   {Dir: used, Listen: "127.0.0.1:0"},
		"is not writable":         {Dir: filepath.Join(file, "etcd"), Listen: "127.0.0.1:0"},
		"anyone could change":     {Dir: t.TempDir(), Listen: ":0"},
		"use HOST:PORT":           {Dir: t.TempDir(), Listen: "2379"},
		"cannot use its TLS file": {Dir: t.TempDir(), Listen: "127.0.0.1:0", ClientCAFile: file},
	} {
		_, err := Start(t.Context(), config)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, expected one line with %q", err, expected)
		}
	}
}
