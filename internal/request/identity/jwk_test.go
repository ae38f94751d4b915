package identity

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json/v2"
	"testing"
)

func encodeJWK(key crypto.PublicKey, id string) map[string]string {
	encode := base64.RawURLEncoding.EncodeToString
	switch key := key.(type) {
	case *rsa.PublicKey:
		return map[string]string{"kty": "RSA", "kid": id, "n": encode(key.N.Bytes()), "e": "AQAB"}
	case *ecdsa.PublicKey:
		point, _ := key.Bytes()
		x, y := point[1:1+len(point)/2], point[1+len(point)/2:]
		return map[string]string{"kty": "EC", "kid": id, "crv": key.Params().Name, "x": encode(x), "y": encode(y)}
	case ed25519.PublicKey:
		return map[string]string{"kty": "OKP", "kid": id, "crv": "Ed25519", "x": encode(key)}
	}
	return map[string]string{"kty": "oct", "kid": id, "k": encode(key.([]byte))}
}

func TestParseSigningKey(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	keys := []crypto.PublicKey{rsaKey.Public(), newKey().Public()}
	for _, curve := range curves {
		key, err := ecdsa.GenerateKey(curve, rand.Reader)
		if err != nil {
			t.Fatal(err)
		}
		keys = append(keys, key.Public())
	}
	for _, key := range keys {
		text, _ := json.Marshal(encodeJWK(key, "one"))
		parsed, ok := parseSigningKey(text)
		if !ok || parsed.id != "one" || !key.(interface{ Equal(crypto.PublicKey) bool }).Equal(parsed.key) {
			t.Errorf("%s: got %+v, %v", text, parsed, ok)
		}
		for name, members := range map[string]map[string]string{
			"private key":     {"d": "AQAB"},
			"encryption key":  {"use": "enc"},
			"unknown type":    {"kty": "future"},
			"invalid base64":  {"x": "!", "n": "!"},
			"truncated value": {"x": "AQAB", "n": ""},
		} {
			jwk := encodeJWK(key, "one")
			for member, value := range members {
				jwk[member] = value
			}
			text, _ := json.Marshal(jwk)
			if _, ok := parseSigningKey(text); ok {
				t.Errorf("%s was accepted: %s", name, text)
			}
		}
	}
}
