// Package access authenticates callers by the admin token, named tokens, browser sessions and login links,
// and decides what their roles allow. etcd stores only hashes of those secrets. Lookups use an in-memory
// cache, so authenticated users keep read access while etcd is down.
package access

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"

	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

const (
	// format is the version of a stored token and a stored session.
	format = 1
	// expiringFormat is the version of a token with an expiry time. A release that knows only format 1
	// rejects such a token, instead of accepting it forever.
	expiringFormat = 2

	prefix         = "/limiter_access/"
	tokensPrefix   = etcdkeys.TokensPrefix
	sessionsPrefix = prefix + "sessions/"

	// adminName is the admin token's name in history.
	adminName = "admin"
)

// Registry is safe for concurrent use.
type Registry struct {
	etcdops.Follower
	// SendLogouts passes session IDs to the RecordLogouts of the other replicas. Set it before Follow runs.
	SendLogouts func(ctx context.Context, ids []string)

	sessionReadLimiter *rate.Limiter
	client             *clientv3.Client
	admin              *token
	groups             GroupMapping
	loginRateLimiter   *loginRateLimiter

	mu          sync.RWMutex
	credentials *credentials
	listing     *credentials
	// lastTokenChange is the revision at which a token was last created or revoked, as far as this replica saw.
	lastTokenChange int64
	// codes maps the hash of each login code to its expiry time.
	codes map[string]time.Time
	// loggedOut holds the IDs of ended sessions that etcd may still have.
	loggedOut map[string]bool
}

type credentials struct {
	tokens    map[string]*token   // by name
	byHash    map[string]*token   // by the hash of the secret
	sessions  map[string]*session // by the hash of the cookie
	authority ed25519.PrivateKey
}

func newCredentials() *credentials {
	return &credentials{tokens: map[string]*token{}, byHash: map[string]*token{}, sessions: map[string]*session{}}
}

// New returns a registry that contains only the admin token until Follow runs.
func New(client *clientv3.Client, adminToken string, groups GroupMapping) *Registry {
	admin := &token{Hash: hash(adminToken)}
	admin.Name, admin.Role = adminName, apitypes.Admin
	return &Registry{
		client: client, admin: admin, groups: groups, loginRateLimiter: newLoginRateLimiter(), credentials: newCredentials(),
		codes: map[string]time.Time{}, loggedOut: map[string]bool{},
		SendLogouts: func(context.Context, []string) {}, sessionReadLimiter: rate.NewLimiter(maxSessionReadsPerSecond, maxSessionReadsPerSecond),
	}
}

// A fast hash is enough: the secrets whose hashes are stored are random and 128 bits long.
func hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Equal compares secrets in constant time.
func Equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// Follow keeps tokens and sessions up to date until ctx ends.
func (r *Registry) Follow(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { r.retryLogouts(ctx) })
	r.Run(ctx, r.client, r.apply, prefix)
}

func (r *Registry) apply(u etcdkeys.Update) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if u.Kind == etcdkeys.ListStarted {
		r.listing, r.lastTokenChange = newCredentials(), 0
	}
	into := r.credentials
	if r.listing != nil {
		into = r.listing
	}
	for _, e := range u.Entries {
		into.set(e.Key, e.Value)
		if u.Kind == etcdkeys.Changed && strings.HasPrefix(e.Key, tokensPrefix) {
			r.lastTokenChange = e.Revision
		}
	}
	if u.Kind == etcdkeys.ListEnded {
		r.credentials, r.listing = r.listing, nil
	}
}

// GetLastTokenChange returns the revision that history must reach to include every change of a token.
func (r *Registry) GetLastTokenChange() int64 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.lastTokenChange
}

// set applies the new value of key. A deleted or unparsable value grants no access.
func (s *credentials) set(key string, value []byte) {
	if key == authorityKey {
		s.authority = parseAuthority(value)
	}
	if name, ok := strings.CutPrefix(key, tokensPrefix); ok {
		if old := s.tokens[name]; old != nil {
			delete(s.tokens, name)
			delete(s.byHash, old.Hash)
		}
		if t := new(token); json.Unmarshal(value, t) == nil && t.Format == getTokenFormat(t.Token) && t.Name == name {
			s.tokens[name], s.byHash[t.Hash] = t, t
		}
	}
	if id, ok := strings.CutPrefix(key, sessionsPrefix); ok {
		delete(s.sessions, id)
		if v := new(session); json.Unmarshal(value, v) == nil && v.Format == format {
			s.sessions[id] = v
		}
	}
}

// commit runs ops if condition holds, and waits until the cache contains the write.
func (r *Registry) commit(ctx context.Context, condition clientv3.Cmp, ops ...clientv3.Op) (bool, error) {
	response, err := etcdops.Commit(ctx, r.client, []clientv3.Cmp{condition}, ops)
	if err != nil || !response.Succeeded {
		return false, err
	}
	r.WaitForRevision(ctx, response.Header.Revision)
	return true, nil
}

func keyExists(key string) clientv3.Cmp { return clientv3.Compare(clientv3.ModRevision(key), ">", 0) }
