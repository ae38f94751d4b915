package checkapi

import (
	"testing"
	"time"
)

func TestReservationsAreEvictedByAgeAndSize(t *testing.T) {
	var store reservationStore
	start := time.Now()
	add := func(id string, elapsed time.Duration, bytes int) {
		store.add(start.Add(elapsed), &reservation{id: id, bytes: bytes})
	}
	assertFound := func(id string, elapsed time.Duration, expected bool) {
		t.Helper()
		if _, err := store.markSettled(start.Add(elapsed), id, false); (err == nil) != expected {
			t.Errorf("%s at %v: got error %v, expected found = %t", id, elapsed, err, expected)
		}
	}
	add("evicted", 0, maxOpenBytes/2)
	add("kept", 0, maxOpenBytes/2)
	add("expired", time.Minute, 1)
	assertFound("evicted", time.Minute, false)
	assertFound("kept", time.Minute, true)
	assertFound("kept", reservationTTL-1, true)
	assertFound("expired", time.Minute+reservationTTL, false)
	if len(store.byID) != 0 || store.open.bytes != 0 || store.settled.bytes != 0 {
		t.Errorf("%d reservations remain, expected 0", len(store.byID))
	}
}
