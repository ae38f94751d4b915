package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane/etcdembed"
	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
)

const (
	adminToken = "bench"
	loopback   = "127.0.0.1:0"
)

func encodeCursor(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// populateStore writes the rules and overrides to dataDir before a control plane runs on it.
func populateStore(ctx context.Context, dataDir string, s storeSize) error {
	done := filepath.Join(dataDir, "filled")
	if _, err := os.Stat(done); err == nil {
		return nil
	}
	etcd, err := etcdembed.Start(ctx, etcdembed.Config{Dir: filepath.Join(dataDir, "etcd"), Listen: loopback, NoFsync: true})
	if err != nil {
		return err
	}
	defer etcd.Close()
	var ops []clientv3.Op
	for i := range s.rules {
		ops = append(ops, clientv3.OpPut(etcdkeys.DocumentKey("shop", fmt.Sprint("rule-", i)), fmt.Sprintf("match: {path: /api/%d}\nkey: user:{jwt.sub}\nrate: 100\n", i)))
	}
	for i := range s.overrides {
		ops = append(ops, clientv3.OpPut(etcdkeys.OverrideKey("shop", "rule-0", fmt.Sprint("user:", i)), fmt.Sprint("rate: ", 200+i%1000)))
	}
	revision, err := etcdops.CommitAll(ctx, etcd.Client(), ops)
	if err == nil {
		_, err = etcd.Client().Compact(ctx, revision, clientv3.WithCompactPhysical())
	}
	return errors.Join(err, os.WriteFile(done, nil, 0o600))
}

// controlPlane is a control plane child process.
type controlPlane struct {
	storeSize
	process    *exec.Cmd
	url, etcd  string
	started    time.Time
	httpClient *http.Client

	reports, failures atomic.Int64
}

func start(ctx context.Context, binary, dataDir string, s storeSize) (*controlPlane, error) {
	p := &controlPlane{storeSize: s, started: time.Now(), httpClient: &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: s.agents, DisableCompression: true}}}
	p.process = exec.CommandContext(ctx, binary, "--data-dir", dataDir, "--listen", loopback, "--etcd-listen", loopback)
	p.process.Env, p.process.Stderr = []string{"SPILLWAY_ADMIN_TOKEN=" + adminToken}, os.Stderr
	stdout, err := p.process.StdoutPipe()
	if err == nil {
		err = p.process.Start()
	}
	if err == nil {
		var label string
		_, err = fmt.Fscan(bufio.NewReader(stdout), &label, &p.url, &label, &p.etcd)
	}
	if err != nil {
		return nil, fmt.Errorf("the control plane did not start: %w", err)
	}
	fmt.Printf("%s: %d rules, %d overrides, %d agents; serving after %.1f s\n", s.name, s.rules, s.overrides, s.agents, time.Since(p.started).Seconds())
	// A first start also writes history, statuses and copies.
	for history := (apitypes.ChangePage{}); len(history.Items) == 0; time.Sleep(10 * time.Millisecond) {
		if err := p.call("GET", "/history?kind=override&limit=1", adminToken, nil, &history); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *controlPlane) stop() {
	_ = p.process.Process.Signal(os.Interrupt) // The process may have exited already.
	_ = p.process.Wait()
}

func (p *controlPlane) call(method, path, token string, body []byte, into any) error {
	request, err := http.NewRequest(method, p.url+"api/v1"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := p.httpClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("%s: %s %s", path, response.Status, responseBody))
	}
	if into == nil {
		return nil
	}
	return json.Unmarshal(responseBody, into)
}

// startAgents starts simulated agents that report once a second, and returns after each has reported.
func (p *controlPlane) startAgents(ctx context.Context) error {
	client, err := etcdwatch.Config{Endpoints: []string{p.etcd}}.Dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	found, err := etcdops.Get(ctx, client, etcdkeys.DiscoveryPrefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	var discovery etcdkeys.Discovery
	if err := json.Unmarshal(found.Kvs[0].Value, &discovery); err != nil {
		return err
	}
	for i := range p.agents {
		r := buildReport("shop", i, 5, p.rules)
		r.Revision = found.Header.Revision
		body := []byte(etcdops.EncodeJSON(r))
		go func() {
			time.Sleep(time.Duration(i) * report.ReportInterval / time.Duration(p.agents))
			for tick := time.Tick(report.ReportInterval); ctx.Err() == nil; <-tick {
				p.reports.Add(1)
				if p.call("POST", "/reports", discovery.Token, body, nil) != nil {
					p.failures.Add(1)
				}
			}
		}()
	}
	time.Sleep(2 * report.ReportInterval)
	return nil
}

// describeUsage returns the process's resident memory from /proc. File-backed memory is mostly etcd's
// memory-mapped database.
func (p *controlPlane) describeUsage() string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.process.Process.Pid))
	megabytes := func(field string) (kilobytes int) {
		_, rest, _ := strings.Cut(string(status), field+":")
		_, _ = fmt.Sscan(rest, &kilobytes) // The value stays 0 on systems without /proc.
		return kilobytes >> 10
	}
	return fmt.Sprintf("%d MiB of its own and %d MiB of files in memory; %d reports, %d failed", megabytes("RssAnon"), megabytes("RssFile"), p.reports.Load(), p.failures.Load())
}
