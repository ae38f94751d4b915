package history

import (
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
)

func TestBulkLoadDefersHistoryWrites(t *testing.T) {
	b, now, revision, written := newBacklog(), time.Unix(1_800_000_000, 0), int64(0), 0
	add := func(kind apitypes.Kind, n int) {
		revision++
		changes := make([]change, n)
		for i := range changes {
			changes[i].Service, changes[i].Kind, changes[i].Revision = "shop", kind, revision
		}
		b.add(changes, nil, revision, now)
	}
	write := func() bool {
		due := b.isDue(now)
		if due {
			b.trim()
			if last := b.changes[len(b.changes)-1].Revision; last != revision {
				t.Fatalf("the newest change written is at %d, expected %d", last, revision)
			}
			written += len(b.changes)
			b.clear()
		}
		return due
	}
	if add(apitypes.Override, 1); !write() {
		t.Error("one override has to wait")
	}
	for range 100 {
		now = now.Add(10 * time.Millisecond)
		add(apitypes.Override, 1000)
		write()
	}
	if add(apitypes.Document, 1); !write() {
		t.Error("a document has to wait for the bulk load")
	}
	if written > 3*maxChangesPerGroup {
		t.Errorf("%d of 100,000 changes were written", written)
	}
	if add(apitypes.Override, 1000); write() {
		t.Error("the rest of the load does not wait")
	}
	if now = now.Add(bulkLoadIdleTimeout); !write() {
		t.Error("the end of the load is not written")
	}
}
