package controlplane

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
)

const logoutsPath = "/api/v1/logouts"

// peers has the other replicas as of the last read of discovery, so that they can be reached while etcd is down.
type peers struct {
	mu       sync.Mutex
	replicas []etcdkeys.Discovery
}

// update replaces the replicas with those in discoveryKeys, apart from ownKey.
func (p *peers) update(discoveryKeys []*mvccpb.KeyValue, ownKey string) {
	var replicas []etcdkeys.Discovery
	for _, kv := range discoveryKeys {
		var replica etcdkeys.Discovery
		if string(kv.Key) != ownKey && json.Unmarshal(kv.Value, &replica) == nil && replica.Format == etcdkeys.DiscoveryFormat {
			replicas = append(replicas, replica)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replicas = replicas
}

// sendLogouts posts sessionIDs to every replica. It ignores failures, because the caller retries until etcd
// has deleted the sessions.
func (p *peers) sendLogouts(ctx context.Context, sessionIDs []string) {
	p.mu.Lock()
	replicas := p.replicas
	p.mu.Unlock()
	body := etcdops.EncodeJSON(apitypes.Logouts{Sessions: sessionIDs})
	var requests sync.WaitGroup
	defer requests.Wait()
	for _, replica := range replicas {
		requests.Go(func() {
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, replica.URL+logoutsPath, strings.NewReader(body))
			if err != nil {
				return
			}
			request.Header.Set("Authorization", "Bearer "+replica.Token)
			request.Close = true
			if response, err := replica.NewTransport().RoundTrip(request); err == nil {
				response.Body.Close()
			}
		})
	}
}
