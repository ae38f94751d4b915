package adaptive

import "time"

// A tenant's tier is within its fair share, over it, or over floodFactor times it.
const (
	fairTier = iota
	excessTier
	floodTier
	tierCount
)

// fibonacciMultiplier is 2⁶⁴ divided by the golden ratio, for multiplicative hashing.
const fibonacciMultiplier = 0x9e3779b97f4a7c15

// tenants finds the tenants that flood, in fixed memory. It counts recent
// arrivals by hash, and computes the max-min fair share: the most that every
// tenant could be given if none got more than it asked for.
type tenants struct {
	arrivals [1 << tenantBits]float32
	// served decays like arrivals.
	served     float64
	fairShare  float32 // 0 when all can be served, or there is one tenant
	reviewedAt time.Duration
}

func tenantIndex(tenant uint64) uint64 { return tenant * fibonacciMultiplier >> (64 - tenantBits) }

func (t *tenants) recordArrival(now time.Duration, tenant uint64) {
	if now-t.reviewedAt >= tenantReviewInterval {
		t.review(now)
	}
	t.arrivals[tenantIndex(tenant)]++
}

func (t *tenants) tier(tenant uint64) int {
	count := t.arrivals[tenantIndex(tenant)]
	switch {
	case t.fairShare == 0 || count <= t.fairShare:
		return fairTier
	case count <= floodFactor*t.fairShare:
		return excessTier
	}
	return floodTier
}

func (t *tenants) review(now time.Duration) {
	weight := decay(now-t.reviewedAt, tenantMemory)
	t.reviewedAt = now
	t.served *= weight
	var activeCount, total float32
	for i, count := range t.arrivals {
		if count == 0 {
			continue
		}
		count *= float32(weight)
		if count < minTenantCount {
			count = 0
		} else {
			activeCount++
			total += count
		}
		t.arrivals[i] = count
	}
	t.fairShare = 0
	if activeCount > 1 {
		// While little is served, as in a probe, it still takes more than half the average to flood.
		t.fairShare = t.findFairShare(max(minFairShare, total/activeCount/2))
	}
}

// findFairShare raises share until it uses up what was served.
func (t *tenants) findFairShare(share float32) float32 {
	for range fairShareIterations {
		remaining, excessCount := float32(t.served), 0
		for _, count := range t.arrivals {
			if count > share {
				excessCount++
			} else {
				remaining -= count
			}
		}
		if excessCount == 0 {
			return 0
		}
		next := remaining / float32(excessCount)
		if next <= share {
			break
		}
		share = next
	}
	return share
}
