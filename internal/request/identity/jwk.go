package identity

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
)

// signingKey is a public key from a JSON Web Key Set.
type signingKey struct {
	// id and algorithm are "" if the key does not specify them.
	id, algorithm string
	key           crypto.PublicKey
}

// base64URL is a JSON string in the base64url encoding.
type base64URL []byte

func (b *base64URL) UnmarshalText(text []byte) (err error) {
	*b, err = base64.RawURLEncoding.DecodeString(strings.TrimRight(string(text), "="))
	return err
}

// jsonWebKey has the members of RFC 7517, RFC 7518 section 6 and RFC 8037 that
// signature verification needs.
type jsonWebKey struct {
	Type       string    `json:"kty"`
	ID         string    `json:"kid"`
	Algorithm  string    `json:"alg"`
	Use        string    `json:"use"`
	Curve      string    `json:"crv"`
	Modulus    base64URL `json:"n"`
	Exponent   base64URL `json:"e"`
	X          base64URL `json:"x"`
	Y          base64URL `json:"y"`
	PrivateKey string    `json:"d"`
}

var curves = map[string]elliptic.Curve{"P-256": elliptic.P256(), "P-384": elliptic.P384(), "P-521": elliptic.P521()}

// parseSigningKey returns false unless text is an RSA, ECDSA or Ed25519 public
// key for signatures. It rejects symmetric and private keys, because anyone who
// can fetch the key set could sign tokens with them.
func parseSigningKey(text []byte) (signingKey, bool) {
	var jwk jsonWebKey
	if json.Unmarshal(text, &jwk) != nil || jwk.Use == "enc" || jwk.PrivateKey != "" {
		return signingKey{}, false
	}
	key, err := jwk.decodePublicKey()
	return signingKey{id: jwk.ID, algorithm: jwk.Algorithm, key: key}, err == nil
}

func (k *jsonWebKey) decodePublicKey() (crypto.PublicKey, error) {
	exponent := new(big.Int).SetBytes(k.Exponent)
	switch {
	case k.Type == "RSA" && len(k.Modulus) > 0 && exponent.Sign() > 0 && exponent.Cmp(big.NewInt(math.MaxInt32)) <= 0:
		return &rsa.PublicKey{N: new(big.Int).SetBytes(k.Modulus), E: int(exponent.Int64())}, nil
	case k.Type == "EC" && curves[k.Curve] != nil:
		const uncompressedPointTag = 4
		return ecdsa.ParseUncompressedPublicKey(curves[k.Curve], slices.Concat([]byte{uncompressedPointTag}, k.X, k.Y))
	case k.Type == "OKP" && k.Curve == "Ed25519" && len(k.X) == ed25519.PublicKeySize:
		return ed25519.PublicKey(k.X), nil
	}
	return nil, fmt.Errorf("unsupported or malformed key: kty is %q and crv is %q", k.Type, k.Curve)
}
