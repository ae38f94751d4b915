package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/otlptest"
)

func writeRulesFile(t *testing.T, text string) string {
	file := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestEnvironmentVariablesSetFlagsAndTheOTLPExport(t *testing.T) {
	t.Setenv("SPILLWAY_SERVICE", "shop")
	t.Setenv("SPILLWAY_RULES", writeRulesFile(t, "rate: 0"))
	t.Setenv("SPILLWAY_LISTEN", "127.0.0.1:0")
	receiver := otlptest.Start(t)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.URL)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	announced, stdout := io.Pipe()
	exit := make(chan int)
	go func() {
		code := run(ctx, nil, stdout, t.Output())
		stdout.Close()
		exit <- code
	}()
	line, _ := bufio.NewReader(announced).ReadString('\n')
	response, err := http.Post(strings.TrimSpace(strings.TrimPrefix(line, "Check API:"))+"/v1/check", "", strings.NewReader("{}"))
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	stop()
	if code := <-exit; response.StatusCode != http.StatusTooManyRequests || code != 0 {
		t.Errorf("got status %d and exit code %d, expected 429 and 0", response.StatusCode, code)
	}
	export := receiver.WaitForMetric(t, "spillway_requests_total")
	assert.Equal(t, "service.name", export.Resource["service.name"], "spillway-agent")
	requestCount := 0.0
	for _, point := range export.Metrics["spillway_requests_total"].GetSum().DataPoints {
		requestCount += point.GetAsDouble()
	}
	assert.Equal(t, "requests in the final export", requestCount, 1)
}

func TestInvalidFlagsGetOneLineWithTheRemedy(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	stopped, stop := context.WithCancel(t.Context())
	stop() // so that an agent which does start ends at once
	for flags, expected := range map[string]string{
		"--servce x":                             `did you mean "--service"`,
		"--mode on":                              "--mode must be one of",
		"--grpc-listen " + taken.Addr().String(): "the address is in use: stop what listens there",
		"--admin-listen 9090":                    "give HOST:PORT",
		"--upstream localhost:3000":              "write it as http://",
		"--trusted-proxies gateway":              `--trusted-proxies: "gateway"`,
		"--tls-cert cert.pem":                    "needs both",
		"--redis-deadline=-1s":                   "--redis-deadline is -1s; must be >= 0",
		"--listen 127.0.0.1:3000 --upstream http://localhost:3000": "would loop",
		"--max-body 10":                                 "add --upstream",
		"--join control-plane":                          "--join: each URL must have a scheme or a port",
		"--join https://127.0.0.1:1":                    "SPILLWAY_JOIN_TOKEN: a value is required",
		"--join https://127.0.0.1:1 --etcd 127.0.0.1:1": "--join: cannot be combined with --etcd",
		"--join https://127.0.0.1:1 --rules rules.yaml": "--rules: cannot be combined with --join",
		"--jwt-public-key " + os.DevNull:                "--jwt-public-key: the file is empty",
		"--domain mail":                                 "write mail=FILE",
		"--rules missing.yaml":                          "missing.yaml",
		"--rules " + writeRulesFile(t, "rat: 1"):        "line 1",
	} {
		var stderr bytes.Buffer
		code := run(stopped, strings.Fields("--service shop --listen 127.0.0.1:0 "+flags), io.Discard, &stderr)
		if output := stderr.String(); code == 0 || !strings.Contains(output, expected) || strings.Count(output, "\n") != 1 {
			t.Errorf("%s: exit code %d and %q, expected one line with %q", flags, code, output, expected)
		}
	}
}
