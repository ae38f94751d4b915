//go:build !race

package limiter

import "testing"

// This test takes minutes under the race detector, which runs it on a small budget instead.
func TestTenMillionKeysOnTheDefaultBudget(t *testing.T) {
	testFlood(t, TokenBucket, DefaultBudget, 10_000_000)
}
