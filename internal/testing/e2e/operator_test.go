//go:build external

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/spillway-go/spillway/internal/controlplane"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/agent"
)

const sampleRule = `- key: user:{jwt.sub}
  rate: 100
  burst: 20
  period: 1s
  overrides:
    - when: headers["x-priority"] == "high"
      rate: 200
`

var secret = []byte(strings.Repeat("s", 32))

// deployment is a control plane and a service that follows it.
type deployment struct {
	*testing.T
	config  controlplane.Config
	plane   *controlplane.Server
	service *httptest.Server
}

func newDeployment(t *testing.T) *deployment {
	s := &deployment{T: t, config: controlplane.Config{DataDir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}}
	s.startPlane()
	s.config.Embedded.Listen = s.plane.Etcd[0]
	s.service = s.newService()
	return s
}

func (s *deployment) startPlane() {
	plane, err := controlplane.Start(s.Context(), s.config)
	assert.OK(s.T, err)
	s.plane = plane
	s.Cleanup(plane.Close)
}

func (s *deployment) newService() *httptest.Server {
	a, err := agent.New(s.Context(), agent.Config{
		Service: "shop", Etcd: s.plane.Etcd, StateDir: s.TempDir(), Remote: true,
		JWT: agent.JWT{HMACSecret: secret}, Logger: s.config.Logger,
	})
	assert.OK(s.T, err)
	server := httptest.NewServer(a.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	s.Cleanup(func() { server.Close(); _ = a.Close() })
	return server
}

func (s *deployment) etcdctl(input string, args ...string) {
	s.Helper()
	command := exec.Command("etcdctl", append([]string{"--endpoints", s.plane.Etcd[0]}, args...)...)
	command.Stdin = strings.NewReader(input)
	if out, err := command.CombinedOutput(); err != nil {
		s.Fatalf("etcdctl %v: %v: %s", args, err, out)
	}
}

func (s *deployment) get(url, bearer string, into any) *http.Response {
	s.Helper()
	req, _ := http.NewRequest(http.MethodGet, url, nil)
	req.Header.Set("Authorization", "Bearer "+bearer)
	resp, err := http.DefaultClient.Do(req)
	assert.OK(s.T, err)
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); into != nil && resp.StatusCode == http.StatusOK {
		assert.OK(s.T, json.Unmarshal(body, into))
	}
	return resp
}

func (s *deployment) api(path string, into any) {
	s.Helper()
	s.get(s.plane.URL+"/api/v1/services/shop"+path, s.plane.AdminToken, into)
}

func (s *deployment) call(user string) *http.Response {
	token, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": user}).SignedString(secret)
	return s.get(s.service.URL, token, nil)
}

func (s *deployment) getLimit(user string) string {
	return s.call(user).Header.Get("X-RateLimit-Limit")
}

func (s *deployment) waitForLimit(user, expected string) {
	s.Helper()
	assert.WaitUntil(s.T, fmt.Sprintf("%s's limit is %q", user, expected), func() bool { return s.getLimit(user) == expected })
}

func (s *deployment) assertLimit(user, expected string) {
	s.Helper()
	if got := s.getLimit(user); got != expected {
		s.Fatalf("%s's limit is %q, expected %q", user, got, expected)
	}
}

func TestARuleIsPutEditedAndDeletedWithEtcdctl(t *testing.T) {
	s := newDeployment(t)
	s.assertLimit("alice", "")
	s.etcdctl(sampleRule, "put", "/limiter_rules/shop/users")
	s.waitForLimit("alice", "20")
	admitted := 0
	for ; s.call("bob").StatusCode == http.StatusOK; admitted++ {
		if admitted > 5000 {
			t.Fatal("bob was never refused")
		}
	}
	if admitted < 20 {
		t.Fatalf("bob was refused after %d calls, within his burst", admitted)
	}
	assert.WaitUntil(t, "the control plane lists the refused key", func() bool {
		var metrics apitypes.RuleMetricsPage
		s.api("/figures", &metrics)
		return len(metrics.Items) == 1 && len(metrics.Items[0].MostRefused) == 1 && metrics.Items[0].MostRefused[0].Key == "user:bob"
	})

	s.etcdctl(strings.Replace(sampleRule, "burst: 20", "burst: 30", 1), "put", "/limiter_rules/shop/users")
	s.waitForLimit("alice", "30")
	s.etcdctl("", "put", "/limiter_rules/shop/users/user:alice", "burst: 500")
	s.waitForLimit("alice", "500")
	s.assertLimit("bob", "30")
	s.etcdctl("", "del", "/limiter_rules/shop/users")
	s.waitForLimit("alice", "")
}

func TestAnInvalidEditAndARestartLoseNothing(t *testing.T) {
	s := newDeployment(t)
	s.etcdctl(sampleRule, "put", "/limiter_rules/shop/users")
	s.etcdctl("", "put", "/limiter_rules/shop/users/user:alice", "burst: 500")
	s.waitForLimit("alice", "500")
	s.etcdctl(strings.Replace(sampleRule, "burst", "brust", 1), "put", "/limiter_rules/shop/users")
	shownWithItsLine := func() bool {
		var entry apitypes.Entry
		var service apitypes.ServiceDetail
		s.api("/document?name=users", &entry)
		s.api("", &service)
		return len(entry.Problems) == 1 && entry.Problems[0].Line == 3 && entry.LastValid != nil && service.Agents == 1
	}
	assert.WaitUntil(t, "the error is shown", shownWithItsLine)
	s.assertLimit("bob", "20")

	s.plane.Close()
	s.assertLimit("alice", "500")
	s.startPlane()
	assert.WaitUntil(t, "the error and the agent are shown after a restart", shownWithItsLine)

	running := s.service
	s.service = s.newService()
	s.assertLimit("alice", "500")
	s.assertLimit("bob", "20")
	s.service = running
	s.etcdctl("{key: 'user:{jwt.sub}', rate: 40}", "put", "/limiter_rules/shop/users")
	s.waitForLimit("bob", "40")
}

func TestAgentsLearnHowManyShareAGlobalRule(t *testing.T) {
	s := newDeployment(t)
	s.etcdctl("{key: '{jwt.sub}', rate: 60, period: 12h, scope: global}", "put", "/limiter_rules/shop/all")
	s.waitForLimit("alice", "60")
	s.newService()
	s.newService()
	users := 0
	assert.WaitUntil(t, "an agent admits a third of the limit", func() bool {
		users++
		admitted := 0
		for admitted <= 60 && s.call(fmt.Sprint(users)).StatusCode == http.StatusOK {
			admitted++
		}
		return admitted == 20
	})
}
