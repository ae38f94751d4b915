package controlplane_test

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane"
	"github.com/spillway-go/spillway/internal/controlplane/access"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
	"github.com/spillway-go/spillway/web/ui"
)

// login returns a client that has only the session's cookie.
func (c client) login(login apitypes.Login) client {
	c.t.Helper()
	response, responseBody := c.anonymous().do("POST /session", login)
	if len(response.Cookies()) != 1 {
		c.t.Fatalf("no cookie came with %s", responseBody)
	}
	cookie := response.Cookies()[0]
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteStrictMode || cookie.Secure != (response.TLS != nil) {
		c.t.Errorf("the cookie is exposed: %v", cookie)
	}
	return c.anonymous().with("Cookie", cookie.Name+"="+cookie.Value)
}

func TestSessions(t *testing.T) {
	p := startEmbedded(t)
	secret := call[apitypes.NewToken](p.client, "POST /tokens", apitypes.Identity{Name: "Ann Ødegård/ops", Role: apitypes.Editor}).Secret
	p.assertError("POST /tokens", apitypes.Identity{Name: "Ann Ødegård/ops", Role: apitypes.Viewer}, 409, "exists")
	browser, other := p.login(apitypes.Login{Token: " " + secret + "\n"}), p.login(apitypes.Login{Token: secret})
	assert.Equal(t, "who", get[apitypes.Session](browser, "/session").Identity.Name, "Ann Ødegård/ops")

	stored, err := p.Client().Get(t.Context(), "/", clientv3.WithPrefix())
	_, cookie, _ := strings.Cut(browser.header.Get("Cookie"), "=")
	for _, hidden := range []string{secret, cookie, adminToken} {
		if err != nil || strings.Contains(fmt.Sprint(stored.Kvs), hidden) {
			t.Errorf("etcd holds the secret %s (error %v)", hidden, err)
		}
	}

	off := apitypes.SetMode{Mode: apitypes.Off}
	browser.with("Sec-Fetch-Site", "same-site").assertError("PUT /services/shop/mode", off, 403, "another site")
	browser.with("Origin", "http://elsewhere.test").assertError("PUT /services/shop/mode", off, 403, "another site")
	call[apitypes.Entry](browser.with("Origin", p.URL), "PUT /services/shop/mode", off)

	call[any](browser, "DELETE /session", nil)
	browser.assertError("GET /services", nil, 401, "session has ended")
	assert.Equal(t, "who, once logged out", get[apitypes.Session](browser, "/session").Identity, nil)

	get[apitypes.ServicePage](other, "/services")
	call[any](p.client, "DELETE /tokens?name=Ann+%C3%98deg%C3%A5rd/ops", nil)
	p.newToken("Ann Ødegård/ops", apitypes.Admin)
	other.assertError("GET /services", nil, 401, "session has ended")
	assertContains(t, "the cause", get[apitypes.Session](other, "/session").Ended, "its token was revoked")
	assert.Equal(t, "the cause without a cookie", get[apitypes.Session](p.anonymous(), "/session").Ended, "")
	p.as(secret).assertError("GET /services", nil, 401, "revoked")
}

func TestAdminTokenPersistsAndLoginLinkIsSingleUse(t *testing.T) {
	t.Parallel()
	config := controlplane.Config{DataDir: t.TempDir(), AdminToken: " "}
	first := start(t, config)
	first.Close()
	p := start(t, config)
	assert.Equal(t, "the token after a restart", p.AdminToken, first.AdminToken)
	if info, err := os.Stat(p.AdminTokenFile); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the token's file is %v (error %v)", info, err)
	}

	link := p.LoginLink()
	code, inFragment := strings.CutPrefix(link, p.URL+"/#/login?code=")
	if !inFragment || strings.Contains(link, p.AdminToken) {
		t.Fatalf("the link is %s", link)
	}
	p.as(code).assertError("GET /services", nil, 401, "is invalid")
	assert.Equal(t, "the role", get[apitypes.Session](p.login(apitypes.Login{Code: code}), "/session").Identity.Role, apitypes.Admin)
	p.assertError("POST /session", apitypes.Login{Code: code}, 401, "admin-token")
}

func TestInvalidTokensAreRateLimited(t *testing.T) {
	p := startEmbedded(t)
	named, browser := p.newToken("script", apitypes.Viewer), p.login(apitypes.Login{Token: adminToken})
	for range 30 {
		p.as("revoked").assertError("GET /services", nil, 401, "is invalid")
	}
	for i := 0; ; i++ {
		response, _ := p.do("POST /session", apitypes.Login{Token: fmt.Sprint("wrong-", i)})
		if response.StatusCode == http.StatusTooManyRequests {
			assert.Equal(t, "Retry-After", response.Header.Get("Retry-After"), "6")
			break
		}
		if i == 30 {
			t.Fatal("wrong tokens are not limited")
		}
	}
	get[apitypes.ServicePage](named, "/services")
	get[apitypes.ServicePage](browser, "/services")
}

func TestFailedLoginsBehindAProxyLockOutNoOtherClient(t *testing.T) {
	for name, c := range map[string]struct {
		config   controlplane.Config
		expected map[string]int // The status of the admin token, by X-Forwarded-For.
	}{
		"generated token": {controlplane.Config{AdminToken: access.NewSecret()}, map[string]int{"192.0.2.1": 200, "192.0.2.2": 200}},
		"trusted proxy":   {controlplane.Config{TrustedProxies: []string{"127.0.0.1"}}, map[string]int{"192.0.2.2, 192.0.2.1": 429, "192.0.2.2": 200}},
		"untrusted peer":  {controlplane.Config{}, map[string]int{"192.0.2.2": 429}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t, c.config)
			for forwardedFor, expected := range c.expected {
				for i := 0; ; i++ {
					response, _ := p.as(fmt.Sprint(forwardedFor, i)).with("X-Forwarded-For", "192.0.2.1").do("GET /services", nil)
					if response.StatusCode == http.StatusTooManyRequests {
						break
					}
					if i == 30 {
						t.Fatal("invalid tokens are not limited")
					}
				}
				response, _ := p.with("X-Forwarded-For", forwardedFor).do("GET /services", nil)
				assert.Equal(t, "the status for "+forwardedFor, response.StatusCode, expected)
			}
		})
	}
}

func TestTheConsoleUnderAPathPrefix(t *testing.T) {
	t.Parallel()
	p := start(t, controlplane.Config{PathPrefix: "tools/spillway/"})
	fetch := func(url string) (*http.Response, string) {
		response, err := p.httpClient.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response, string(body)
	}
	page, body := fetch(p.URL)
	assert.Equal(t, "where the page is", page.Request.URL.Path, "/tools/spillway/")
	assertContains(t, "the page", body, "<html")
	assert.Equal(t, "its caching", page.Header.Get("Cache-Control"), "no-cache")
	assertContains(t, "its policy", page.Header.Get("Content-Security-Policy"), "default-src 'none'")

	scripts, _ := fs.Glob(ui.Assets(), "assets/index*.js")
	script, body := fetch(p.URL + "/" + scripts[0])
	expected, _ := fs.ReadFile(ui.Assets(), scripts[0])
	assert.Equal(t, "the script is whole and was compressed", body == string(expected) && script.Uncompressed, true)
	assertContains(t, "its caching", script.Header.Get("Cache-Control"), "immutable")

	for _, url := range []string{p.URL + "/healthz", strings.TrimSuffix(p.URL, "/tools/spillway") + "/healthz"} {
		health, _ := fetch(url)
		assert.Equal(t, url, health.StatusCode, 200)
	}
	missing, _ := fetch(p.URL + "/assets/missing.js")
	assert.Equal(t, "a missing file", fmt.Sprint(missing.StatusCode, missing.Header.Get("Cache-Control")), "404no-store")
	assert.Equal(t, "a report reaches it", p.report(report.Report{Agent: "a"}).Agents, 1)
}

// atReplica returns a browser that sends its session cookie to p, as it does through a load balancer.
func (c client) atReplica(p testControlPlane) client {
	_, cookie, _ := strings.Cut(c.header.Get("Cookie"), "=")
	c.base = p.URL
	return c.with("Cookie", "spillway_session="+cookie)
}

func TestLogoutWhileEtcdIsDown(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.New(t)
	// The replica that receives the logout starts last, so that its first read of discovery has the other.
	other := start(t, externalEtcdConfig(etcd.Endpoint()))
	receiver := start(t, externalEtcdConfig(etcd.Endpoint()))
	browser, remaining := receiver.login(apitypes.Login{Token: adminToken}), receiver.login(apitypes.Login{Token: adminToken})
	isLoggedInAtOther := func(c client) bool { return get[apitypes.Session](c.atReplica(other), "/session").Identity != nil }
	assert.WaitUntil(t, "the other replica has the sessions", func() bool { return isLoggedInAtOther(remaining) })

	etcd.Stop()
	call[any](browser, "DELETE /session", nil)
	browser.assertError("GET /services", nil, 401, "it was logged out")
	assert.WaitUntil(t, "the other replica rejects the session", func() bool { return !isLoggedInAtOther(browser) })
	assert.Equal(t, "another session is valid", isLoggedInAtOther(remaining), true)

	receiver.Close()
	etcd.Start()
	assert.WaitUntil(t, "the other replica deletes the session", func() bool {
		response, err := other.Client().Get(t.Context(), "/limiter_access/sessions/", clientv3.WithPrefix())
		return err == nil && response.Count == 1
	})
}
