package adaptive

import "math"

// plateau has the rounds over which the limit has fallen and latency has stayed level. Cutting
// a queue shortens it in proportion, so that latency may be the service's own.
type plateau struct {
	// limit is that of the first round, and lastLimit that of the last.
	limit, lastLimit float64
	// early has the latencies under about the first limit, and late those under lower ones.
	early, late moments
}

// add takes a round's latencies, which were admitted under limit.
func (p *plateau) add(latencies moments, limit float64, b baseline) {
	switch {
	case limit > p.limit, isDifferent(latencies, p.latencies(), b.cv, significance):
		*p = plateau{limit: limit, early: latencies}
	case limit > p.limit/plateauSplitRatio:
		p.early.merge(latencies)
	default:
		p.late.merge(latencies)
	}
	p.lastLimit = limit
}

func (p *plateau) latencies() moments {
	all := p.early
	all.merge(p.late)
	return all
}

// suggestsSlowerService reports that the limit has been cut, and that latency is still well above the setpoint of b.
// Latency that has risen shows other replicas that take what this one gives up.
func (p *plateau) suggestsSlowerService(b baseline) bool {
	if p.limit < minPlateauLimit || p.lastLimit > p.limit/plateauCutRatio {
		return false
	}
	all, change := p.latencies(), p.late.mean()/p.early.mean()
	return b.ratio(all) > (1+plateauExcess/p.limit)*(1+margin(p.limit, b)) &&
		change <= max(maxPlateauRise, chanceRatio(1, b.cv, p.early.count, p.late.count)) &&
		change*maxPlateauFall >= chanceRatio(burstSignificance, max(b.cv, all.cv()), p.early.count, p.late.count)
}

// confirmsPlateau reports that a periodic probe's samples are no faster than a plateau's latency, which is 0 if there was none.
func confirmsPlateau(samples moments, latency float64, b baseline) bool {
	return latency > 0 && samples.mean()*max(levelRatio, math.Exp(logError(b.cv, samples.count))) > latency
}
