// Package assert provides the assertions and helpers that all test packages share.
package assert

import (
	"bytes"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	// waitTimeout bounds WaitUntil. It is long because a test machine may be under load.
	waitTimeout  = time.Minute
	pollInterval = 5 * time.Millisecond
)

// Equal reports a test error if actual != expected. It does not stop the test, so any goroutine may call it.
func Equal[T comparable](t testing.TB, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: got %v, expected %v", description, actual, expected)
	}
}

// DeepEqual reports a test error if actual and expected differ according to reflect.DeepEqual.
func DeepEqual[T any](t testing.TB, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, expected %+v", actual, expected)
	}
}

// OK stops the test if err is not nil.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must returns value, and panics if err is not nil.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// WaitUntil polls condition until it returns true, and stops the test after waitTimeout.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for condition: %s", waitTimeout, description)
		}
	}
}

// Log is an io.Writer that buffers its input. It is safe for concurrent use.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Has reports whether the buffered output contains text.
func (l *Log) Has(text string) bool { return strings.Contains(l.String(), text) }
