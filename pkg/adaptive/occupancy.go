package adaptive

// occupancy integrates a route's requests in flight over a batch of ticks.
type occupancy struct {
	// seconds is a lower bound, since the count is known only at ticks.
	seconds, finished float64
	inFlight          int
}

func (o *occupancy) add(t tick) {
	o.seconds += float64(min(o.inFlight, t.totals.inFlight())) * t.elapsed.Seconds()
	o.finished += float64(t.finished)
	o.inFlight = t.totals.inFlight()
}

// correctCensoring returns the batch's latencies with the mean that Little's law gives. On a new
// route they are too low, because the slowest requests are still in flight.
func (o *occupancy) correctCensoring(latencies moments) moments {
	missing := clamp(o.seconds*latencies.count/o.finished-latencies.sum, 0, maxCensoredRatio*latencies.sum)
	latencies.sum += missing
	latencies.squares += square(missing) / float64(max(o.inFlight, 1))
	return latencies
}
