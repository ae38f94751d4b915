package etcdkeys

import "time"

const (
	// ResetsPrefix holds operators' requests to clear the usage of one key.
	ResetsPrefix = "/limiter_resets/"
	// ResetFormat is the version of Reset.
	ResetFormat = 1
	// ResetLifetime is the lease TTL of a Reset: how long an agent may be disconnected and still apply it.
	ResetLifetime = time.Hour
)

// Reset requests that every agent of a service clear the usage of one key. An agent applies each write
// once, and ignores those written before it first read etcd.
type Reset struct {
	Format int `json:"format"`
	// Rule is the service's rule of that name or else the AllServices rule, which can also be named
	// explicitly as "_all/<name>".
	Rule string `json:"rule"`
	Key  string `json:"key"`
}

// ResetsServicePrefix is the prefix of one service's resets.
func ResetsServicePrefix(service string) string { return ResetsPrefix + service + "/" }

// ResetKey holds the latest Reset of one key of one rule.
func ResetKey(service, rule, key string) string {
	return ResetsServicePrefix(service) + rule + "/" + key
}
