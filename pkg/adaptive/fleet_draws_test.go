//go:build !race

package adaptive

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"
)

var (
	drawCount = flag.Int("draws", 60, "the number of random fleets in TestRandomFleets")
	firstDraw = flag.Int("first-draw", 0, "the seed of the first of them")

	hasControlPlane = flag.Bool("control-plane", false, "give those fleets a control plane")
)

// minPassRate is a little under the rate that docs/adaptive.md gives, to allow for a small sample.
const minPassRate = 0.6

// fleetDraw is a random fleet, dependency and event.
type fleetDraw struct {
	*simulator
	event, dependency string
	slots             int
	latency           time.Duration
	cv                float64
	// slowShare of the requests are slowRatio times as slow as the rest. It is 0 for log-normal latencies.
	slowShare, slowRatio float64
	uneven, restarts     bool
	// secondLatency is that of a second service on the dependency, or 0.
	secondLatency time.Duration
	onset, end    time.Duration
	// setSlots changes the dependency's capacity, and serveWith makes a service on it.
	setSlots  func(int)
	serveWith func(distribution) service
}

// Of these events, surge, cold, collapse and slowdown are overloads. The others must not be shed.
var fleetEvents = []string{"surge", "surge", "cold", "collapse", "slowdown", "busy", "growth", "shift", "batch", "stall"}

func (d *fleetDraw) isOverload() bool {
	return slices.Contains([]string{"surge", "cold", "collapse", "slowdown"}, d.event)
}

func (d *fleetDraw) String() string {
	return fmt.Sprintf("%s: %d replicas on %s of %d × %v, CV %.2f, slow share %.2f, uneven %v, restarts %v, second service %v", d.event,
		len(d.replicas), d.dependency, d.slots, d.latency.Round(ms/10), d.cv, d.slowShare, d.uneven, d.restarts, d.secondLatency.Round(ms/10))
}

func drawFleet(seed uint64) *fleetDraw {
	d := &fleetDraw{simulator: newSimulator(seed, Config{})}
	r := d.random
	d.event = fleetEvents[r.IntN(len(fleetEvents))]
	d.dependency = []string{"pool", "pool", "pool", "cpu", "thrashing"}[r.IntN(5)]
	d.latency = toDuration(logUniform(r, 0.001, 10))
	d.cv = logUniform(r, 0.05, 0.6)
	switch r.IntN(8) {
	case 0:
		d.cv = logUniform(r, 0.8, 1.5)
	case 1:
		d.slowShare, d.slowRatio = logUniform(r, 0.05, 0.3), logUniform(r, 5, 25)
		d.cv = (d.slowRatio - 1) * math.Sqrt(d.slowShare*(1-d.slowShare)) / (1 + d.slowShare*(d.slowRatio-1))
	}
	// A run is 600 latencies, or 10 s if that is longer. The capacity bounds its requests to about 100,000.
	d.onset = max(2*time.Second, 100*d.latency)
	d.end = d.onset + max(10*time.Second, 600*d.latency)
	replicaCount := int(logUniform(r, 1, 201))
	maxSlots := max(60_000*d.latency.Seconds()/d.end.Seconds(), 8)
	d.slots = int(logUniform(r, 8, maxSlots+1))
	replicaCount = min(replicaCount, 4*d.slots)
	d.timeout = max(time.Second, 4*d.deadline())
	d.timerInterval = max(timerInterval, d.latency/4)

	d.uneven, d.restarts = r.IntN(2) == 0, r.IntN(4) == 0 && replicaCount > 1
	for range replicaCount - 1 {
		weight := 1.0
		if d.uneven {
			weight = logUniform(r, 0.4, 2.5)
		}
		d.addReplica(weight, time.Duration(r.Int64N(int64(maxClockOffset)))-maxClockOffset/2)
	}
	for index := 0; d.restarts && index < replicaCount; index++ {
		d.after(d.onset+(d.end-d.onset)*time.Duration(index+1)/time.Duration(replicaCount+1), func() { d.restartReplica(index) })
	}
	if r.IntN(4) == 0 && replicaCount > 1 && d.dependency != "thrashing" {
		d.secondLatency = toDuration(d.latency.Seconds() * logUniform(r, 0.25, 1))
	}
	d.buildDependency()
	return d
}

func (d *fleetDraw) buildDependency() {
	switch d.dependency {
	case "pool":
		p := &pool{slots: d.slots}
		d.setSlots, d.serveWith = func(slots int) { p.slots = slots }, p.serveWith
	case "cpu":
		p := &processorSharing{cores: d.slots}
		d.setSlots, d.serveWith = func(slots int) { p.update(d.simulator, func() { p.cores = slots }) }, p.serveWith
	default:
		p := &thrashing{knee: d.slots}
		d.setSlots, d.serveWith = func(slots int) { p.knee = slots }, p.serveWith
	}
}

// deadline leaves room for the slowest requests' own latency, and for a network.
func (d *fleetDraw) deadline() time.Duration {
	return max(toDuration(d.latency.Seconds()*(5+5*d.cv*max(d.cv, 1))), 50*ms)
}

// latencyOf gives the odd replicas to the second service, if there is one.
func (d *fleetDraw) latencyOf(c *call) time.Duration {
	if d.secondLatency != 0 && c.replicaIndex%2 == 1 {
		return d.secondLatency
	}
	return d.latency
}

// capacity is in requests a second.
func (d *fleetDraw) capacity() float64 {
	var meanLatency, previous float64
	for index, cumulative := range d.cumulativeWeights {
		meanLatency += (cumulative - previous) * d.latencyOf(&call{replicaIndex: index}).Seconds()
		previous = cumulative
	}
	return float64(d.slots) * previous / meanLatency
}

// service is slowdown times as slow as usual.
func (d *fleetDraw) service(slowdown float64) service {
	return func(s *simulator, c *call, done func(Outcome)) {
		mean := d.latencyOf(c).Seconds() * slowdown
		if d.slowShare == 0 {
			d.serveWith(logNormal(toDuration(mean), d.cv))(s, c, done)
			return
		}
		fast := mean / (1 + d.slowShare*(d.slowRatio-1))
		mixture(d.slowShare, d.serveWith(nearlyConstant(toDuration(d.slowRatio*fast))), d.serveWith(nearlyConstant(toDuration(fast))))(s, c, done)
	}
}

// drawResult has a percentage, and the least that it should be.
type drawResult struct{ percent, bound float64 }

// run returns the goodput of an overload, or else the share of requests that were not shed or abandoned in a queue.
func (d *fleetDraw) run() drawResult {
	r, capacity, svc := d.random, d.capacity(), d.service(1)
	// A thrashing dependency collapses by chance alone at a utilization that a pool sustains.
	maxLoad := 0.8
	if d.dependency == "thrashing" {
		maxLoad = 0.3
	}
	before, after, slots := maxLoad*(0.4+0.4*r.Float64()), logUniform(r, 1.3, 4), d.slots
	bound := 90.0
	switch d.event {
	case "surge":
		if d.dependency != "thrashing" && !d.restarts {
			bound = 95
		}
	case "cold":
		before = 0
	case "collapse":
		slots = max(d.slots/(2+r.IntN(3)), 4)
		d.after(d.onset, func() { d.setSlots(slots) })
		before, after = maxLoad, max(maxLoad, 1.3*float64(slots)/float64(d.slots))
	case "slowdown":
		after = logUniform(r, 1.3, 2.5)
		svc, before = switchAt(d.onset, d.service(maxLoad/after), svc), after
	case "busy":
		after = maxLoad
	case "growth":
		before, after = maxLoad/logUniform(r, 2, 8), maxLoad
	case "shift":
		slowdown := logUniform(r, 1.5, 6)
		d.after(d.onset, func() { d.setSlots(int(math.Ceil(slowdown * float64(d.slots)))) })
		svc, after, d.timeout = switchAt(d.onset, svc, d.service(slowdown)), before, toDuration(slowdown*d.timeout.Seconds())
	case "batch", "stall":
		// The service without a limiter would answer within half the clients' timeout.
		period, length := 4*d.timeout, toDuration(d.timeout.Seconds()*(0.1+0.3*r.Float64()))
		after = before
		d.dependency = "pool"
		d.buildDependency()
		if d.event == "stall" {
			svc = stalling(d.onset, period, length, svc)
		}
		for at := d.onset; d.event == "batch" && at < d.end; at += period {
			d.offer(at, at+length/100, 100*capacity, Request{}, svc)
		}
	}
	if before > 0 {
		d.offer(0, d.onset, before*capacity, Request{}, svc)
	}
	d.offer(d.onset, d.end, after*capacity, Request{}, svc)
	if *hasControlPlane {
		d.runControlPlane(1+countTrue(d.secondLatency != 0), d.end)
	}
	if testing.Verbose() && *drawCount == 1 {
		d.simulator.run(d.end)
	}
	d.runEvents(d.end + d.timeout)

	d.slots = slots
	if !d.isOverload() {
		result := d.score(0, d.end, 0, nil)
		return drawResult{100 * (1 - result.shed/result.sent), 99.9}
	}
	var work time.Duration
	for _, c := range d.calls {
		if c.sent >= d.onset && c.served && c.ended-c.sent <= d.deadline() && c.ended <= d.end+d.latency {
			work += c.work
		}
	}
	return drawResult{100 * work.Seconds() / (float64(slots) * (d.end - d.onset).Seconds()), bound}
}

// class names the kind of draw, for a breakdown of the results.
func (d *fleetDraw) class() string {
	switch {
	case !d.isOverload():
		return "no overload"
	case d.dependency == "thrashing":
		return "thrashing"
	case d.restarts:
		return "rolling restart"
	case d.slots < len(d.replicas):
		return "under one slot for each replica"
	}
	return "other overloads"
}

// TestRandomFleets guards the share of draws that meet their bound, and the median of each class.
func TestRandomFleets(t *testing.T) {
	t.Parallel()
	percents, passCounts, passCount := map[string][]float64{}, map[string]int{}, 0
	for seed := *firstDraw; seed < *firstDraw+*drawCount; seed++ {
		d := drawFleet(uint64(seed))
		result := d.run()
		percents[d.class()] = append(percents[d.class()], result.percent)
		if result.percent >= result.bound {
			passCounts[d.class()]++
			passCount++
		}
		if result.percent < result.bound || *drawCount == 1 {
			t.Logf("seed %d: %.1f %%, bound %.1f; %v\n%s", seed, result.percent, result.bound, d, &d.trace)
		}
	}
	minMedians := map[string]float64{"no overload": 99.9, "other overloads": 95}
	for _, class := range slices.Sorted(maps.Keys(percents)) {
		values := slices.Sorted(slices.Values(percents[class]))
		lowCount, _ := slices.BinarySearch(values, 80)
		median := values[len(values)/2]
		t.Logf("%s: %d of %d draws met their bound, %d were under 80 %%, median %.1f %%, worst %.1f %%", class, passCounts[class], len(values), lowCount, median, values[0])
		if median < minMedians[class] {
			t.Errorf("%s: expected a median of %v %%", class, minMedians[class])
		}
	}
	if float64(passCount) < minPassRate*float64(*drawCount) {
		t.Errorf("%d of %d draws met their bound, expected %v %%", passCount, *drawCount, 100*minPassRate)
	}
}
