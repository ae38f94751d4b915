package store

import (
	"fmt"
	"testing"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

func statuses(n int, revision int64, applied, agents int) map[string]etcdkeys.Status {
	all := map[string]etcdkeys.Status{}
	for i := range n {
		all[fmt.Sprint(i)] = etcdkeys.Status{Format: etcdkeys.StatusFormat, ModRevision: revision, Valid: true, Applied: applied, Agents: agents}
	}
	return all
}

func TestWhichStatusesAreWritten(t *testing.T) {
	for name, c := range map[string]struct {
		expected  map[string]etcdkeys.Status
		warmingUp bool
		writes    int
	}{
		"nothing changed":                    {statuses(100, 5, 3, 3), false, 0},
		"new revisions go at once":           {statuses(100, 6, 0, 3), false, 100},
		"so does an agent that is behind":    {statuses(100, 5, 3, 4), false, 100},
		"an agent that joins is spread out":  {statuses(100, 5, 4, 4), false, maxRecounts},
		"agents are not gone after restarts": {statuses(100, 5, 0, 0), true, 0},
		"deleted documents":                  {statuses(90, 5, 3, 3), false, 10},
	} {
		if ops := planStatuses(c.expected, statuses(100, 5, 3, 3), c.warmingUp, new(maxRecounts)); len(ops) != c.writes {
			t.Errorf("%s: %d writes, expected %d", name, len(ops), c.writes)
		}
	}
}
