package spillctl

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

// requestTimeout exceeds the longest long poll that spillctl requests.
const requestTimeout = 30 * time.Second

// connection holds the flags and the HTTP client for a control plane.
type connection struct {
	Server string `help:"The control plane's URL." default:"http://127.0.0.1:8080" placeholder:"URL"`
	Token  string `help:"An API token. The variable keeps it out of the process list." env:"SPILLWAY_TOKEN,SPILLWAY_ADMIN_TOKEN"`
	CAFile string `help:"CA certificates that verify the control plane." name:"ca-file" placeholder:"FILE"`

	client *http.Client
}

// responseError is an error response from the control plane.
type responseError struct {
	failure
	status int
}

func (r responseError) Unwrap() error { return r.failure }

func hasStatus(err error, status int) bool {
	r, ok := errors.AsType[responseError](err)
	return ok && r.status == status
}

// query holds alternating names and values. Pairs with an empty value are omitted.
type query []string

func (q query) encode() string {
	values := url.Values{}
	for i := 0; i < len(q); i += 2 {
		if q[i+1] != "" {
			values.Set(q[i], q[i+1])
		}
	}
	return values.Encode()
}

func formatInt(n int64) string { return strconv.FormatInt(n, 10) }

// serviceName is a service on the command line.
type serviceName string

// Validate is called by kong.
func (s serviceName) Validate() error {
	if s == "" {
		return nil
	}
	return etcdkeys.CheckService(string(s))
}

func (s serviceName) path(rest string) string {
	return "/services/" + url.PathEscape(string(s)) + "/" + rest
}

// getService fetches the service, and warns if it has no agents and no rules. That is not an error,
// because rules may be created before agents start.
func (s serviceName) getService(in *invocation) (apitypes.ServiceDetail, error) {
	service, err := get[apitypes.ServiceDetail](in, strings.TrimSuffix(s.path(""), "/"))
	if err == nil && service.Agents == 0 && service.Documents == 0 && s != etcdkeys.AllServices {
		in.warn("%s has no agents and no rules so far: check its spelling", s)
	}
	return service, err
}

// call sends body, if it is not nil, and returns the decoded response.
func call[Result any](in *invocation, method, path string, q query, body any) (responseBody Result, err error) {
	ctx, cancel := context.WithTimeout(in.ctx, requestTimeout)
	defer cancel()
	response, err := in.api.send(ctx, method, path+"?"+q.encode(), body)
	if err != nil {
		return responseBody, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return responseBody, in.api.responseError(response)
	}
	if response.StatusCode == http.StatusNoContent {
		return responseBody, nil
	}
	if err := json.NewDecoder(response.Body).Decode(&responseBody); err != nil {
		return responseBody, fail(exitUnavailable, "cannot read the response from %s (%v): check that --server names a control plane", in.api.Server, err)
	}
	return responseBody, nil
}

func get[Result any](in *invocation, path string, q ...string) (Result, error) {
	return call[Result](in, http.MethodGet, path, q, nil)
}

// eachPage passes each page of a list to take, until the last page or until take returns false.
func eachPage[Item any](in *invocation, path string, q query, take func([]Item) (more bool, err error)) error {
	type page struct {
		Items []Item `json:"items"`
		Next  string `json:"next"`
	}
	for cursor := ""; ; {
		p, err := get[page](in, path, append(query{"cursor", cursor, "limit", formatInt(apitypes.MaxPage)}, q...)...)
		if err != nil {
			return err
		}
		if more, err := take(p.Items); err != nil || !more || p.Next == "" {
			return err
		}
		cursor = p.Next
	}
}

// list returns a list's first items, or all of them if limit is 0.
func list[Item any](in *invocation, path string, limit int, q ...string) ([]Item, error) {
	items := []Item{}
	err := eachPage(in, path, q, func(page []Item) (bool, error) {
		items = append(items, page...)
		return limit <= 0 || len(items) < limit, nil
	})
	if limit > 0 {
		items = items[:min(limit, len(items))]
	}
	return items, err
}

func (c *connection) send(ctx context.Context, method, target string, body any) (*http.Response, error) {
	if err := c.prepare(); err != nil {
		return nil, err
	}
	var content io.Reader
	if body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(encoded)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.Server+"/api/v1"+target, content)
	if err != nil {
		return nil, fail(exitUsage, "--server %q is not a URL: write one such as http://127.0.0.1:8080", c.Server)
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.client.Do(request)
	if err != nil {
		// The outer error repeats the URL, whose query may hold a key.
		return nil, fail(exitUnavailable, "no response from the control plane at %s (%v): check that it runs, and --server", c.Server, errors.Unwrap(err))
	}
	return response, nil
}

func (c *connection) prepare() error {
	if c.client != nil {
		return nil
	}
	c.Token = strings.TrimSpace(c.Token)
	if c.Token == "" {
		return fail(exitDenied, "no token is given: set SPILLWAY_TOKEN to one made in the console, or to the admin token, which is by default in spillway-data/admin-token")
	}
	c.Server = strings.TrimRight(c.Server, "/")
	if !strings.Contains(c.Server, "://") {
		c.Server = "http://" + c.Server
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return fail(exitUsage, "--ca-file: %v", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return fail(exitUsage, "--ca-file: %s holds no PEM certificate", c.CAFile)
		}
	}
	// A redirect would turn a save into a GET, which would seem to succeed.
	c.client = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return nil
}

func (c *connection) responseError(response *http.Response) error {
	var body apitypes.Error
	if json.NewDecoder(response.Body).Decode(&body) != nil || body.Detail == "" {
		return fail(exitUnavailable, "%s responded with %s: check that --server names a control plane", c.Server, response.Status)
	}
	r := responseError{failure{exitInvalid, body.Detail}, response.StatusCode}
	for _, p := range body.Problems {
		if !strings.Contains(body.Detail, p.Message) {
			r.message += fmt.Sprintf("\n  line %d: %s", p.Line, p.Message)
		}
	}
	switch {
	case r.status == http.StatusConflict:
		r.code = exitConflict
	case r.status == http.StatusUnauthorized, r.status == http.StatusForbidden:
		r.code = exitDenied
	case r.status == http.StatusTooManyRequests, r.status >= http.StatusInternalServerError:
		r.code = exitUnavailable
	}
	return r
}
