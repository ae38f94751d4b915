package telemetry

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/version"
)

const (
	postTimeout = 2 * time.Second
	// finalReportTimeout is the maximum time that the final report adds to a shutdown.
	finalReportTimeout = 500 * time.Millisecond
	// minReportInterval throttles the reports that rule changes trigger.
	minReportInterval = 50 * time.Millisecond
	// heavyKeysInterval is how often a report has HeavyKeys.
	heavyKeysInterval = 30 * time.Second
	// maxReplyBytes bounds a control plane's reply.
	maxReplyBytes = 16 << 20
)

// Reporter pushes reports to every discovered control plane.
type Reporter struct {
	Service string
	// Dependency sets report.Report.Dependency.
	Dependency bool
	// Snapshot must drain the top keys, so that each report has its own.
	Snapshot      func() Snapshot
	ControlPlanes func() []etcdkeys.Discovery
	// NewTransport returns the transport to one control plane. If it is nil, the transport trusts the
	// control plane's published certificate and the system's roots.
	NewTransport func(etcdkeys.Discovery) *http.Transport
	// Changed triggers an immediate report.
	Changed <-chan struct{}
	// GossipAddress sets report.Report.GossipAddress.
	GossipAddress string
	// OnReply receives the reply with the most live agents.
	OnReply func(report.ReportReply)
	// AnswerQuery is called on its own goroutine for each query of a control plane.
	AnswerQuery func(report.Query) report.Answer
	// DrainHeavyKeys returns the next report.Report.HeavyKeys.
	DrainHeavyKeys func() []report.HeavyKey
	Logger         *slog.Logger

	id, host        string
	previous        Snapshot
	since           time.Time
	storeChangedAt  time.Time
	heavyKeysSentAt time.Time
	answers         sync.WaitGroup
	clients         map[etcdkeys.Discovery]*controlPlaneClient
}

// controlPlaneClient is the connection to one control plane.
type controlPlaneClient struct {
	etcdkeys.Discovery
	transport *http.Transport
	reply     report.ReportReply
	failing   bool
}

// Run reports until ctx ends, and then sends a final report with Leaving set.
func (r *Reporter) Run(ctx context.Context) {
	r.host, _ = os.Hostname()
	r.id, r.since = r.host+"-"+strings.ToLower(rand.Text()[:6]), time.Now()
	defer r.syncClients(nil)
	defer r.answers.Wait()
	tick := time.NewTicker(report.ReportInterval)
	defer tick.Stop()
	for ctx.Err() == nil {
		r.report(ctx, postTimeout, false)
		gap := time.After(minReportInterval)
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-r.Changed:
			<-gap
		}
	}
	r.report(context.WithoutCancel(ctx), finalReportTimeout, true)
}

func (r *Reporter) report(ctx context.Context, timeout time.Duration, leaving bool) {
	current, now := r.Snapshot(), time.Now()
	report := buildReport(r.previous, current)
	report.Service, report.Agent, report.Host, report.Version = r.Service, r.id, r.host, version.String()
	report.Dependency, report.Leaving, report.Seconds = r.Dependency, leaving, now.Sub(r.since).Seconds()
	report.GossipAddress = r.GossipAddress
	r.setStoreDuration(report.GlobalStore, now)
	r.previous, r.since = current, now
	report.AnswersQueries = !leaving
	if leaving || now.Sub(r.heavyKeysSentAt) >= heavyKeysInterval {
		report.HeavyKeys, r.heavyKeysSentAt = r.DrainHeavyKeys(), now
	}

	body, err := json.Marshal(report)
	if err != nil {
		r.Logger.Error("cannot encode the report", "error", err)
		return
	}
	r.syncClients(r.ControlPlanes())
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var posts sync.WaitGroup
	for _, p := range r.clients {
		posts.Go(func() {
			err := p.postReport(limited, body)
			if err != nil && !p.failing && !leaving && ctx.Err() == nil {
				r.Logger.Warn("cannot report to the control plane; limits are not affected", "url", p.URL, "error", err)
			}
			if p.failing = err != nil; !p.failing {
				r.answerQueries(ctx, p)
			}
		})
	}
	posts.Wait()

	r.deliverReply()
}

// setStoreDuration sets store.Seconds, unless store is nil.
func (r *Reporter) setStoreDuration(store *report.GlobalStore, now time.Time) {
	if store == nil {
		return
	}
	if previous := r.previous.GlobalStore; previous == nil || previous.Degraded != store.Degraded {
		r.storeChangedAt = now
	}
	store.Seconds = now.Sub(r.storeChangedAt).Seconds()
}

func (r *Reporter) deliverReply() {
	var fullest report.ReportReply
	for _, p := range r.clients {
		if !p.failing && p.reply.Agents > fullest.Agents {
			fullest = p.reply
		}
	}
	if fullest.Agents > 0 {
		r.OnReply(fullest)
	}
}

// syncClients creates a client for each control plane in found, and closes the others.
func (r *Reporter) syncClients(found []etcdkeys.Discovery) {
	for known, p := range r.clients {
		if !slices.Contains(found, known) {
			p.transport.CloseIdleConnections()
			delete(r.clients, known)
		}
	}
	if r.clients == nil {
		r.clients = map[etcdkeys.Discovery]*controlPlaneClient{}
	}
	for _, d := range found {
		if r.clients[d] == nil {
			r.clients[d] = &controlPlaneClient{Discovery: d, transport: r.newTransport(d)}
		}
	}
}

func (r *Reporter) newTransport(controlPlane etcdkeys.Discovery) *http.Transport {
	if r.NewTransport != nil {
		return r.NewTransport(controlPlane)
	}
	return controlPlane.NewTransport()
}

// answerQueries answers the queries of p in the background, so that a slow look-up delays no report.
func (r *Reporter) answerQueries(ctx context.Context, p *controlPlaneClient) {
	for _, query := range p.reply.Queries {
		r.answers.Go(func() {
			answer := r.AnswerQuery(query)
			answer.ID, answer.Agent = query.ID, r.id
			body, _ := json.Marshal(answer) // Its numbers are finite.
			ctx, cancel := context.WithTimeout(ctx, postTimeout)
			defer cancel()
			_, _ = p.post(ctx, report.AnswerPath, body) // The control plane reports a missing answer.
		})
	}
}

func (p *controlPlaneClient) postReport(ctx context.Context, payload []byte) error {
	body, err := p.post(ctx, report.ReportPath, payload)
	if err != nil {
		return err
	}
	p.reply = report.ReportReply{}
	return json.Unmarshal(body, &p.reply)
}

func (p *controlPlaneClient) post(ctx context.Context, path string, payload []byte) (responseBody []byte, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(p.URL, "/")+path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+p.Token)
	req.Header.Set("Content-Type", "application/json")
	resp, err := p.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	responseBody, err = io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	if err == nil && resp.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %.1000s", resp.Status, bytes.TrimSpace(responseBody))
	}
	return responseBody, err
}
