package adaptive

import "math"

// setpoint is what a feedbackLoop aims for in a round.
type setpoint struct {
	// margin is the queueing delay, as a fraction of the baseline.
	margin float64
	// nominalMargin is that without any allowance for chance.
	nominalMargin float64
	// hasSpareCapacity reports that latency shows no queue, so that the limit may rise fast.
	hasSpareCapacity bool
	// maxRise is the highest factor by which the limit may rise.
	maxRise float64
}

// margin returns the queueing delay that keeps a service busy, as a fraction of its baseline.
func margin(limit float64, b baseline) float64 {
	staffing := (shareMargin + variationMargin*b.cv) / math.Sqrt(max(limit, minLimit))
	return max(min(fixedMargin+staffing+b.standardError(), maxMargin), (minQueueingDelay+b.noise)/b.mean)
}

// getRoundNoise returns the noise, in seconds, that the margin of a round allows for. Noise that has not lasted
// only excuses the round's latencies. A brief pause of the process would otherwise raise the limit.
func getRoundNoise(b baseline, previousNoise float64, latencies moments) float64 {
	return min(b.noise, max(previousNoise, latencies.mean()-b.mean))
}

// overloadSetpoint is that of a route that sheds, or whose fleet does. It takes significant evidence to raise the limit fast.
func overloadSetpoint(margin float64, recent moments, b baseline) setpoint {
	ratio := b.ratio(recent)
	upperBound := ratio * math.Exp(levelSignificance*logError(b.cv, recent.count))
	return setpoint{
		margin: margin, nominalMargin: margin,
		hasSpareCapacity: ratio < 1+spareMarginShare*margin && upperBound < 1+margin,
		maxRise:          min(1+overloadRise*math.Sqrt(recent.count), maxLimitRise),
	}
}

// burstSetpoint is that of a route that has a queue, and has shed nothing yet.
func burstSetpoint(margin float64, recent moments, b baseline) setpoint {
	return setpoint{margin: margin, nominalMargin: margin, hasSpareCapacity: b.ratio(recent) < 1+spareMarginShare*margin, maxRise: maxLimitRise}
}

// unprovenSetpoint is that of a route where nothing has shown a queue. Its limit rises fast until latency is
// significantly above the baseline, and has also risen with the limit from firstRatio.
func unprovenSetpoint(margin float64, recent moments, b baseline, firstRatio float64) setpoint {
	s := burstSetpoint(margin, recent, b)
	chance := math.Exp(burstSignificance * math.Hypot(logError(max(b.cv, recent.cv()), recent.count), b.standardError()))
	threshold, level := (1+spareMarginShare*margin)*chance, min(levelRatio*firstRatio, maxLevelRatio)
	s.margin, s.hasSpareCapacity = max(margin, burstHeadroom*threshold-1), b.ratio(recent) < max(threshold, level)
	if b.ratio(recent) < level {
		s.margin = max(s.margin, levelHeadroom*level-1)
	}
	return s
}

// crossTrafficMargin is added where traffic that is not limited makes latency vary far more than the
// service does, since it then takes a longer queue to keep the service busy. A few samples do not show that.
func crossTrafficMargin(recent moments, b baseline) float64 {
	if recent.count < minCrossTrafficSamples || recent.cv() < crossTrafficRatio*b.cv {
		return 0
	}
	return min(recent.cv()-b.cv, maxCrossTrafficMargin)
}
