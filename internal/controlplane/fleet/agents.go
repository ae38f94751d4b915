package fleet

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
)

const maxListedStaleAgents = 100

// Target is the state that a service's agents should have reached.
type Target struct {
	Revision int64
	// Since is when Revision was observed. An agent is not stale until one report interval after it.
	Since time.Time
	// IsInvalid reports whether the control plane also rejects the value at an etcd key. An agent that
	// rejects such a value is not stale.
	IsInvalid func(key string) bool
}

type agent struct {
	// report is the latest report, without its counts. It is replaced, never mutated.
	report   report.Report
	breakers map[string]string
	// rejectingBreakers has the rules whose breaker is enforced and not closed.
	rejectingBreakers   []string
	firstSeen, lastSeen time.Time
	silent              bool
	// revisionSince is when the revision was first reported. fromPreviousStore is set if etcd had not
	// reached that revision by then.
	revisionSince     time.Time
	fromPreviousStore bool

	rateMeter
	limits limitHistory
}

func (a *agent) update(r *report.Report, now time.Time) {
	if r.Revision != a.report.Revision {
		a.revisionSince, a.fromPreviousStore = now, false
	}
	a.report, a.lastSeen = *r, now
	a.report.Decisions, a.report.Rules, a.report.HeavyKeys, a.report.Callers, a.report.Shed = nil, nil, nil, nil, report.Shed{}
	a.breakers, a.rejectingBreakers = map[string]string{}, nil
	for _, rule := range r.Rules {
		if rule.Breaker != "" {
			a.breakers[rule.Rule] = rule.Breaker
		}
		if isTripped(rule.Breaker) && !rule.Shadow && a.getMode() == apitypes.Enforce {
			a.rejectingBreakers = append(a.rejectingBreakers, rule.Rule)
		}
	}
	a.record(r)
	a.limits.record(r)
}

// revision returns the agent's revision in the current etcd store.
func (a *agent) revision() int64 {
	if a.fromPreviousStore {
		return 0
	}
	return a.report.Revision
}

// CheckRevisions compares agents with head, etcd's revision as read after readAfter. An agent that was
// already past head has state from before a restore or a wipe.
func (f *Fleet) CheckRevisions(head int64, readAfter time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.services {
		for _, a := range s.agents {
			a.fromPreviousStore = a.fromPreviousStore || a.report.Revision > head && a.revisionSince.Before(readAfter)
		}
	}
}

func (a *agent) state(target Target) (apitypes.AgentState, string) {
	if a.silent {
		return apitypes.Silent, "It stopped reporting without sending a final report."
	}
	for _, p := range a.report.Problems {
		if p.Key != "" && !target.IsInvalid(p.Key) {
			return apitypes.Stale, describeApplyError(p)
		}
	}
	if a.fromPreviousStore || a.report.Revision < target.Revision && a.lastSeen.Sub(target.Since) > report.ReportInterval {
		return apitypes.Stale, a.describeLag(target.Revision)
	}
	return apitypes.Current, ""
}

// explainUnapplied returns the reason why the agent has not applied revision, or "" if it has.
func (a *agent) explainUnapplied(revision int64) string {
	if a.revision() < revision {
		return a.describeLag(revision)
	}
	for _, p := range a.report.Problems {
		if p.Revision == revision {
			return describeApplyError(p)
		}
	}
	return ""
}

func (a *agent) describeLag(revision int64) string {
	explanation := fmt.Sprintf("It has seen etcd up to revision %d, not yet %d.", a.report.Revision, revision)
	if a.fromPreviousStore {
		explanation = "It has the rules from before etcd was restored or wiped."
	}
	for _, p := range a.report.Problems {
		if p.Key == "" && p.Rule == "" {
			return explanation + " It reports: " + p.Message
		}
	}
	return explanation
}

func describeApplyError(p report.Problem) string {
	return fmt.Sprintf("It could not apply %s: %s", p.Key, p.Message)
}

// Rollout counts the live agents of a service that have applied a revision; for
// _all, those of every service.
func (f *Fleet) Rollout(serviceName string, revision int64) apitypes.Rollout {
	f.mu.RLock()
	defer f.mu.RUnlock()
	out := apitypes.Rollout{Revision: revision, Stale: []apitypes.StaleAgent{}}
	var modes Modes
	for a := range f.affectedAgents(serviceName) {
		out.Agents++
		modes.add(a.getMode())
		if explanation := a.explainUnapplied(revision); explanation == "" {
			out.Applied++
		} else if r := &a.report; len(out.Stale) < maxListedStaleAgents {
			out.Stale = append(out.Stale, apitypes.StaleAgent{ID: r.Agent, Service: r.Service, Host: r.Host, Why: explanation})
		}
	}
	out.ModeWarning = modes.DescribeUnenforced()
	return out
}

// affectedAgents yields the live agents to which the entries of serviceName apply.
func (f *Fleet) affectedAgents(serviceName string) iter.Seq[*agent] {
	if serviceName != etcdkeys.AllServices {
		return f.service(serviceName).liveAgents
	}
	return func(yield func(*agent) bool) {
		for _, name := range slices.Sorted(maps.Keys(f.services)) {
			for a := range f.services[name].liveAgents {
				if !yield(a) {
					return
				}
			}
		}
	}
}

// Progress is a snapshot of the revisions of a service's live agents. It can be queried for any number of
// entries without iterating over the agents again.
type Progress struct {
	// revisions holds each agent's revision, in ascending order.
	revisions []int64
	failures  map[failure]int
}

type failure struct {
	key      string
	revision int64
}

// Progress takes a snapshot of a service's agents; for _all, those of every service. Revisions are capped
// at newest, because writes to unrelated etcd keys also advance them.
func (f *Fleet) Progress(serviceName string, newest int64) Progress {
	f.mu.RLock()
	defer f.mu.RUnlock()
	p := Progress{failures: map[failure]int{}}
	for a := range f.affectedAgents(serviceName) {
		p.revisions = append(p.revisions, min(a.revision(), newest))
		counted := map[failure]bool{}
		for _, problem := range a.report.Problems {
			if failed := (failure{problem.Key, problem.Revision}); failed.key != "" && !counted[failed] {
				counted[failed] = true
				p.failures[failed]++
			}
		}
	}
	slices.Sort(p.revisions)
	return p
}

// Agents counts the live agents.
func (p Progress) Agents() int { return len(p.revisions) }

// Applied counts the agents that enforce the value written to key at revision.
func (p Progress) Applied(key string, revision int64) int {
	behind, _ := slices.BinarySearch(p.revisions, revision)
	return max(0, len(p.revisions)-behind-p.failures[failure{key, revision}])
}

// Equal reports whether two snapshots are identical.
func (p Progress) Equal(other Progress) bool {
	return slices.Equal(p.revisions, other.revisions) && maps.Equal(p.failures, other.failures)
}

// Live counts the agents of a service that report; for _all, those of every service.
func (f *Fleet) Live(serviceName string) int {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if serviceName != etcdkeys.AllServices {
		return f.service(serviceName).live
	}
	live := 0
	for _, s := range f.services {
		live += s.live
	}
	return live
}

// IsDependency reports whether all live agents of serviceName wrap outgoing calls. known is false if it
// has no live agent.
func (f *Fleet) IsDependency(serviceName string) (is, known bool) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for a := range f.service(serviceName).liveAgents {
		if !a.report.Dependency {
			return false, true
		}
		known = true
	}
	return known, known
}

// Agents returns up to limit agents of services after cursor. services must be sorted.
func (f *Fleet) Agents(services []string, cursor string, limit int, target func(service string) Target) apitypes.AgentPage {
	f.mu.RLock()
	defer f.mu.RUnlock()
	page := apitypes.AgentPage{Items: []apitypes.Agent{}}
	afterService, afterID, _ := strings.Cut(cursor, "/")
	for _, name := range services {
		s := f.service(name)
		page.Total += len(s.ids)
		if name < afterService || page.Next != "" {
			continue
		}
		ids := s.ids
		if name == afterService {
			index, _ := slices.BinarySearch(ids, afterID+"\x00")
			ids = ids[index:]
		}
		serviceTarget := target(name)
		for _, id := range ids {
			if len(page.Items) == limit {
				last := page.Items[limit-1]
				page.Next = last.Service + "/" + last.ID
				break
			}
			page.Items = append(page.Items, s.agents[id].describe(serviceTarget))
		}
	}
	return page
}

func (a *agent) describe(target Target) apitypes.Agent {
	r := &a.report
	state, explanation := a.state(target)
	out := apitypes.Agent{
		ID: r.Agent, Service: r.Service, Host: r.Host, Version: r.Version, State: state, Why: explanation,
		Mode: r.Mode, Revision: r.Revision, FirstSeen: a.firstSeen, LastSeen: a.lastSeen, Signals: r.Signals,
		Problems:    append([]report.Problem{}, r.Problems...),
		Controllers: append([]report.Controller{}, r.Controllers...),
		Breakers:    a.breakers,
	}
	if !a.silent {
		out.Traffic = a.rates.traffic
	}
	return out
}
