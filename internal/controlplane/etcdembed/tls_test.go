package etcdembed

import (
	"context"
	"crypto/x509"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.uber.org/zap"

	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
)

func TestClientCARejectsUnsignedClients(t *testing.T) {
	certificate := func() transport.TLSInfo {
		info, err := transport.SelfCert(zap.NewNop(), t.TempDir(), []string{"127.0.0.1:0"}, 1, x509.ExtKeyUsageClientAuth)
		if err != nil {
			t.Fatal(err)
		}
		return info
	}
	server, trustedClient, untrustedClient := certificate(), certificate(), certificate()
	s := start(t, Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", NoFsync: true, CertFile: server.CertFile, KeyFile: server.KeyFile, ClientCAFile: trustedClient.CertFile})
	if _, err := s.Client().Put(t.Context(), "k", "v"); err != nil {
		t.Fatal(err)
	}
	for name, config := range map[string]etcdwatch.Config{
		"trustedClient":   {CAFile: server.CertFile, CertFile: trustedClient.CertFile, KeyFile: trustedClient.KeyFile},
		"untrustedClient": {CAFile: server.CertFile, CertFile: untrustedClient.CertFile, KeyFile: untrustedClient.KeyFile},
		"no certificate":  {CAFile: server.CertFile},
		"no TLS":          {},
	} {
		config.Endpoints = []string{s.Endpoint()}
		client, err := config.Dial(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		// Unlike the client's own Get, this fails as soon as the connection does.
		_, err = pb.NewKVClient(client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte("k")})
		if (err == nil) != (name == "trustedClient") {
			t.Errorf("%s: %v", name, err)
		}
		cancel()
		client.Close()
	}
}
