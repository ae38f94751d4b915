package identity

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"go.uber.org/goleak"
)

// issuer serves a key set.
type issuer struct {
	mu      sync.Mutex
	keys    []any
	down    bool
	hangs   bool
	fetches int
}

func (s *issuer) update(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// rotate replaces the published keys with a new key, and returns a token signed with it.
func (s *issuer) rotate(id string) http.Header {
	key := newKey()
	unknownKind := map[string]string{"kty": "future"}
	s.update(func() { s.keys = []any{unknownKind, encodeJWK(key.Public(), id)} })
	return signBearerHeader(jwt.SigningMethodEdDSA, key, id, alice)
}

func (s *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var keys []any
	var down, hangs bool
	s.update(func() { keys, down, hangs, s.fetches = s.keys, s.down, s.hangs, s.fetches+1 })
	if hangs {
		<-r.Context().Done()
	}
	if down || hangs {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"keys": keys})
}

func (s *issuer) verifier(t *testing.T) *Verifier {
	return newVerifier(t, JWTConfig{JWKSURL: "https://user:hunter2@issuer.test/keys", Client: httptest.NewTestServer(t, s).Client()})
}

func TestKeySetOverHTTP(t *testing.T) {
	defer goleak.VerifyNone(t)
	var s issuer
	token := s.rotate("one")
	server := httptest.NewServer(&s)
	defer server.Close()
	v := newVerifier(t, JWTConfig{JWKSURL: server.URL})
	defer v.Close()
	for v.Claims(token) == nil {
		if err := v.Err(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Millisecond)
	}
}

func TestRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s issuer
		first := s.rotate("one")
		v := s.verifier(t)
		assertVerified(t, v, first, true, "the first request")
		second := s.rotate("two")
		assertVerified(t, v, second, true, "a new key, at once")
		assertVerified(t, v, first, false, "a cached token of a withdrawn key")

		s.rotate("three")
		time.Sleep(refreshInterval)
		synctest.Wait()
		assertVerified(t, v, second, false, "a key withdrawn with no new token seen")
	})
}

func TestIssuerDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := issuer{down: true}
		token := s.rotate("one")
		v := s.verifier(t)
		assertVerified(t, v, token, false, "down at the start")
		if err := v.Err(); err == nil || !strings.Contains(err.Error(), "status 502") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Err gave %v", err)
		}

		s.update(func() { s.down = false })
		time.Sleep(maxRetryDelay)
		if err := v.Err(); err != nil {
			t.Errorf("no recovery without a request: %v", err)
		}
		s.update(func() { s.down = true })
		time.Sleep(time.Hour)
		assertVerified(t, v, token, true, "down later")
	})
}

func TestRequestsDoNotWaitForAHungIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := issuer{hangs: true}
		token := s.rotate("one")
		v, start := s.verifier(t), time.Now()
		for range 100 {
			assertVerified(t, v, token, false, "hung")
		}
		if waited := time.Since(start); waited != maxFetchWait {
			t.Errorf("100 requests waited %v in all", waited)
		}
	})
}

func TestUnknownKeyIDsCauseFewFetches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s issuer
		s.rotate("one")
		v, forger := s.verifier(t), newKey()
		for i := range 100 {
			assertVerified(t, v, signBearerHeader(jwt.SigningMethodEdDSA, forger, fmt.Sprint(i), alice), false, "forged")
		}
		if s.fetches > 1+onDemandFetchBurst {
			t.Errorf("%d fetches", s.fetches)
		}
	})
}

func TestPublishedSecretIsNotTrusted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s issuer
		s.rotate("one")
		s.keys = append(s.keys, encodeJWK(secret, "shared"))
		v := s.verifier(t)
		synctest.Wait()
		assertVerified(t, v, signBearerHeader(jwt.SigningMethodHS256, secret, "shared", alice), false, "a published secret")
	})
}

func TestURLChangesAtRunTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s issuer
		token := s.rotate("one")
		v := newVerifier(t, JWTConfig{HMACSecret: secret, Client: httptest.NewTestServer(t, &s).Client()})
		assertVerified(t, v, token, false, "before the URL is set")
		v.SetJWKSURL("https://issuer.test/keys")
		assertVerified(t, v, token, true, "after")
		v.SetJWKSURL("")
		assertVerified(t, v, token, false, "after it is removed")
		v.Close()
		v.SetJWKSURL("https://issuer.test/keys")
		assertVerified(t, v, token, false, "after Close")
	})
}
