package access

import (
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/request/address"
)

const (
	// AttemptInterval is the minimum interval between invalid tokens from one address, after attemptBurst
	// attempts.
	AttemptInterval = 6 * time.Second
	attemptBurst    = 10
	maxAddresses    = 10_000
)

// loginRateLimiter limits the rate of invalid tokens from each address.
type loginRateLimiter struct {
	mu        sync.Mutex
	byAddress *simplelru.LRU[netip.Prefix, *clientAttempts]
}

type clientAttempts struct {
	limiter *rate.Limiter
	// recentDigests holds the hashes of the latest invalid tokens. A repeated token does not count as an
	// attempt, so a script with a revoked token does not lock out other clients at its address.
	recentDigests []string
}

func newLoginRateLimiter() *loginRateLimiter {
	byAddress, _ := simplelru.NewLRU[netip.Prefix, *clientAttempts](maxAddresses, nil) // fails only for a size below 1
	return &loginRateLimiter{byAddress: byAddress}
}

// checkAttempt rejects every attempt, valid or not, from an address that has exceeded its rate. Accepting
// a valid token then would allow an unlimited brute-force search.
func (g *loginRateLimiter) checkAttempt(address, digest string, isValid bool, now time.Time) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	network := networkOf(address)
	from, known := g.byAddress.Get(network)
	if known && from.limiter.TokensAt(now) < 1 {
		return apitypes.Errorf(http.StatusTooManyRequests, "too many invalid tokens from this address: try again in %s", AttemptInterval)
	}
	if isValid {
		return nil
	}
	if !known {
		from = &clientAttempts{limiter: rate.NewLimiter(rate.Every(AttemptInterval), attemptBurst)}
		g.byAddress.Add(network, from)
	}
	if !slices.Contains(from.recentDigests, digest) {
		from.limiter.AllowN(now, 1)
		from.recentDigests = append(from.recentDigests[max(0, len(from.recentDigests)-attemptBurst+1):], digest)
	}
	return nil
}

// networkOf returns the rate-limit key for hostPort. An IPv6 client is keyed by its /64.
func networkOf(hostPort string) netip.Prefix {
	peer, _ := netip.ParseAddrPort(hostPort) // Non-IP addresses share the zero value.
	ip := address.ExtractIPv4(peer.Addr()).WithZone("")
	return netip.PrefixFrom(ip, min(ip.BitLen(), 64)).Masked()
}
