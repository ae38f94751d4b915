package store

import (
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/controlplane/fleet"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
)

const (
	// maxErrorStatuses limits the statuses for one service's invalid overrides and malformed keys.
	maxErrorStatuses        = 1_000
	maxListedOverrideErrors = 10
	maxStatusKey            = 8 << 10
	// maxRecounts limits, for each pass, the statuses that are written only because the agent count
	// changed. A deployment would otherwise rewrite every status for each agent.
	maxRecounts = 20
)

// statuses returns the desired values of a service's status keys. The caller holds mu.
func (k reconciler) statuses(name string, svc *service, progress fleet.Progress) map[string]etcdkeys.Status {
	desired := map[string]etcdkeys.Status{}
	setStatus := func(key string, revision int64, errorMessage string) {
		status := etcdkeys.Status{Format: etcdkeys.StatusFormat, ModRevision: revision, Valid: errorMessage == "", Error: truncateMessage(errorMessage), Agents: progress.Agents()}
		if status.Valid {
			status.Applied = progress.Applied(key, revision)
		}
		if len(key) <= maxStatusKey {
			desired[etcdkeys.StatusKeyOf(key)] = status
		}
	}
	d := k.problemSummaryOf(name)
	problems := d.problems[:min(len(d.problems), maxErrorStatuses)]
	for _, p := range problems {
		setStatus(p.Key, p.Revision, p.Message)
	}
	for _, key := range documentAndSettingsKeys(name, svc) {
		if v, _ := k.catalog.GetValidation(key); v.Err != nil {
			setStatus(key, v.Revision, v.Err.Error())
		} else {
			setStatus(key, v.Revision, "")
		}
	}
	for _, p := range problems {
		if ref, _ := apitypes.RefOf(p.Key); ref.Kind == apitypes.Override {
			key := etcdkeys.StatusKey(name, k.rulesOf(name)[ref.Name].Document)
			if status, ok := desired[key]; ok && len(status.Overrides) < maxListedOverrideErrors {
				status.Overrides = append(status.Overrides, report.Problem{Key: truncateMessage(p.Key), Revision: p.Revision, Message: truncateMessage(p.Message)})
				desired[key] = status
			}
		}
	}
	return desired
}

// truncateMessage also converts text to valid UTF-8, so that it is unchanged by a JSON round trip.
func truncateMessage(text string) string { return string([]rune(fmt.Sprintf("%.2000s", text))) }

func planStatuses(desired, actual map[string]etcdkeys.Status, warmingUp bool, recounts *int) []clientv3.Op {
	var ops []clientv3.Op
	for key, status := range desired {
		old := actual[key]
		sameValidation := old.Format == status.Format && old.ModRevision == status.ModRevision && old.Valid == status.Valid &&
			old.Error == status.Error && slices.Equal(old.Overrides, status.Overrides)
		// During warm-up, do not lower the counts for agents that have not reported yet.
		if warmingUp {
			status.Agents = max(status.Agents, old.Agents)
			if sameValidation {
				status.Applied = max(status.Applied, old.Applied)
			}
		}
		if sameValidation && old.Applied == status.Applied && old.Agents == status.Agents {
			continue
		}
		if sameValidation && (!old.Valid || old.Applied == old.Agents && status.Applied == status.Agents) {
			if *recounts == 0 {
				continue
			}
			*recounts--
		}
		ops = append(ops, clientv3.OpPut(key, etcdops.EncodeJSON(status)))
	}
	for key := range actual {
		if _, isDesired := desired[key]; !isDesired {
			ops = append(ops, clientv3.OpDelete(key))
		}
	}
	return ops
}
