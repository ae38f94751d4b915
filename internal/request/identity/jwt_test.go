package identity

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

var secret = []byte("a secret that is long enough for HS256")

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

func signBearerHeader(method jwt.SigningMethod, key any, id string, claims jwt.MapClaims) http.Header {
	token := jwt.NewWithClaims(method, claims)
	if id != "" {
		token.Header["kid"] = id
	}
	return http.Header{"Authorization": {"Bearer " + assert.Must(token.SignedString(key))}}
}

func publicPEM(key any) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: assert.Must(x509.MarshalPKIXPublicKey(key))})
}

func newVerifier(t *testing.T, config JWTConfig) *Verifier {
	config.Logger = slog.New(slog.DiscardHandler)
	v, err := NewVerifier(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(v.Close)
	return v
}

var alice = jwt.MapClaims{"sub": "alice"}

func assertVerified(t *testing.T, v *Verifier, header http.Header, verified bool, label string) {
	t.Helper()
	if claims := v.Claims(header); (claims["sub"] == "alice") != verified {
		t.Errorf("%s: got claims %v", label, claims)
	}
}

func TestStaticKeys(t *testing.T) {
	edKey, rsaKey, ecKey := newKey(), assert.Must(rsa.GenerateKey(rand.Reader, 2048)), assert.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	rsaPEM := publicPEM(rsaKey.Public())
	// The text starts with a byte order mark, as some editors save it.
	v := newVerifier(t, JWTConfig{PublicKey: fmt.Appendf(nil, "\ufeff%s%s%s", rsaPEM, publicPEM(edKey.Public()), publicPEM(ecKey.Public())), HMACSecret: secret})

	assertVerified(t, v, signBearerHeader(jwt.SigningMethodRS256, rsaKey, "", alice), true, "RSA")
	assertVerified(t, v, signBearerHeader(jwt.SigningMethodES256, ecKey, "any", alice), true, "ECDSA")
	assertVerified(t, v, signBearerHeader(jwt.SigningMethodEdDSA, edKey, "", alice), true, "Ed25519")
	signed := signBearerHeader(jwt.SigningMethodHS256, secret, "", alice)
	assertVerified(t, v, signed, true, "HMAC")
	assertVerified(t, v, http.Header{"authorization": {strings.Replace(signed.Get("Authorization"), "Bearer", "bearer ", 1)}}, true, "lower case")

	assertVerified(t, v, signBearerHeader(jwt.SigningMethodEdDSA, newKey(), "", alice), false, "another key")
	assertVerified(t, v, signBearerHeader(jwt.SigningMethodHS256, rsaPEM, "", alice), false, "the public key as a secret")
	assertVerified(t, v, signBearerHeader(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "", alice), false, "no signature")
	assertVerified(t, v, http.Header{"Authorization": {"Bearer a.b.c"}}, false, "not a token")
	assertVerified(t, v, nil, false, "no header")
	assertVerified(t, newVerifier(t, JWTConfig{}), signed, false, "no key")
}

func TestIssuerAndAudience(t *testing.T) {
	v := newVerifier(t, JWTConfig{HMACSecret: secret, Issuer: "us", Audience: "shop"})
	for _, tt := range []struct {
		claims   jwt.MapClaims
		expected bool
	}{
		{jwt.MapClaims{"sub": "alice", "iss": "us", "aud": []string{"blog", "shop"}}, true},
		{jwt.MapClaims{"sub": "alice", "iss": "them", "aud": "shop"}, false},
		{jwt.MapClaims{"sub": "alice", "iss": "us"}, false},
	} {
		assertVerified(t, v, signBearerHeader(jwt.SigningMethodHS256, secret, "", tt.claims), tt.expected, fmt.Sprint(tt.claims))
	}
}

func TestAudienceMustBeConfigured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVerifier(t, JWTConfig{HMACSecret: secret})
		sign := func(key []byte, audience any) http.Header {
			return signBearerHeader(jwt.SigningMethodHS256, key, "", jwt.MapClaims{"sub": "alice", "iss": "us", "aud": audience})
		}
		assertVerified(t, v, sign([]byte("another key"), "forged"), false, "a forged token")
		assertVerified(t, v, sign(secret, "shop"), false, "no configured audience")
		assertVerified(t, v, sign(secret, []any{7}), false, "an invalid audience")
		assertVerified(t, v, sign(secret, 7), false, "an audience that is a number")
		assert.Equal(t, "audience seen", v.GetMismatch().Value, `"shop"`)
		time.Sleep(mismatchDuration)
		assert.Equal(t, "mismatch later", v.GetMismatch(), nil)

		v.SetRecipient("us", []string{"blog", "shop"})
		assertVerified(t, v, sign(secret, "shop"), true, "a configured audience")
		assertVerified(t, v, sign(secret, "other"), false, "another audience")
		assert.Equal(t, "mismatch after a match", v.GetMismatch(), nil)
		v.SetRecipient("them", []string{"shop"})
		assertVerified(t, v, sign(secret, "shop"), false, "a cached token after the issuer changed")
		assert.Equal(t, "claim", v.GetMismatch().Claim, "issuer")
	})
}

func TestTokenUnderAnyScheme(t *testing.T) {
	v := newVerifier(t, JWTConfig{HMACSecret: secret})
	token := strings.TrimPrefix(signBearerHeader(jwt.SigningMethodHS256, secret, "", alice).Get("Authorization"), "Bearer ")
	for _, prefix := range []string{"", " ", "bearer\t", "DPoP  ", "JWT\u00a0"} {
		assertVerified(t, v, http.Header{"Authorization": {prefix + token + " "}}, true, prefix)
	}
}

func TestLargeNumbersStayExact(t *testing.T) {
	v := newVerifier(t, JWTConfig{HMACSecret: secret})
	got := v.Claims(signBearerHeader(jwt.SigningMethodHS256, secret, "", jwt.MapClaims{"id": int64(9007199254740993)}))["id"]
	if got != json.Number("9007199254740993") {
		t.Errorf("got %#v", got)
	}
}

func TestTokenCountsOnlyWhileValid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVerifier(t, JWTConfig{HMACSecret: secret})
		now := time.Now().Unix()
		header := signBearerHeader(jwt.SigningMethodHS256, secret, "", jwt.MapClaims{"sub": "alice", "nbf": now + 31, "exp": now + 60})
		assertVerified(t, v, header, false, "too early")
		time.Sleep(time.Second)
		assertVerified(t, v, header, true, "early by the allowed clock skew")
		time.Sleep(58 * time.Second)
		assertVerified(t, v, header, true, "in time")
		time.Sleep(time.Second)
		assertVerified(t, v, header, false, "expired while cached")
		assertVerified(t, newVerifier(t, JWTConfig{HMACSecret: secret}), header, false, "expired when first seen")
	})
}

func TestKnownTokenDoesNotAllocate(t *testing.T) {
	v := newVerifier(t, JWTConfig{HMACSecret: secret})
	header := signBearerHeader(jwt.SigningMethodHS256, secret, "", alice)
	if n := testing.AllocsPerRun(100, func() { v.Claims(header) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestCacheIsBoundedAndKeepsBusyTokens(t *testing.T) {
	cache, busy, padding := newTokenCache(), new(verifiedToken), strings.Repeat("x", 8<<10)
	cache.put("busy", busy)
	for i := range 5000 {
		cache.put(fmt.Sprint(padding, i), new(verifiedToken))
		if cache.get("busy") != busy {
			t.Fatalf("the busy token was dropped after %d others", i)
		}
	}
	g := cache.state.Load()
	if current := (g.newer.Size() + g.older.Size()) * len(padding); current > generationBytes {
		t.Errorf("the cache holds %d bytes of tokens", current)
	}
}

func TestInvalidConfiguration(t *testing.T) {
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: assert.Must(x509.MarshalPKCS8PrivateKey(newKey()))})
	for expected, config := range map[string]JWTConfig{
		"is not PEM":          {PublicKey: []byte("key.pem")},
		"type is PRIVATE KEY": {PublicKey: private},
		"secret is a PEM key": {HMACSecret: publicPEM(newKey().Public())},
		"not an HTTP URL":     {JWKSURL: "login.example.com/keys"},
	} {
		if _, err := NewVerifier(config); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
