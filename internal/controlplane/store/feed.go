package store

import (
	"sync"

	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
)

const feedLength = 256

// feed is a ring buffer of the latest changes. A slow subscriber does not block writers or use memory; it
// is notified that it missed changes.
type feed struct {
	appended etcdops.Signal

	mu     sync.Mutex
	latest [feedLength]apitypes.ChangedEntry
	// next is the number of changes so far. Changes before oldest have been overwritten.
	next, oldest uint64
}

func (f *feed) add(change apitypes.ChangedEntry) {
	defer f.appended.Broadcast()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.latest[f.next%feedLength] = change
	f.next++
	if f.next-f.oldest > feedLength {
		f.oldest++
	}
}

// invalidate notifies every subscriber that any entry may have changed.
func (f *feed) invalidate() {
	defer f.appended.Broadcast()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.next++
	f.oldest = f.next
}

// Subscription is one subscriber's offset in the change feed. It does not need to be closed.
type Subscription struct {
	feed *feed
	next uint64
}

// Subscribe starts at the next change.
func (s *Store) Subscribe() *Subscription {
	s.feed.mu.Lock()
	defer s.feed.mu.Unlock()
	return &Subscription{&s.feed, s.feed.next}
}

// Ready returns a channel that is closed when Take has changes to return.
func (s *Subscription) Ready() <-chan struct{} {
	s.feed.mu.Lock()
	defer s.feed.mu.Unlock()
	if s.next == s.feed.next {
		return s.feed.appended.Next()
	}
	now := make(chan struct{})
	close(now)
	return now
}

// Take returns the changes since it was last called.
func (s *Subscription) Take() apitypes.ChangeEvent {
	f := s.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	event := apitypes.ChangeEvent{Entries: []apitypes.ChangedEntry{}, Many: s.next < f.oldest}
	for s.next = max(s.next, f.oldest); s.next < f.next; s.next++ {
		event.Entries = append(event.Entries, f.latest[s.next%feedLength])
	}
	return event
}
