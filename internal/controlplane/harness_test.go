package controlplane_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane"
	"github.com/spillway-go/spillway/internal/controlplane/api"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

const (
	adminToken = "the-admin-token"
	perUser    = "# Each user.\nkey: user:{headers.x-user}\nrate: 5\n"
)

var loadOpenAPI = sync.OnceValues(func() (*openapi3.T, routers.Router) {
	document, err := openapi3.NewLoader().LoadFromData(api.OpenAPI)
	if err != nil {
		panic(err)
	}
	router, err := legacy.NewRouter(document)
	if err != nil {
		panic(err)
	}
	return document, router
})

// testControlPlane is a control plane under test, and a client with its admin token.
type testControlPlane struct {
	*controlplane.Server
	client
}

func start(t *testing.T, config controlplane.Config) testControlPlane {
	t.Helper()
	config.AdminToken, config.Logger = cmp.Or(config.AdminToken, adminToken), slog.New(slog.NewTextHandler(t.Output(), nil))
	config.DataDir, config.Embedded.NoFsync = cmp.Or(config.DataDir, t.TempDir()), true
	server, err := controlplane.Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	httpClient := &http.Client{Transport: &http.Transport{}}
	t.Cleanup(httpClient.CloseIdleConnections)
	return testControlPlane{server, client{t: t, base: server.URL, httpClient: httpClient}.as(server.AdminToken)}
}

func startEmbedded(t *testing.T) testControlPlane {
	t.Parallel()
	return start(t, controlplane.Config{})
}

func externalEtcdConfig(endpoints ...string) controlplane.Config {
	return controlplane.Config{Etcd: etcdwatch.Config{Endpoints: endpoints}}
}

// client validates every response, and every successful request, against the OpenAPI file.
type client struct {
	t          *testing.T
	base       string
	httpClient *http.Client
	header     http.Header
}

func (c client) with(name, value string) client {
	header := http.Header{name: {value}}
	for name, values := range c.header {
		if header[name] == nil {
			header[name] = values
		}
	}
	c.header = header
	return c
}

func (c client) as(token string) client { return c.with("Authorization", "Bearer "+token) }

func (c client) anonymous() client {
	c.header = nil
	return c
}

func (c client) newToken(name string, role apitypes.Role, services ...string) client {
	c.t.Helper()
	return c.as(call[apitypes.NewToken](c, "POST /tokens", apitypes.Identity{Name: name, Role: role, Services: services}).Secret)
}

func (c client) request(route string, body any) *http.Request {
	text, isText := body.(string)
	if !isText && body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			c.t.Fatal(err)
		}
		text = string(encoded)
	}
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.base+"/api/v1"+path, strings.NewReader(text))
	if err != nil {
		c.t.Fatal(err)
	}
	request.Header = c.with("Content-Type", "application/json").header
	return request
}

// do sends a body that is a string as it is, and any other as JSON. It does not read a stream.
func (c client) do(route string, body any) (*http.Response, []byte) {
	c.t.Helper()
	response, err := c.httpClient.Do(c.request(route, body))
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		return response, nil
	}
	responseBody, err := io.ReadAll(response.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	c.assertMatchesOpenAPI(route, body, response, responseBody)
	return response, responseBody
}

func (c client) assertMatchesOpenAPI(route string, body any, response *http.Response, responseBody []byte) {
	c.t.Helper()
	_, router := loadOpenAPI()
	c.base = ""
	request := c.request(route, body)
	found, params, err := router.FindRoute(request)
	if err != nil {
		if response.StatusCode < 400 {
			c.t.Errorf("%s is served but not described", route)
		}
		return
	}
	options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true}
	input := &openapi3filter.RequestValidationInput{Request: request, PathParams: params, Route: found, Options: options}
	if response.StatusCode < 400 {
		if err := openapi3filter.ValidateRequest(context.Background(), input); err != nil {
			c.t.Errorf("%s was accepted, against its description: %.500v", route, err)
		}
	}
	output := &openapi3filter.ResponseValidationInput{RequestValidationInput: input, Status: response.StatusCode, Header: response.Header, Options: options}
	if err := openapi3filter.ValidateResponse(context.Background(), output.SetBodyBytes(responseBody)); err != nil {
		c.t.Errorf("%s returned a response that does not match openapi.yaml: %.500v", route, err)
	}
}

// call expects success.
func call[T any](c client, route string, body any) (out T) {
	c.t.Helper()
	response, responseBody := c.do(route, body)
	if response.StatusCode >= 300 {
		c.t.Fatalf("%s: %d %s", route, response.StatusCode, responseBody)
	}
	if len(responseBody) > 0 {
		if err := json.Unmarshal(responseBody, &out); err != nil {
			c.t.Fatal(err)
		}
	}
	return out
}

func get[T any](c client, path string) T {
	c.t.Helper()
	return call[T](c, "GET "+path, nil)
}

// assertError expects an error response with status, whose detail contains substring.
func (c client) assertError(route string, body any, status int, substring string) (failure apitypes.Error) {
	c.t.Helper()
	response, responseBody := c.do(route, body)
	if json.Unmarshal(responseBody, &failure) != nil || response.StatusCode != status || !strings.Contains(failure.Detail, substring) {
		c.t.Errorf("%.200s: got %d %.300s, expected %d naming %q", route, response.StatusCode, responseBody, status, substring)
	}
	return failure
}

func document(name string) string { return "/services/shop/document?name=" + url.QueryEscape(name) }

func override(rule, key string) string {
	return "/services/shop/override?" + url.Values{"name": {rule}, "key": {key}}.Encode()
}

func (c client) save(path, text string, revision int64) apitypes.Entry {
	c.t.Helper()
	return call[apitypes.Entry](c, "PUT "+path, apitypes.Save{Text: text, Revision: revision})
}

// put writes directly to etcd, and returns when the control plane has the change.
func (p testControlPlane) put(key, value string, options ...clientv3.OpOption) int64 {
	p.t.Helper()
	response, err := p.Client().Put(p.t.Context(), key, value, options...)
	if err != nil {
		p.t.Fatal(err)
	}
	if ref, ok := apitypes.RefOf(key); ok && etcdkeys.CheckService(ref.Service) == nil {
		p.waitForRevision(ref.Service, response.Header.Revision)
	}
	return response.Header.Revision
}

func (c client) waitForRevision(service string, revision int64) {
	c.t.Helper()
	assert.WaitUntil(c.t, "the change is visible", func() bool { return get[apitypes.ServiceDetail](c, "/services/"+service).Revision >= revision })
}

// getStored returns a key's value and revision.
func (p testControlPlane) getStored(key string) (string, int64) {
	p.t.Helper()
	response, err := p.Client().Get(p.t.Context(), key)
	if err != nil {
		p.t.Fatal(err)
	}
	if len(response.Kvs) == 0 {
		return "", 0
	}
	return string(response.Kvs[0].Value), response.Kvs[0].ModRevision
}

// waitForStored waits for a key to hold JSON that satisfies expected. A missing key is the zero value.
func waitForStored[T any](p testControlPlane, key string, expected func(T) bool) (value T) {
	p.t.Helper()
	assert.WaitUntil(p.t, key+" is as expected", func() bool {
		text, _ := p.getStored(key)
		value = *new(T)
		return json.Unmarshal([]byte(cmp.Or(text, "{}")), &value) == nil && expected(value)
	})
	return value
}

// getDiscovery returns this replica's discovery record.
func (p testControlPlane) getDiscovery() (found etcdkeys.Discovery) {
	p.t.Helper()
	assert.WaitUntil(p.t, "the control plane is in discovery", func() bool {
		response, err := p.Client().Get(p.t.Context(), etcdkeys.DiscoveryPrefix, clientv3.WithPrefix())
		if err != nil {
			p.t.Fatal(err)
		}
		for _, kv := range response.Kvs {
			if bytes.Contains(kv.Value, []byte(`"`+p.URL+`"`)) {
				return json.Unmarshal(kv.Value, &found) == nil
			}
		}
		return false
	})
	return found
}

func (p testControlPlane) report(r report.Report) report.ReportReply {
	p.t.Helper()
	r.Format, r.Service, r.Seconds = report.ReportFormat, cmp.Or(r.Service, "shop"), 1
	return call[report.ReportReply](p.as(p.getDiscovery().Token), "POST /reports", r)
}

// summarizeHistory waits for n changes and returns their summary, oldest first.
func (c client) summarizeHistory(query string, n int) (lines string, changes []apitypes.Change) {
	c.t.Helper()
	assert.WaitUntil(c.t, "history has the changes", func() bool {
		changes = get[apitypes.ChangePage](c, "/history?limit=1000&"+query).Items
		return len(changes) >= n
	})
	for _, change := range changes {
		lines = strings.Join(strings.Fields(strings.Join([]string{string(change.Action), change.Name, change.Key, change.Who, change.Why}, " ")), " ") + "; " + lines
	}
	return strings.TrimSuffix(lines, "; "), changes
}

func assertContains(t *testing.T, what, got, expected string) {
	t.Helper()
	if !strings.Contains(got, expected) {
		t.Errorf("%s: got %q, expected it to contain %q", what, got, expected)
	}
}
