package apitypes

import "time"

// Role is the permission level of a token.
type Role string

// A viewer reads, support also changes overrides and usage, an editor also changes rules and settings, and
// an admin also manages tokens. An agent only follows rules and reports.
const (
	Viewer    Role = "viewer"
	Support   Role = "support"
	Editor    Role = "editor"
	Admin     Role = "admin"
	AgentRole Role = "agent"
)

// Login starts a browser session, with a token, the code of a login link, or single sign-on.
type Login struct {
	Token string `json:"token,omitempty"`
	// Code is what follows #/login?code= in a login link. It works once.
	Code string     `json:"code,omitempty"`
	SSO  *SSOResult `json:"sso,omitempty"`
}

// SSOStart begins a single sign-on.
type SSOStart struct {
	// RedirectURL is the console's URL, which must be registered with the identity provider.
	RedirectURL string `json:"redirect_url"`
}

// SSORedirect has the identity provider's login page.
type SSORedirect struct {
	Location string `json:"location"`
}

// SSOResult has the query parameters with which the identity provider sent the browser to RedirectURL.
type SSOResult struct {
	RedirectURL string `json:"redirect_url"`
	Code        string `json:"code"`
	State       string `json:"state"`
}

// Identity is the holder of a token, or a user of single sign-on.
type Identity struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Services limits the token to those named, and is empty for no limit. A
	// limited token may also read _all, whose rules apply to its services.
	Services []string `json:"services,omitempty"`
	// Bindings has the roles of a user's groups. Role is then the highest, and Services is their union.
	Bindings []RoleBinding `json:"bindings,omitempty"`
}

// RoleBinding is a role for some services, or for all if Services is empty.
type RoleBinding struct {
	Role     Role     `json:"role"`
	Services []string `json:"services,omitempty"`
}

// Session describes the caller and the control plane. An unauthenticated caller gets only SSO and Ended.
type Session struct {
	Identity *Identity `json:"identity,omitempty"`
	Version  string    `json:"version,omitempty"`
	// Etcd has the endpoints that agents and etcdctl can use.
	Etcd []string `json:"etcd,omitempty"`
	// JoinURL is where agents with a join token reach this replica.
	JoinURL string `json:"join_url,omitempty"`
	// SSO reports that single sign-on is configured.
	SSO bool `json:"sso,omitempty"`
	// Ended says why the session of the caller's cookie is no longer valid.
	Ended string `json:"ended,omitempty"`
}

// Logouts tells a replica of the sessions that were logged out at another.
type Logouts struct {
	// Sessions has the hashes of the sessions' cookies.
	Sessions []string `json:"sessions"`
}

// TokenRequest creates a token.
type TokenRequest struct {
	Name     string   `json:"name"`
	Role     Role     `json:"role"`
	Services []string `json:"services,omitempty"`
	// For is a duration such as 90d. Give it or Expires, or neither.
	For     string     `json:"for,omitempty"`
	Expires *time.Time `json:"expires,omitempty"`
	Why     string     `json:"why,omitempty"`
}

// Token is a named credential, without its secret.
type Token struct {
	Identity
	Created   time.Time  `json:"created"`
	CreatedBy string     `json:"created_by"`
	Expires   *time.Time `json:"expires,omitempty"`
	// UnknownServices has those of Services that have no rules and no agents. It is not stored.
	UnknownServices []string `json:"unknown_services,omitempty"`
}

// HasExpired reports whether the token's lifetime has ended at now.
func (t Token) HasExpired(now time.Time) bool { return t.Expires != nil && !now.Before(*t.Expires) }

// TokenList has every token but the admin token, by name.
type TokenList struct {
	Items []Token `json:"items"`
}

// NewToken is a token with its secret, which is shown only this once.
type NewToken struct {
	Token
	Secret string `json:"secret"`
	// JoinURL is where agents reach the replica that responded. It is set for an agent token.
	JoinURL string `json:"join_url,omitempty"`
}
