package controlplane_test

import (
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
)

func isAbsent(s struct{ Format int }) bool { return s.Format == 0 }

func TestAnInvalidDocumentLeavesTheLastValidOne(t *testing.T) {
	p := startEmbedded(t)
	key := etcdkeys.DocumentKey("shop", "api")
	valid := p.put(key, perUser)
	broken := p.put(key, "rate: 5\nbrust: 1")

	entry := get[apitypes.Entry](p.client, document("api"))
	assert.Equal(t, "the line", entry.Problems[0].Line, 2)
	assert.Equal(t, "the active version", *entry.LastValid, apitypes.Version{Text: perUser, Revision: valid})
	assert.Equal(t, "invalid entries", get[apitypes.ServiceDetail](p.client, "/services/shop").Invalid, 1)
	waitForStored(p, etcdkeys.LastValidKey(key), func(v etcdkeys.LastValid) bool { return v.Revision == valid && string(v.Text) == perUser })
	status := waitForStored(p, etcdkeys.StatusKey("shop", "api"), func(s etcdkeys.Status) bool { return s.ModRevision == broken })
	assert.Equal(t, "valid", status.Valid, false)
	assertContains(t, "the error", status.Error, "line 2")

	if _, err := p.Client().Delete(t.Context(), key); err != nil {
		t.Fatal(err)
	}
	waitForStored(p, etcdkeys.LastValidKey(key), isAbsent)
	waitForStored(p, etcdkeys.StatusKey("shop", "api"), isAbsent)
}

func TestInvalidOverridesAndMalformedKeysHaveStatus(t *testing.T) {
	p := startEmbedded(t)
	p.save(document("api"), perUser, 0)
	ann := etcdkeys.OverrideKey("shop", "api", "user:ann")
	p.put(ann, "rate: 1")
	invalidKeys := map[string]string{
		ann: "did you mean",
		etcdkeys.OverrideKey("shop", "gone", "k"): "no rule named",
		etcdkeys.RulesPrefix + "bank":             "has no effect",
		etcdkeys.RulesPrefix + "a b/api":          "service name",
	}
	for key, substring := range invalidKeys {
		p.put(key, "rat: 1")
		if key != ann {
			p.put(key, "rate: 1")
		}
		waitForStored(p, etcdkeys.StatusKeyOf(key), func(s etcdkeys.Status) bool { return !s.Valid && strings.Contains(s.Error, substring) })
	}
	waitForStored(p, etcdkeys.StatusKey("shop", "api"), func(s etcdkeys.Status) bool { return s.Valid && len(s.Overrides) == 1 && s.Overrides[0].Key == ann })
	waitForStored(p, etcdkeys.LastValidKey(ann), func(v etcdkeys.LastValid) bool { return string(v.Text) == "rate: 1" })
	assertContains(t, "a key of no service", get[apitypes.ServiceDetail](p.client, "/services/_all").Problems[0].Key, "a b")

	p.put(ann, "rate: 2")
	waitForStored(p, etcdkeys.StatusKeyOf(ann), isAbsent)
	waitForStored(p, etcdkeys.LastValidKey(ann), isAbsent)
}

func TestAMisspelledRuleGetsASuggestion(t *testing.T) {
	p := startEmbedded(t)
	p.save(document("per-user"), perUser, 0)
	p.save("/services/_all/document?name=shared", perUser, 0)
	const expected = `there is no rule named "per-usr" to override: did you mean "per-user"?`
	p.assertError("PUT "+override("per-usr", "user:a"), apitypes.Save{Text: "rate: 1"}, 422, expected)
	p.assertError("PUT "+override("shraed", "user:a"), apitypes.Save{Text: "rate: 1"}, 422, `did you mean "shared"?`)
	p.assertError("POST /services/shop/reset", apitypes.Reset{Name: "per-usr", Key: "user:a"}, 404, `did you mean "per-user"?`)
	validate := func(name string) string {
		return call[apitypes.ValidationResult](p.client, "POST /services/shop/validate", apitypes.Draft{Kind: apitypes.Override, Name: name, Text: "rate: 1"}).Problems[0].Message
	}
	assert.Equal(t, "a draft", validate("per-usr"), expected)
	assert.Equal(t, "a name like no other", validate("billing"), `there is no rule named "billing" to override`)

	key := etcdkeys.OverrideKey("shop", "per-usr", "user:a")
	p.put(key, "rate: 1")
	assert.Equal(t, "the entry", get[apitypes.Entry](p.client, override("per-usr", "user:a")).Problems[0].Message, expected)
	assert.Equal(t, "the status", waitForStored(p, etcdkeys.StatusKeyOf(key), func(s etcdkeys.Status) bool { return s.Error != "" }).Error, expected)
}

func TestValidVersionsWrittenWhileNoControlPlaneRanAreFound(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	api, ann := etcdkeys.DocumentKey("shop", "api"), etcdkeys.OverrideKey("shop", "api", "user:ann")
	etcd.Put(api, perUser)
	p := start(t, externalEtcdConfig(etcd.Endpoint()))
	waitForStored(p, etcdkeys.LastValidKey(api), func(v etcdkeys.LastValid) bool { return v.Format != 0 })
	p.Close()

	for _, put := range [][2]string{{api, perUser + "burst: 2"}, {api, "rat: 1"}, {api, "rat: 2"}, {ann, "rate: 3"}, {ann, "rat: 3"}} {
		etcd.Put(put[0], put[1])
	}
	p = start(t, externalEtcdConfig(etcd.Endpoint()))
	waitForStored(p, etcdkeys.LastValidKey(api), func(v etcdkeys.LastValid) bool { return string(v.Text) == perUser+"burst: 2" })
	waitForStored(p, etcdkeys.LastValidKey(ann), func(v etcdkeys.LastValid) bool { return string(v.Text) == "rate: 3" })
}

func TestServiceShowsAgentProblems(t *testing.T) {
	p := startEmbedded(t)
	errorLog := func(problems ...report.Problem) string {
		p.report(report.Report{Agent: "a", Problems: problems})
		return get[apitypes.ServiceDetail](p.client, "/services/shop").AgentProblem
	}
	invalid := report.Problem{Key: etcdkeys.DocumentKey("shop", "api"), Message: "unknown field"}
	redis := report.Problem{Rule: "api", Message: "Redis is unavailable"}
	assert.Equal(t, "in an outage", errorLog(invalid, redis), redis.Message)
	assert.Equal(t, "with only a value that counts as invalid or stale", errorLog(invalid), "")
}

func TestRolloutNamesTheStaleAgents(t *testing.T) {
	p := startEmbedded(t)
	key, statusKey := etcdkeys.DocumentKey("shop", "api"), etcdkeys.StatusKey("shop", "api")
	revision := p.save(document("api"), perUser, 0).Revision
	reports := []report.Report{
		{Agent: "current", Revision: revision},
		{Agent: "cut-off", Revision: revision - 1, Problems: []report.Problem{{Message: "etcd is not responding"}}},
		{Agent: "older", Revision: revision, Problems: []report.Problem{{Key: key, Revision: revision, Message: `unknown field "key"`}}},
	}
	reportAll := func() {
		for _, r := range reports {
			p.report(r)
		}
	}
	reportAll()
	rollout := get[apitypes.Rollout](p.client, "/services/shop/rollout")
	assert.Equal(t, "applied on", [2]int{rollout.Applied, rollout.Agents}, [2]int{1, 3})
	assertContains(t, rollout.Stale[0].ID, rollout.Stale[0].Why, "etcd is not responding")
	assertContains(t, rollout.Stale[1].ID, rollout.Stale[1].Why, "unknown field")
	waitForStored(p, statusKey, func(s etcdkeys.Status) bool { reportAll(); return s.Applied == 1 && s.Agents == 3 })

	reports[1], reports[2] = report.Report{Agent: "cut-off", Revision: revision}, report.Report{Agent: "older", Revision: revision}
	waitForStored(p, statusKey, func(s etcdkeys.Status) bool { reportAll(); return s.Applied == 3 && s.Agents == 3 })
	_, written := p.getStored(statusKey)
	other := p.save(document("other"), "rate: 1", 0).Revision
	waitForStored(p, etcdkeys.StatusKey("shop", "other"), func(s etcdkeys.Status) bool { reportAll(); return s.ModRevision == other })
	_, now := p.getStored(statusKey)
	assert.Equal(t, "a status that has not changed is not written", now, written)
}
