package adaptive

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"
)

// Strategy names the algorithm that moves the limit during overload.
type Strategy string

const (
	// Auto holds the limit a little above the effective concurrency.
	Auto Strategy = "auto"
	// AIMD adds to the limit while latency is under twice the baseline, and
	// multiplies it down otherwise.
	AIMD Strategy = "aimd"
	// BBR sets the limit from the best recent throughput times the least
	// latency, and cycles above and below that to find more.
	BBR Strategy = "bbr"
)

// Signals are the measures that a target can be set on.
type Signals struct {
	// P99 and Latency, the mean, are those of successful requests, from admission.
	P99, Latency time.Duration
	// CPU is the fraction in use of what the process may use.
	CPU float64
	// Load is the host's one-minute load average for each core.
	Load float64
	// ErrorRate is failures as a fraction of successes and failures.
	ErrorRate float64
}

// Config configures a Limiter. The zero value suits most services.
type Config struct {
	// Strategy is Auto if empty.
	Strategy Strategy
	// Targets lower the limit while one is missed. Zero fields set no target.
	Targets Signals
	// Min is the least limit. If it is 0, a route's limit can be a fraction of
	// one request, as a large fleet needs. A Max other than 0 bounds all routes
	// together at all times, overload or not.
	Min, Max int
	// Floor is the least that Scale returns, and 0.1 if zero.
	Floor float64
	// Process supplies CPU and load, and is needed for targets on them.
	// Acquire also passes each request through its CPU gate; Admit does not.
	Process *Process
}

// resolve returns c with its defaults filled in, and its errors.
func (c Config) resolve() (Config, error) {
	c.Strategy = cmp.Or(c.Strategy, Auto)
	c.Floor = cmp.Or(c.Floor, defaultFloor)

	var errs []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf("adaptive: "+format, args...))
		}
	}
	inRange := func(v, upper float64) bool { return v >= 0 && v <= upper }
	t := c.Targets
	require(newAlgorithm(c.Strategy) != nil, "unknown strategy %q: use auto, aimd or bbr", c.Strategy)
	require(c.Min >= 0, "Min is %d, and cannot be negative", c.Min)
	require(c.Max == 0 || c.Max >= c.Min, "Max is %d, which is below Min (%d)", c.Max, c.Min)
	require(inRange(c.Floor, 1), "Floor is %v, and must be a fraction from 0 to 1", c.Floor)
	require(t.P99 >= 0, "the P99 target is %v, and cannot be negative", t.P99)
	require(t.Latency >= 0, "the Latency target is %v, and cannot be negative", t.Latency)
	require(inRange(t.CPU, 1), "the CPU target is %v, and must be a fraction from 0 to 1", t.CPU)
	require(inRange(t.ErrorRate, 1), "the ErrorRate target is %v, and must be a fraction from 0 to 1", t.ErrorRate)
	require(inRange(t.Load, math.MaxFloat64), "the Load target is %v, and must be a number from 0 up", t.Load)
	require(c.Process != nil || t.CPU == 0 && t.Load == 0, "a CPU or Load target needs Config.Process")
	return c, errors.Join(errs...)
}
