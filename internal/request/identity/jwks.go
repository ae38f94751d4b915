package identity

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"
)

const (
	refreshInterval   = 5 * time.Minute
	initialRetryDelay = time.Second
	maxRetryDelay     = 30 * time.Second
	fetchTimeout      = 10 * time.Second
	maxJWKSBytes      = 1 << 20

	// maxFetchWait is how long requests wait for a fetch, measured from its start.
	maxFetchWait = 200 * time.Millisecond
	// A token with an unknown key ID triggers a fetch. Any client can send one, so
	// these fetches are rate limited.
	onDemandFetchInterval = 10 * time.Second
	onDemandFetchBurst    = 3
)

// keySet is one version of a JSON Web Key Set. nil has no keys.
type keySet struct {
	source []byte
	keys   []signingKey
}

func parseKeySet(source []byte) (*keySet, error) {
	var document struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(source, &document); err != nil || document.Keys == nil {
		return nil, errors.New(`the response is not JSON with a list of "keys": use the jwks_uri of the issuer's OpenID configuration`)
	}
	set := &keySet{source: source}
	for _, text := range document.Keys {
		// RFC 7517 requires that unsupported keys are ignored.
		if key, ok := parseSigningKey(text); ok {
			set.keys = append(set.keys, key)
		}
	}
	if set.keys == nil {
		return nil, errors.New("the key set has no RSA, ECDSA or Ed25519 public key for signatures")
	}
	return set, nil
}

func (s *keySet) hasKeyID(id string) bool {
	return s != nil && (id == "" || slices.ContainsFunc(s.keys, func(k signingKey) bool { return k.id == id || k.id == "" }))
}

func (s *keySet) candidateKeys(id, algorithm string) []jwt.VerificationKey {
	if s == nil {
		return nil
	}
	var keys []jwt.VerificationKey
	for _, k := range s.keys {
		if (id == "" || k.id == "" || k.id == id) && (k.algorithm == "" || k.algorithm == algorithm) {
			keys = append(keys, k.key)
		}
	}
	return keys
}

// jwks periodically refreshes the key set of one URL. When a fetch fails, the last
// valid set stays in use.
type jwks struct {
	url    string
	client *http.Client
	log    *slog.Logger
	keys   atomic.Pointer[keySet]

	cancel       context.CancelFunc
	stopped      chan struct{}
	wake         chan struct{}
	fetchLimiter *rate.Limiter

	mu       sync.Mutex
	fetching *fetch
	lastErr  error
}

type fetch struct {
	done      chan struct{}
	waitUntil time.Time
}

func checkJWKSURL(text string) error {
	if u, err := url.Parse(text); err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" {
		return errors.New("the JWKS URL is not an HTTP URL: write one such as https://login.example.com/.well-known/jwks.json")
	}
	return nil
}

func startJWKS(url string, client *http.Client, log *slog.Logger) *jwks {
	if client == nil {
		client = new(http.Client)
	}
	ctx, cancel := context.WithCancel(context.Background())
	j := &jwks{
		url: url, client: client, log: log, cancel: cancel,
		stopped: make(chan struct{}), wake: make(chan struct{}, 1), fetchLimiter: rate.NewLimiter(rate.Every(onDemandFetchInterval), onDemandFetchBurst),
	}
	j.startFetch()
	go j.run(ctx)
	return j
}

func (j *jwks) stop() {
	if j != nil {
		j.cancel()
		<-j.stopped
	}
}

func (j *jwks) currentKeys() *keySet {
	if j == nil {
		return nil
	}
	return j.keys.Load()
}

func (j *jwks) err() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.lastErr
}

// refreshAndWait requests a fetch, waits for it up to maxFetchWait, and returns
// the current keys.
func (j *jwks) refreshAndWait() *keySet {
	j.mu.Lock()
	if j.fetching == nil && j.fetchLimiter.Allow() {
		j.startFetch()
	}
	f := j.fetching
	j.mu.Unlock()
	if f != nil {
		select {
		case <-f.done:
		case <-j.stopped:
		case <-time.After(time.Until(f.waitUntil)):
		}
	}
	return j.currentKeys()
}

// startFetch signals run to fetch. The caller must hold mu, and no fetch may be in progress.
func (j *jwks) startFetch() {
	j.fetching = &fetch{done: make(chan struct{}), waitUntil: time.Now().Add(maxFetchWait)}
	j.wake <- struct{}{}
}

func (j *jwks) run(ctx context.Context) {
	defer close(j.stopped)
	timer := time.NewTimer(refreshInterval)
	defer timer.Stop()
	for retry := initialRetryDelay; ; {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			j.mu.Lock()
			if j.fetching == nil {
				j.startFetch()
			}
			j.mu.Unlock()
		case <-j.wake:
			err := j.update(ctx)
			if ctx.Err() != nil {
				return
			}
			j.finishFetch(err)
			delay := refreshInterval
			if err == nil {
				retry = initialRetryDelay
			} else {
				delay, retry = retry, min(2*retry, maxRetryDelay)
			}
			timer.Reset(delay - rand.N(delay/4))
		}
	}
}

func (j *jwks) finishFetch(err error) {
	if err != nil {
		err = fmt.Errorf("cannot fetch the JWT keys from %s: %w", redactURL(j.url), err)
	}
	j.mu.Lock()
	failedBefore := j.lastErr != nil
	close(j.fetching.done)
	j.fetching, j.lastErr = nil, err
	j.mu.Unlock()
	switch {
	case err != nil && !failedBefore:
		j.log.Warn("JWT key set fetch failed; using the current keys and retrying", "error", err)
	case err == nil && failedBefore:
		j.log.Info("JWT keys are available again", "url", redactURL(j.url))
	}
}

func (j *jwks) update(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	source, err := j.download(ctx)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	}
	if err != nil {
		return err
	}
	// Keeping the same *keySet keeps the cached tokens valid.
	if current := j.currentKeys(); current != nil && bytes.Equal(current.source, source) {
		return nil
	}
	set, err := parseKeySet(source)
	if err == nil {
		j.keys.Store(set)
	}
	return err
}

func (j *jwks) download(ctx context.Context) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, j.url, nil)
	if err != nil {
		return nil, err
	}
	req.Close = true // fetches are minutes apart, and an idle connection would outlive Close
	resp, err := j.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server responded with status %d", resp.StatusCode)
	}
	source, err := io.ReadAll(io.LimitReader(resp.Body, maxJWKSBytes+1))
	if len(source) > maxJWKSBytes {
		return nil, errors.New("the response is over the limit of 1 MiB")
	}
	return source, err
}

// redactURL removes the parts of a URL that may contain a credential.
func redactURL(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return "the JWKS URL"
	}
	u.User, u.RawQuery = nil, ""
	return u.String()
}
