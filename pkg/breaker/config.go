package breaker

import (
	"cmp"
	"fmt"
	"time"
)

// Config sets when a Breaker opens and closes. With the zero value, it opens when
// half of at least 20 calls in 10 s fail, and starts probing after 5 s.
type Config struct {
	// ErrorRate is the ratio of failed calls at which the breaker opens. Default 0.5.
	ErrorRate float64
	// Slow is the duration above which a call counts as slow. Zero disables the check.
	Slow time.Duration
	// SlowRate is the ratio of slow calls at which the breaker opens. Default 0.5.
	SlowRate float64
	// MinRequests is the minimum number of finished calls in Window needed to open. Default 20.
	MinRequests int
	// Window is the length of the sliding window for both rates. Default 10 s.
	Window time.Duration
	// OpenFor is how long calls are rejected before probing starts. Default 5 s.
	OpenFor time.Duration
	// Probes is the number of probe calls that must succeed to close. Default 3.
	Probes int
	// Force holds the breaker open or closed regardless of call results.
	Force Force
}

// Force is a manual override of the breaker's state.
type Force uint8

// The values of Config.Force.
const (
	Automatic Force = iota
	ForceOpen
	ForceClosed
)

func (c Config) withDefaults() (*Config, error) {
	isRatio := func(x float64) bool { return x >= 0 && x <= 1 }
	switch {
	case !isRatio(c.ErrorRate) || !isRatio(c.SlowRate):
		return nil, fmt.Errorf("breaker: ErrorRate is %v and SlowRate is %v; each must be from 0 to 1", c.ErrorRate, c.SlowRate)
	case min(c.Slow, c.Window, c.OpenFor) < 0:
		return nil, fmt.Errorf("breaker: Slow is %v, Window is %v and OpenFor is %v; each must be >= 0", c.Slow, c.Window, c.OpenFor)
	case min(c.MinRequests, c.Probes) < 0:
		return nil, fmt.Errorf("breaker: MinRequests is %d and Probes is %d; each must be >= 0", c.MinRequests, c.Probes)
	}
	c.ErrorRate = cmp.Or(c.ErrorRate, 0.5)
	c.SlowRate = cmp.Or(c.SlowRate, 0.5)
	c.MinRequests = cmp.Or(c.MinRequests, 20)
	c.Window = cmp.Or(c.Window, 10*time.Second)
	c.OpenFor = cmp.Or(c.OpenFor, 5*time.Second)
	c.Probes = cmp.Or(c.Probes, 3)
	return &c, nil
}

// sameTiming reports whether gobreakers built for c can be reused for other.
func (c *Config) sameTiming(other *Config) bool {
	return c.Window == other.Window && c.OpenFor == other.OpenFor && c.Probes == other.Probes
}
