package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

const runAsCommandVariable = "CONTROLPLANE_TEST_MAIN"

// The tests run the test binary as the command, which avoids a separate build.
func TestMain(m *testing.M) {
	if os.Getenv(runAsCommandVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func newCommand(t *testing.T, dataDir string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = []string{runAsCommandVariable + "=1", "SPILLWAY_LISTEN=127.0.0.1:0", "SPILLWAY_ETCD_LISTEN=127.0.0.1:0", "SPILLWAY_DATA_DIR=" + dataDir, "GORACE=atexit_sleep_ms=0"}
	cmd.Env = append(cmd.Env, "SPILLWAY_DEMO=", "SPILLWAY_ETCD=") // Empty is the same as not set.
	return cmd
}

type process struct {
	*exec.Cmd
	// startupOutput maps each label in the startup output to its value.
	startupOutput map[string]string
	output        *bufio.Scanner
	stderr        bytes.Buffer
	token         string
}

func start(t *testing.T, dataDir string, args ...string) *process {
	t.Helper()
	p := &process{Cmd: newCommand(t, dataDir, args...), startupOutput: map[string]string{}}
	p.Stderr = &p.stderr
	stdout, err := p.StdoutPipe()
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Wait() }) // The test's context has killed the process.
	for p.output = bufio.NewScanner(stdout); p.startupOutput["Log in"] == "" && p.output.Scan(); {
		label, value, _ := strings.Cut(p.output.Text(), ":")
		p.startupOutput[label] = strings.TrimSpace(value)
	}
	token, err := os.ReadFile(strings.TrimPrefix(p.startupOutput["Admin token"], "in "))
	if err != nil {
		t.Fatalf("it printed %v, ended with %v and printed: %s", p.startupOutput, p.Wait(), &p.stderr)
	}
	p.token = strings.TrimSpace(string(token))
	return p
}

func (p *process) call(method, path string, body, into any) error {
	text, _ := json.Marshal(body)
	request, _ := http.NewRequest(method, p.startupOutput["Console"]+"api/v1"+path, bytes.NewReader(text))
	request.Header.Set("Authorization", "Bearer "+p.token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(into)
}

func TestAcknowledgedSavesSurviveSIGKILL(t *testing.T) {
	t.Parallel()
	dataDir := t.TempDir()
	const writers, savesEachRun = 4, 10
	var acknowledged []apitypes.Entry
	for run := range 3 {
		p := start(t, dataDir)
		var mu sync.Mutex
		var writing sync.WaitGroup
		for writer := range writers {
			writing.Go(func() {
				path := fmt.Sprintf("/services/shop/document?name=doc-%d-%d", run, writer)
				for entry, n := (apitypes.Entry{}), 1; ; n++ {
					text := fmt.Sprint("rate: ", n)
					if p.call("PUT", path, apitypes.Save{Text: text, Revision: entry.Revision, Why: text}, &entry) != nil {
						return
					}
					mu.Lock()
					acknowledged = append(acknowledged, entry)
					if len(acknowledged) >= (run+1)*writers*savesEachRun {
						_ = p.Process.Kill() // The other writers have saves in progress.
					}
					mu.Unlock()
				}
			})
		}
		writing.Wait()
		if err := p.Wait(); len(acknowledged) < (run+1)*writers*savesEachRun {
			t.Fatalf("only %d saves went through; it ended with %v and printed: %s", len(acknowledged), err, &p.stderr)
		}
	}

	p := start(t, dataDir)
	var last int64
	for _, saved := range acknowledged {
		var now apitypes.Entry
		err := p.call("GET", "/services/shop/document?name="+saved.Name, nil, &now)
		last = max(last, now.Revision)
		if err != nil || now.Revision < saved.Revision {
			t.Errorf("%s was acknowledged at revision %d, and is now at %d (error %v)", saved.Name, saved.Revision, now.Revision, err)
		}
	}
	var history apitypes.ChangePage
	assert.WaitUntil(t, "history catches up", func() bool {
		return p.call("GET", "/history?limit=1000", nil, &history) == nil && len(history.Items) > 0 && history.Items[0].Revision >= last
	})
	recorded := map[int64]string{}
	for _, change := range history.Items {
		recorded[change.Revision] += change.Who + " " + change.Why
	}
	for _, saved := range acknowledged {
		if got := recorded[saved.Revision]; got != "admin "+saved.Text {
			t.Errorf("history has %q for revision %d, expected %q", got, saved.Revision, "admin "+saved.Text)
		}
	}
}

func TestSignalsCauseCleanExit(t *testing.T) {
	t.Parallel()
	dataDir := t.TempDir()
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		p := start(t, dataDir)
		_, code, _ := strings.Cut(p.startupOutput["Log in"], "code=")
		if err := p.call("POST", "/session", apitypes.Login{Code: code}, new(apitypes.Session)); err != nil {
			t.Errorf("the printed link does not log in: %v", err)
		}
		if strings.Contains(fmt.Sprint(p.startupOutput), p.token) {
			t.Error("it printed the admin token")
		}
		if err := p.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		if err := p.Wait(); err != nil || p.stderr.Len() > 0 {
			t.Errorf("on %v it ended with %v and printed: %s", signal, err, &p.stderr)
		}
	}
}

func TestTheDemoStartsAndStops(t *testing.T) {
	t.Parallel()
	p := start(t, t.TempDir(), "--demo")
	assert.WaitUntil(t, "the demo's service reports traffic", func() bool {
		var service apitypes.ServiceDetail
		return p.call("GET", "/services/demo", nil, &service) == nil && service.Rules > 0 && service.Traffic.Allowed > 0
	})
	if err := p.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := p.Wait(); err != nil {
		t.Errorf("it ended with %v and printed: %s", err, &p.stderr)
	}
}

func TestAFailedStartIsOneLine(t *testing.T) {
	t.Parallel()
	// The listener accepts connections and never responds, so it also simulates an unresponsive etcd.
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { taken.Close() })
	address, file, inUse := taken.Addr().String(), filepath.Join(t.TempDir(), "file"), t.TempDir()
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	start(t, inUse)
	var starting sync.WaitGroup
	for _, c := range []struct{ args, cause, remedy string }{
		{"--listen " + address, "in use", "--listen"},
		{"--etcd-listen " + address, "in use", "another address"},
		{"--listen 8080", "missing port", "HOST:PORT"},
		{"--data-dir " + file + "/data", "not writable", "another directory"},
		{"--data-dir " + inUse, "in use by another control plane", "stop that one"},
		{"--lisen x", `did you mean "--listen"`, "--help"},
		{"--etcd " + address, "did not respond", "check that it is running"},
		{"--etcd nowhere", "is invalid", "HOST:PORT"},
		{"--etcd-user ann", "no effect", "--etcd"},
		{"--tls-cert " + file, "set together", "both"},
		{"--tls-cert " + file + " --tls-key " + file, "PEM data", "give a PEM"},
		{"--path-prefix /:x", "is invalid", "/spillway"},
		{"--advertise host:1", "is invalid", "http://"},
	} {
		cmd := newCommand(t, t.TempDir(), strings.Fields(c.args)...)
		starting.Go(func() {
			output, err := cmd.CombinedOutput()
			if message := string(output); err == nil || strings.Count(message, "\n") != 1 || !strings.Contains(message, c.cause) || !strings.Contains(message, c.remedy) {
				t.Errorf("%s: it ended with %v and printed: %q, expected one line with %q and %q", c.args, err, message, c.cause, c.remedy)
			}
		})
	}
	starting.Wait()
}

func TestEveryFlagHasAVariable(t *testing.T) {
	for _, flag := range newParser(new(flags)).Model.Flags {
		expected := "SPILLWAY_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if flag.Name != "help" && flag.Name != "version" && fmt.Sprint(flag.Envs) != "["+expected+"]" {
			t.Errorf("--%s reads %v, expected %s", flag.Name, flag.Envs, expected)
		}
	}
}
