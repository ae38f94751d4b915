package identity

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

// generationBytes is half of the cache's size.
const generationBytes = 16 << 20

type verifiedToken struct {
	claims  map[string]any
	expires time.Time
	// keys and policy are those at verification time. If either has changed, the token is verified again.
	keys   *keySet
	policy *recipientPolicy
}

func (t *verifiedToken) getUnexpiredClaims() map[string]any {
	if !t.expires.IsZero() && !time.Now().Before(t.expires) {
		return nil
	}
	return t.claims
}

// tokenCache keeps two generations, and drops the older one when the newer one is
// full. Unlike an LRU list, it takes no lock on a hit. Only verified tokens are
// inserted, so forged tokens cannot evict them.
type tokenCache struct {
	state atomic.Pointer[generations]
}

type generations struct {
	newer, older *xsync.Map[string, *verifiedToken]
	newerBytes   atomic.Int64
}

func newTokenCache() *tokenCache {
	c := new(tokenCache)
	c.state.Store(&generations{newer: xsync.NewMap[string, *verifiedToken](), older: xsync.NewMap[string, *verifiedToken]()})
	return c
}

func (c *tokenCache) get(token string) *verifiedToken {
	g := c.state.Load()
	verified, ok := g.newer.Load(token)
	if !ok {
		if verified, ok = g.older.Load(token); ok {
			c.put(token, verified)
		}
	}
	return verified
}

func (c *tokenCache) put(token string, verified *verifiedToken) {
	// An estimate: the token, its claims once decoded, and the map that holds them.
	size := 3*len(token) + 512
	g := c.state.Load()
	g.newer.Store(strings.Clone(token), verified)
	if g.newerBytes.Add(int64(size)) > generationBytes {
		c.state.CompareAndSwap(g, &generations{newer: xsync.NewMap[string, *verifiedToken](), older: g.newer})
	}
}
