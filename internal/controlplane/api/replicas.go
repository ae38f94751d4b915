package api

import (
	"sync"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
)

func (s *server) listBottlenecks(c *call) (any, error) {
	limit := c.parseLimit()
	if c.err != nil {
		return nil, c.err
	}
	return s.Fleet.ListBottlenecks(c.service, c.query.Get("route"), limit), nil
}

// serveAgentList returns the handler of a list that has up to limit agents of one service.
func serveAgentList[List any](list func(service string, limit int) List) func(*call) (any, error) {
	return func(c *call) (any, error) {
		limit := c.parseLimit()
		if c.err != nil {
			return nil, c.err
		}
		return list(c.service, limit), nil
	}
}

func (s *server) getCallGraph(c *call) (any, error) {
	focus := c.query.Get("service")
	if focus != "" {
		if err := c.checkServiceAccess(focus, apitypes.Viewer); err != nil {
			return nil, err
		}
	}
	return s.Fleet.BuildCallGraph(s.readableServices(c), focus), nil
}

// originCache lets the summaries of all services share one call graph for liveCacheTTL.
type originCache struct {
	mu       sync.Mutex
	builtAt  time.Time
	isOrigin map[string]bool
}

func (s *server) isSheddingOrigin(service string) bool {
	cache := &s.origins
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if time.Since(cache.builtAt) > liveCacheTTL {
		cache.isOrigin = map[string]bool{}
		for _, n := range s.Fleet.BuildCallGraph(s.Fleet.Services(), "").Nodes {
			cache.isOrigin[n.Name] = n.Role == apitypes.Origin
		}
		cache.builtAt = time.Now()
	}
	return cache.isOrigin[service]
}
