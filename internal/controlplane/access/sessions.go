package access

import (
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
)

const (
	// SessionLifetime is how long a login lasts.
	SessionLifetime = 24 * time.Hour
	// userSessionLifetime is shorter, because the provider is asked for a user's groups only at login.
	userSessionLifetime = 8 * time.Hour
	// codeLifetime is how long an unused login code stays valid.
	codeLifetime = time.Hour
	// sessionTimeout is how long a logout, or a request with an unknown session, waits for etcd and other replicas.
	sessionTimeout = 2 * time.Second
	// maxSessionReadsPerSecond bounds the load on etcd from unknown cookies, which anyone can send.
	maxSessionReadsPerSecond = 50

	maxSessionsPerOwner = 100
	// maxGroupsInError bounds the groups that a refused user is shown.
	maxGroupsInError = 20
)

type session struct {
	Format int    `json:"format"`
	Token  string `json:"token"`
	// Proof binds the session to the token's secret, so that replacing the secret ends the session.
	// Without the cookie it reveals nothing about the secret.
	Proof   string    `json:"proof"`
	Expires time.Time `json:"expires"`
	// User replaces Token and Proof for single sign-on. Roles are not stored, so that a change of the group
	// mapping applies to existing sessions.
	User User `json:"user,omitzero"`
}

func (s *session) hasSameOwner(other *session) bool {
	return s.Token == other.Token && s.User.Name == other.User.Name
}

func computeProof(cookie string, t *token) string { return hash(cookie + t.Hash) }

// NewCode returns a single-use code that logs in as the admin on this replica. A login link carries the
// code instead of the token, because links are often logged.
func (r *Registry) NewCode(now time.Time) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.codes, func(_ string, expires time.Time) bool { return now.After(expires) })
	code := rand.Text()
	r.codes[hash(code)] = now.Add(codeLifetime)
	return code
}

func (r *Registry) redeemCode(code string, now time.Time) (*token, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	expires := r.codes[hash(code)]
	delete(r.codes, hash(code))
	if now.After(expires) {
		return nil, apitypes.Errorf(http.StatusUnauthorized, "the login link has been used or has expired: log in with the admin token, which is in the file admin-token in the data directory unless SPILLWAY_ADMIN_TOKEN sets it")
	}
	return r.admin, nil
}

// Login starts a session and returns its cookie.
func (r *Registry) Login(ctx context.Context, login apitypes.Login, address string, now time.Time) (cookie string, identity apitypes.Identity, err error) {
	var t *token
	switch {
	case (login.Token == "") == (login.Code == ""):
		err = apitypes.Errorf(http.StatusBadRequest, "give either token or code")
	case login.Code != "":
		t, err = r.redeemCode(login.Code, now)
	default:
		t, err = r.findToken(login.Token, address, now)
	}
	if err != nil {
		return "", identity, err
	}
	cookie = rand.Text()
	return cookie, t.Identity, r.storeSession(ctx, cookie, &session{Token: t.Name, Proof: computeProof(cookie, t)}, now, SessionLifetime)
}

// LoginUser starts a session for a user whom the provider has authenticated, and returns its cookie.
func (r *Registry) LoginUser(ctx context.Context, user User, now time.Time) (cookie string, identity apitypes.Identity, err error) {
	identity, hasRole := r.groups.resolveIdentity(user)
	if !hasRole {
		return "", identity, apitypes.Errorf(http.StatusForbidden, "%s has no role: --oidc-group maps none of the user's groups %q",
			user.Name, user.Groups[:min(len(user.Groups), maxGroupsInError)])
	}
	user.Groups = slices.DeleteFunc(slices.Clone(user.Groups), func(group string) bool { return r.groups.bindings[group] == nil })
	cookie = rand.Text()
	return cookie, identity, r.storeSession(ctx, cookie, &session{User: user}, now, userSessionLifetime)
}

func (r *Registry) storeSession(ctx context.Context, cookie string, s *session, now time.Time, lifetime time.Duration) error {
	// The key lasts as long as the cookie, so that an expired session is distinguished from a logout.
	lease, err := etcdops.Grant(ctx, r.client, SessionLifetime)
	if err != nil {
		return err
	}
	s.Format, s.Expires = format, now.Add(lifetime).UTC()
	key := sessionsPrefix + hash(cookie)
	ops := append(r.planEvictions(s), clientv3.OpPut(key, etcdops.EncodeJSON(s), clientv3.WithLease(lease)))
	_, err = r.commit(ctx, etcdops.ModRevisionEquals(key, 0), ops...)
	return err
}

// planEvictions returns the operations that delete the oldest sessions of the owner of added, so that it
// fits within maxSessionsPerOwner.
func (r *Registry) planEvictions(added *session) []clientv3.Op {
	r.mu.RLock()
	defer r.mu.RUnlock()
	sessions := r.credentials.sessions
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(sessions)), func(id string) bool { return !sessions[id].hasSameOwner(added) })
	slices.SortFunc(ids, func(a, b string) int { return sessions[a].Expires.Compare(sessions[b].Expires) })
	var ops []clientv3.Op
	for ; len(ids) >= maxSessionsPerOwner && len(ops) < maxSessionsPerOwner; ids = ids[1:] {
		ops = append(ops, clientv3.OpDelete(sessionsPrefix+ids[0]))
	}
	return ops
}

// Session returns the identity that owns cookie. The error says why the session has ended.
func (r *Registry) Session(cookie string, now time.Time) (apitypes.Identity, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	id := hash(cookie)
	s := r.credentials.sessions[id]
	switch {
	case s == nil || r.loggedOut[id]:
		return apitypes.Identity{}, newSessionEndedError("it was logged out or deleted")
	case !now.Before(s.Expires):
		return apitypes.Identity{}, newSessionEndedError("it expired at " + s.Expires.Format("2006-01-02 15:04 MST"))
	case s.Token == "":
		if identity, hasRole := r.groups.resolveIdentity(s.User); hasRole {
			return identity, nil
		}
		return apitypes.Identity{}, newSessionEndedError("--oidc-group no longer gives a role to " + s.User.Name)
	}
	t := r.credentials.tokens[s.Token]
	if s.Token == adminName {
		t = r.admin
	}
	switch {
	case t == nil || !Equal(s.Proof, computeProof(cookie, t)):
		return apitypes.Identity{}, newSessionEndedError("its token was revoked or replaced")
	case t.HasExpired(now):
		return apitypes.Identity{}, newSessionEndedError("its token has expired")
	}
	return t.Identity, nil
}

func newSessionEndedError(cause string) error {
	return apitypes.Errorf(http.StatusUnauthorized, "the session has ended, because %s: log in again", cause)
}

// WaitForSession waits until the cache contains the session of cookie, if etcd has it. Another replica may
// have just created it.
func (r *Registry) WaitForSession(ctx context.Context, cookie string) {
	id := hash(cookie)
	if r.hasSession(id) || r.Err() != nil || !r.sessionReadLimiter.Allow() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	if response, err := etcdops.Get(ctx, r.client, sessionsPrefix+id); err == nil && len(response.Kvs) > 0 {
		r.WaitForRevision(ctx, response.Kvs[0].ModRevision)
	}
}

func (r *Registry) hasSession(id string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.credentials.sessions[id] != nil
}
