package api

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/spillway-go/spillway/internal/controlplane/access"
	"github.com/spillway-go/spillway/internal/controlplane/fleet"
	"github.com/spillway-go/spillway/internal/controlplane/history"
	"github.com/spillway-go/spillway/internal/pause"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
)

const (
	maxProblems         = 100
	maxChangeMarks      = 100
	maxWaitSeconds      = 60
	rolloutPollInterval = 25 * time.Millisecond
)

func (s *server) receiveReport(c *call) (any, error) {
	var received report.Report
	// A newer agent may send unknown fields.
	c.decode(&received, false)
	if c.err != nil {
		return nil, c.err
	}
	if err := fleet.Check(&received); err != nil {
		return nil, apitypes.Errorf(http.StatusBadRequest, "%v", err)
	}
	if !access.Covers(c.identity, received.Service) {
		return nil, access.NewAgentScopeError(c.identity, received.Service)
	}
	now := time.Now()
	live, err := s.Fleet.Record(&received, now)
	if err != nil {
		return nil, apitypes.Errorf(http.StatusUnprocessableEntity, "%v", err)
	}
	return report.ReportReply{
		Format: report.ReportFormat, Agents: live, GossipPeers: s.Fleet.ListGossipPeers(&received),
		Baselines: s.Fleet.ListBaselines(received.Service, now), Queries: s.Fleet.TakeQueries(received.Agent),
	}, nil
}

// serviceNames returns the sorted names of the services that have an entry or an agent.
func (s *server) serviceNames() []string {
	names := append(s.Store.Services(), s.Fleet.Services()...)
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *server) readableServices(c *call) []string {
	return slices.DeleteFunc(s.serviceNames(), func(name string) bool { return !c.canRead(name) })
}

func (s *server) summarize(name string) apitypes.Service {
	service := s.Store.Summary(name)
	s.Fleet.Summarize(&service, s.Store.Target(name))
	service.IsSheddingOrigin = s.isSheddingOrigin(name)
	return service
}

func (s *server) listServices(c *call) (any, error) {
	after, limit := c.parseCursor(), c.parseLimit()
	if c.err != nil {
		return nil, c.err
	}
	names := slices.DeleteFunc(s.readableServices(c), func(name string) bool { return name <= after })
	page := apitypes.ServicePage{Items: []apitypes.Service{}}
	if len(names) > limit {
		names, page.Next = names[:limit], encodeCursor(names[limit-1])
	}
	for _, name := range names {
		page.Items = append(page.Items, s.summarize(name))
	}
	return page, nil
}

func (s *server) getService(c *call) (any, error) {
	problems := s.Store.Problems(c.service, maxProblems)
	faulty := s.Store.Target(c.service).IsInvalid
	for _, p := range s.Fleet.Problems(c.service, maxProblems) {
		if len(problems) < maxProblems && (p.Key == "" || !faulty(p.Key)) {
			problems = append(problems, p)
		}
	}
	settings := s.Store.GetSettings(c.service)
	settings.Agents = s.Fleet.ListAgentSettings(c.service)
	return apitypes.ServiceDetail{Service: s.summarize(c.service), Controllers: s.Fleet.Controllers(c.service), Problems: problems, Settings: settings}, nil
}

func (s *server) listAgents(c *call) (any, error) {
	cursor, limit, services := c.parseCursor(), c.parseLimit(), s.readableServices(c)
	if only := c.query.Get("service"); only != "" {
		services, c.err = []string{only}, cmp.Or(c.err, c.checkServiceAccess(only, apitypes.Viewer))
	}
	if c.err != nil {
		return nil, c.err
	}
	page := s.Fleet.Agents(services, cursor, limit, s.Store.Target)
	page.Next = encodeCursor(page.Next)
	return page, nil
}

func (s *server) getRollout(c *call) (any, error) {
	revision := c.parseInt("revision", 1, math.MaxInt64, s.Store.Target(c.service).Revision)
	wait := time.Duration(c.parseInt("wait", 0, maxWaitSeconds, 0)) * time.Second
	if c.err != nil {
		return nil, c.err
	}
	ctx, cancel := context.WithTimeout(c.ctx, wait)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	for {
		rollout := s.Fleet.Rollout(c.service, revision)
		// After a restart, the fleet may be empty only because agents have not reported yet.
		if rollout.Applied == rollout.Agents && !s.Fleet.IsWarmingUp(time.Now()) || !pause.For(ctx, rolloutPollInterval) {
			rollout.Stale = slices.DeleteFunc(rollout.Stale, func(a apitypes.StaleAgent) bool { return !access.Covers(c.identity, a.Service) })
			return rollout, nil
		}
	}
}

func (c *call) parseWindow() time.Duration {
	return time.Duration(c.parseInt("window", 10, int64(fleet.MaxWindow/time.Second), 300)) * time.Second
}

func (s *server) getSeries(c *call) (any, error) {
	window, now := c.parseWindow(), time.Now()
	if c.err != nil {
		return nil, c.err
	}
	series := s.Fleet.Series(c.service, c.query.Get("rule"), window, now)
	series.Changes = []apitypes.Change{}
	for _, service := range slices.Compact([]string{c.service, etcdkeys.AllServices}) {
		q := history.Query{Ref: apitypes.Ref{Service: service}, Readable: c.canRead, Since: now.Add(-window), Limit: maxChangeMarks}
		series.Changes = append(series.Changes, s.queryChanges(q).Items...)
	}
	slices.SortFunc(series.Changes, func(a, b apitypes.Change) int { return cmp.Compare(b.ID, a.ID) })
	series.Changes = series.Changes[:min(len(series.Changes), maxChangeMarks)]
	return series, nil
}

func (s *server) getRuleMetrics(c *call) (any, error) {
	window, limit := c.parseWindow(), c.parseLimit()
	if c.err != nil {
		return nil, c.err
	}
	return s.Fleet.RuleMetricsPage(c.service, c.query.Get("rule"), limit, window, time.Now()), nil
}
