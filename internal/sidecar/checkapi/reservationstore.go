package checkapi

import (
	"container/list"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/spillway-go/spillway/internal/sidecar/httpio"
	"github.com/spillway-go/spillway/pkg/agent"
)

const (
	// reservationTTL is how long a reservation can be settled. After that, its estimate remains charged.
	reservationTTL = time.Hour
	// Above these sizes, the oldest reservations are evicted early.
	maxOpenBytes    = 128 << 20
	maxSettledBytes = 16 << 20
	// reservationBytes is the approximate size of a reservation without its request.
	reservationBytes = 2 << 10
)

type reservation struct {
	id string
	// byTokens selects tokens instead of cost.
	byTokens bool
	cost     agent.Reservation
	tokens   agent.TokenReservation

	expires time.Time
	bytes   int
	list    *reservationList
}

func (r *reservation) settle(used usage) agent.Decision {
	if r.byTokens {
		return r.tokens.Settle(*used.LLM)
	}
	return r.cost.Settle(*used.Cost)
}

// reservationList holds reservations, the oldest first.
type reservationList struct {
	list.List
	bytes int
}

// reservationStore holds reservations by id. Settled ones are kept for a repeated settle request,
// in a separate list so that they never evict an open one.
type reservationStore struct {
	mu            sync.Mutex
	byID          map[string]*list.Element
	open, settled reservationList
}

func (s *reservationStore) add(now time.Time, r *reservation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = map[string]*list.Element{}
	}
	r.expires = now.Add(reservationTTL)
	s.insert(r, &s.open)
	s.evict(now)
}

// markSettled returns the reservation with this id, unless it is unknown or of the other kind.
func (s *reservationStore) markSettled(now time.Time, id string, byTokens bool) (*reservation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.evict(now)
	element := s.byID[id]
	if element == nil || !now.Before(element.Value.(*reservation).expires) {
		return nil, httpio.Errorf(http.StatusNotFound, "no such reservation: it has expired or belongs to another agent, so its estimate remains charged")
	}
	r := element.Value.(*reservation)
	if r.byTokens != byTokens {
		return nil, errors.New("settle a reservation of a cost with cost, and one of llm or a body with llm")
	}
	if r.list == &s.open {
		s.remove(element)
		r.bytes = reservationBytes
		s.insert(r, &s.settled)
	}
	return r, nil
}

func (s *reservationStore) insert(r *reservation, into *reservationList) {
	r.list, s.byID[r.id] = into, into.PushBack(r)
	into.bytes += r.bytes
}

func (s *reservationStore) remove(element *list.Element) {
	r := element.Value.(*reservation)
	r.list.Remove(element)
	r.list.bytes -= r.bytes
	delete(s.byID, r.id)
}

func (s *reservationStore) evict(now time.Time) {
	s.evictFrom(&s.open, maxOpenBytes, now)
	s.evictFrom(&s.settled, maxSettledBytes, now)
}

func (s *reservationStore) evictFrom(from *reservationList, maxBytes int, now time.Time) {
	for from.Len() > 0 && (from.bytes > maxBytes || !now.Before(from.Front().Value.(*reservation).expires)) {
		s.remove(from.Front())
	}
}
