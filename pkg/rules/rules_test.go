package rules_test

import (
	"errors"
	"testing"
	"time"

	"github.com/spillway-go/spillway/pkg/limiter"
	"github.com/spillway-go/spillway/pkg/rules"
)

func TestLayerAppliesStoredOverrideUntilItExpires(t *testing.T) {
	parsed, err := rules.Parse("api", []byte("{key: {attrs.user}, missing_key: skip, rate: 1}"))
	if err != nil {
		t.Fatal(err)
	}
	stored, err := rules.ParseOverride([]byte("rate: 9\nexpires: 2030-01-01T00:00:00Z\n---\nrate: 5"))
	if err != nil {
		t.Fatal(err)
	}
	var e rules.Eval
	e.Reset(nil, nil)
	if key, ok := parsed[0].AppendKey(nil, &e); ok {
		t.Errorf("AppendKey returned %q for a request without attrs.user", key)
	}
	for now, expected := range map[time.Time]limiter.Amount{stored.Expires.Add(-1): 9 * limiter.One, stored.Expires: 5 * limiter.One} {
		if got := parsed[0].Layer(&e, nil, stored, now).Rate; got != expected {
			t.Errorf("rate at %v is %v, expected %v", now, got, expected)
		}
	}
}

func TestParseReturnsPublicErrorType(t *testing.T) {
	_, err := rules.Parse("api", []byte("\nrate: x"))
	if invalid, ok := errors.AsType[*rules.Error](err); !ok || invalid.Problems[0].Line != 2 {
		t.Errorf("got %#v, expected a *rules.Error on line 2", err)
	}
}
