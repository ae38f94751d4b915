package api

import (
	"cmp"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spillway-go/spillway/internal/controlplane/access"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

const sessionCookiePrefix = "spillway_session"

// authorize checks that the caller may use route r, and sets c.identity.
func (s *server) authorize(c *call, r route) (err error) {
	var crossSite http.CrossOriginProtection
	if crossSite.Check(c.Request) != nil {
		return apitypes.Errorf(http.StatusForbidden, "the request came from another site: use the console at the control plane's own address, and have any proxy pass the Host header on")
	}
	switch r.role {
	case roleAnonymous:
		return nil
	case apitypes.AgentRole:
		// The credential from discovery leaves c.identity empty, which covers every service.
		token, _ := parseBearerToken(c.Request)
		if access.Equal(token, s.ReportToken) {
			return nil
		}
		if c.identity, err = s.Access.AuthenticateAgent(token, time.Now()); err != nil {
			return apitypes.Errorf(http.StatusUnauthorized, "%v (an agent that reads etcd directly reports with the token under %s)", err, etcdkeys.DiscoveryPrefix)
		}
		return nil
	}
	if c.identity, err = s.authenticate(c.Request); err != nil {
		return err
	}
	if !access.HasRole(c.identity, r.role) {
		return apitypes.Errorf(http.StatusForbidden, "this needs the role %s, and %q has the role %s", r.role, c.identity.Name, c.identity.Role)
	}
	if !strings.Contains(r.path, ":service") {
		return nil
	}
	if err := etcdkeys.CheckService(c.service); err != nil {
		return apitypes.Errorf(http.StatusBadRequest, "%v", err)
	}
	return c.checkServiceAccess(c.service, r.role)
}

// checkServiceAccess returns a 403 error if the caller lacks role for service.
func (c *call) checkServiceAccess(service string, role apitypes.Role) error {
	switch {
	case access.HasRoleFor(c.identity, role, service), role == apitypes.Viewer && c.canRead(service):
		return nil
	case access.Covers(c.identity, service):
		return apitypes.Errorf(http.StatusForbidden, "this needs the role %s for %s, which %q does not have", role, service, c.identity.Name)
	}
	return apitypes.Errorf(http.StatusForbidden, "%q is limited to %s", c.identity.Name, strings.Join(c.identity.Services, ", "))
}

func parseBearerToken(r *http.Request) (string, bool) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return token, strings.EqualFold(scheme, "Bearer")
}

// getClientAddress returns the HOST:PORT by which the failed logins of r are limited.
func (s *server) getClientAddress(r *http.Request) string {
	client, _ := s.Proxies.ClientIP(r.RemoteAddr, r.Header)
	return netip.AddrPortFrom(client, 0).String()
}

func (s *server) authenticate(r *http.Request) (apitypes.Identity, error) {
	if token, ok := parseBearerToken(r); ok {
		return s.Access.Bearer(token, s.getClientAddress(r), time.Now())
	}
	var firstError error
	for _, cookie := range listSessionCookies(r) {
		if isOwnCookie(r, cookie) {
			s.Access.WaitForSession(r.Context(), cookie.Value)
		}
		identity, err := s.Access.Session(cookie.Value, time.Now())
		if err == nil {
			return identity, nil
		}
		firstError = cmp.Or(firstError, err)
	}
	return apitypes.Identity{}, cmp.Or[error](firstError, apitypes.Errorf(http.StatusUnauthorized, "log in, or send the header Authorization: Bearer TOKEN"))
}

// isOwnCookie is false for the session cookie of another port, which may belong to an unrelated control plane.
func isOwnCookie(r *http.Request, cookie *http.Cookie) bool {
	return cookie.Name == getSessionCookieName(r) || cookie.Name == sessionCookiePrefix
}

// getSessionCookieName includes the port, because a browser shares cookies among the ports of a host, and
// two control planes would overwrite each other's.
func getSessionCookieName(r *http.Request) string {
	if port := (&url.URL{Host: r.Host}).Port(); port != "" {
		return sessionCookiePrefix + "_" + port
	}
	return sessionCookiePrefix
}

// listSessionCookies returns the cookie of r's port first, and then those of other ports, which may belong
// to other replicas.
func listSessionCookies(r *http.Request) []*http.Cookie {
	name := getSessionCookieName(r)
	others := slices.DeleteFunc(r.Cookies(), func(cookie *http.Cookie) bool {
		return cookie.Name == name || !strings.HasPrefix(cookie.Name, sessionCookiePrefix)
	})
	return append(r.CookiesNamed(name), others...)
}

func (s *server) describeSession(identity apitypes.Identity) apitypes.Session {
	return apitypes.Session{Identity: &identity, Version: s.Version, Etcd: s.Etcd, JoinURL: s.JoinURL, SSO: s.SSO != nil}
}

func (s *server) getSession(c *call) (any, error) {
	identity, err := s.authenticate(c.Request)
	if _, sentToken := parseBearerToken(c.Request); err == nil || sentToken {
		return s.describeSession(identity), err
	}
	session := apitypes.Session{SSO: s.SSO != nil}
	if cookies := listSessionCookies(c.Request); len(cookies) > 0 && isOwnCookie(c.Request, cookies[0]) {
		session.Ended = err.Error()
	}
	return session, nil
}

func (s *server) login(c *call) (any, error) {
	var login apitypes.Login
	c.decodeBody(&login)
	if login.SSO != nil && login.Token+login.Code != "" {
		c.reject("sso cannot be combined with token or code")
	}
	if c.err != nil {
		return nil, c.err
	}
	cookie, identity, err := s.startSession(c, login)
	if err != nil {
		return nil, err
	}
	c.setCookie(getSessionCookieName(c.Request), cookie, access.SessionLifetime)
	return s.describeSession(identity), nil
}

func (s *server) startSession(c *call, login apitypes.Login) (cookie string, identity apitypes.Identity, err error) {
	if login.SSO != nil {
		return s.finishSSO(c, *login.SSO)
	}
	return s.Access.Login(c.ctx, login, s.getClientAddress(c.Request), time.Now())
}

func (s *server) logout(c *call) (any, error) {
	for _, cookie := range listSessionCookies(c.Request) {
		if s.Access.Logout(c.ctx, cookie.Value) {
			c.setCookie(cookie.Name, "", -time.Second)
		}
	}
	return nil, nil
}

func (s *server) receiveLogouts(c *call) (any, error) {
	var logouts apitypes.Logouts
	if c.decode(&logouts, false); c.err == nil {
		s.Access.RecordLogouts(logouts.Sessions)
	}
	return nil, c.err
}

// The cookie has no Path attribute, so the browser scopes it to the API's directory, including any prefix
// that a proxy adds. A negative lifetime deletes the cookie.
func (c *call) setCookie(name, value string, lifetime time.Duration) {
	http.SetCookie(c.Writer, &http.Cookie{
		Name: name, Value: value, MaxAge: int(lifetime / time.Second), HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: c.Request.TLS != nil || strings.HasPrefix(c.GetHeader("Origin"), "https://") || c.GetHeader("X-Forwarded-Proto") == "https",
	})
}
