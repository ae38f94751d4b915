package etcdwatch

import (
	"io"
	"log"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func TestEndpointFormats(t *testing.T) {
	config, err := Config{Endpoints: []string{"a:1, http://b:2/", "", " [::1]:3"}}.clientConfig()
	if expected := []string{"a:1", "http://b:2", "[::1]:3"}; err != nil || !slices.Equal(config.Endpoints, expected) {
		t.Errorf("got %q, %v", config.Endpoints, err)
	}
}

func TestCheckErrorNamesCause(t *testing.T) {
	for expected, config := range map[string]Config{
		"no etcd endpoint":       {Endpoints: []string{""}},
		`"etcd" is invalid`:      {Endpoints: []string{"etcd"}},
		`"a:99999" is invalid`:   {Endpoints: []string{"a:99999"}},
		`"tcp://a:1" is invalid`: {Endpoints: []string{"tcp://a:1"}},
		`"https://b:2" diff`:     {Endpoints: []string{"a:1,https://b:2"}},
		`"http://c:3" diff`:      {Endpoints: []string{"https://a:1,b:2,http://c:3"}},
		"set together":           {Endpoints: []string{"a:1"}, Username: "root"},
		"missing.pem":            {Endpoints: []string{"a:1"}, CAFile: "missing.pem"},
	} {
		if err := config.Check(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestLoginTimeoutIncludesCause(t *testing.T) {
	untrustedServer := httptest.NewUnstartedServer(nil)
	untrustedServer.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrustedServer.EnableHTTP2 = true
	untrustedServer.StartTLS()
	defer untrustedServer.Close()
	_, err := Config{Endpoints: []string{untrustedServer.URL}, Username: "root", Password: "secret"}.Dial(t.Context())
	if err == nil || !strings.Contains(err.Error(), "failed to verify certificate") {
		t.Errorf("got %v", err)
	}
}
