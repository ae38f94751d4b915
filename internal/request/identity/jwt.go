package identity

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/golang-jwt/jwt/v5"
)

// maxTokenBytes is above what servers and proxies commonly accept in a header.
const maxTokenBytes = 16 << 10

// maxClockSkew is how far the issuer's clock may be ahead. It applies to nbf, and not to exp.
const maxClockSkew = 30 * time.Second

// JWTConfig selects which tokens are trusted. A token may be signed by any of the
// configured keys.
type JWTConfig struct {
	// JWKSURL serves a JSON Web Key Set. It does not need to be reachable at startup.
	JWKSURL string
	// PublicKey is PEM: RSA, ECDSA or Ed25519 public keys, or certificates.
	PublicKey []byte
	// HMACSecret verifies HS256, HS384 and HS512.
	HMACSecret []byte
	// Issuer and Audience, if set, must be in the token. Without Audience, a token must have none.
	Issuer, Audience string
	// Header carries the token, with or without a scheme such as Bearer. The default is Authorization.
	Header string

	// Client fetches the key set. The default is a zero http.Client.
	Client *http.Client
	Logger *slog.Logger
}

// Verifier verifies tokens and returns their claims. It is safe for concurrent use.
type Verifier struct {
	config              JWTConfig
	header, lowerHeader string
	parser              *jwt.Parser
	staticKeys          []jwt.VerificationKey
	cache               *tokenCache

	policy atomic.Pointer[recipientPolicy]
	remote atomic.Pointer[jwks]
	// mu serializes SetJWKSURL and Close.
	mu     sync.Mutex
	closed bool
}

// NewVerifier checks the configuration, and starts to fetch the key set if
// there is one. A Verifier with no key is valid, and verifies nothing.
func NewVerifier(config JWTConfig) (*Verifier, error) {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	header := http.CanonicalHeaderKey(cmp.Or(config.Header, "Authorization"))
	parser := jwt.NewParser(jwt.WithJSONNumber(), jwt.WithLeeway(maxClockSkew))
	v := &Verifier{config: config, header: header, lowerHeader: strings.ToLower(header), parser: parser, cache: newTokenCache()}
	if len(config.PublicKey) > 0 {
		var err error
		if v.staticKeys, err = parsePublicKeys(config.PublicKey); err != nil {
			return nil, err
		}
	}
	if len(config.HMACSecret) > 0 {
		if block, _ := pem.Decode(config.HMACSecret); block != nil {
			return nil, errors.New("the JWT secret is a PEM key; anyone who has that key could sign tokens: set it as the public key instead")
		}
		v.staticKeys = append(v.staticKeys, config.HMACSecret)
	}
	if config.JWKSURL != "" {
		if err := checkJWKSURL(config.JWKSURL); err != nil {
			return nil, err
		}
	}
	v.SetRecipient("", nil)
	v.SetJWKSURL("")
	return v, nil
}

func parsePublicKeys(text []byte) ([]jwt.VerificationKey, error) {
	var keys []jwt.VerificationKey
	text = bytes.TrimPrefix(text, []byte("\ufeff")) // pem.Decode would skip the first block.
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		key, err := parsePublicKey(block)
		if err != nil {
			return nil, fmt.Errorf("cannot use the JWT public key: %w", err)
		}
		keys = append(keys, key)
	}
	if keys == nil {
		return nil, errors.New("the JWT public key is not PEM: give the text that starts with -----BEGIN PUBLIC KEY-----")
	}
	return keys, nil
}

func parsePublicKey(block *pem.Block) (any, error) {
	switch block.Type {
	case "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	}
	return nil, fmt.Errorf("the PEM block type is %s; expected PUBLIC KEY or CERTIFICATE", block.Type)
}

// SetJWKSURL replaces the key set's URL; "" restores the configured one. Keys from
// the previous URL immediately stop being trusted.
func (v *Verifier) SetJWKSURL(url string) {
	url = cmp.Or(url, v.config.JWKSURL)
	v.mu.Lock()
	defer v.mu.Unlock()
	previous := v.remote.Load()
	if v.closed || previous != nil && previous.url == url {
		return
	}
	var next *jwks
	if url != "" {
		next = startJWKS(url, v.config.Client, v.config.Logger)
	}
	v.remote.Store(next)
	previous.stop()
}

// Configured reports whether there is a key, or a URL to get keys from.
func (v *Verifier) Configured() bool { return len(v.staticKeys) > 0 || v.remote.Load() != nil }

// Err returns the error of the last key set fetch, or nil if it succeeded.
func (v *Verifier) Err() error {
	if remote := v.remote.Load(); remote != nil {
		return remote.err()
	}
	return nil
}

// Close stops fetching keys. The current keys stay in use.
func (v *Verifier) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closed = true
	v.remote.Load().stop()
}

// Claims returns the claims of the request's token, or nil unless it has a valid
// one. Numbers are json.Number. The map is shared, and must not be changed.
func (v *Verifier) Claims(header http.Header) map[string]any {
	token := v.extractToken(header)
	if token == "" || len(token) > maxTokenBytes || !v.Configured() {
		return nil
	}
	remote, policy := v.remote.Load(), v.policy.Load()
	keys := remote.currentKeys()
	if cached := v.cache.get(token); cached != nil && cached.keys == keys && cached.policy == policy {
		return cached.getUnexpiredClaims()
	}

	claims := jwt.MapClaims{}
	_, err := v.parser.ParseWithClaims(token, claims, func(t *jwt.Token) (any, error) {
		id, _ := t.Header["kid"].(string)
		if _, isHMAC := t.Method.(*jwt.SigningMethodHMAC); remote != nil && !isHMAC && !keys.hasKeyID(id) {
			keys = remote.refreshAndWait()
		}
		// Each signing method accepts only its own type of key, so a public key never serves as a secret.
		return jwt.VerificationKeySet{Keys: append(keys.candidateKeys(id, t.Method.Alg()), v.staticKeys...)}, nil
	})
	if err != nil || !policy.accepts(claims) {
		return nil
	}
	verified := &verifiedToken{claims: claims, keys: keys, policy: policy}
	if expires, _ := claims.GetExpirationTime(); expires != nil {
		verified.expires = expires.Time
	}
	v.cache.put(token, verified)
	return verified.getUnexpiredClaims()
}

// Header is the name of the header that carries the token.
func (v *Verifier) Header() string { return v.header }

func (v *Verifier) extractToken(header http.Header) string {
	values := header[v.header]
	if values == nil {
		values = header[v.lowerHeader]
	}
	if len(values) == 0 {
		return ""
	}
	// A scheme is short, and a token has a dot after its header, so the search ends early.
	value := strings.TrimSpace(values[0])
	end := strings.IndexFunc(value, func(r rune) bool { return r == '.' || unicode.IsSpace(r) })
	if end < 0 || value[end] == '.' {
		return value
	}
	return strings.TrimSpace(value[end:])
}
