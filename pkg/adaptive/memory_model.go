package adaptive

import (
	"math"
	"time"
)

const (
	// memoryCeiling is the fraction of the limit that the gate lets the required memory reach. The
	// garbage collector needs the rest.
	memoryCeiling = 0.9
	// memoryReserve is the fraction of the limit that requests may hold whatever else is on the heap,
	// so that a leak does not shed everything.
	memoryReserve = 0.05
	// memoryExhaustion is the fraction of the limit above which waiting requests are bounded too.
	memoryExhaustion = 0.95
	// minCapacityFactor is the least limit above the ceiling, as a fraction of the capacity.
	minCapacityFactor = 0.25
	// minRequestBytes is the size of a goroutine's stack and of a connection's buffers.
	minRequestBytes = 8 << 10
	// Allocation is averaged over allocationSampleCount admissions, or allocationMemory if they take longer.
	allocationSampleCount, allocationMemory = 16, 500 * time.Millisecond
	// maxLeakSlopeRatio is the fraction of the expected memory under which a lower count has freed too
	// little. It is well below 1, since the requests that remain may be the largest.
	maxLeakSlopeRatio = 0.5
	// peakToMeanRatio allows for requests whose memory grows until they end.
	peakToMeanRatio = 1.5
	// A peak is forgotten with a time constant of peakTurnovers replacements of the requests in
	// flight, or of peakMemory if they do not end.
	peakTurnovers, peakMemory = 2, 10 * time.Second
	// It lasts cautionFactor times as many replacements if the ceiling was passed within peakMemory.
	cautionFactor = 4
)

// memoryReading is the state of the process's memory, in bytes.
type memoryReading struct {
	// limit is 0 if there is none.
	limit float64
	// required is what the process needs for the heap that the last collection found live. upperBound
	// is the same if everything allocated since then is live too.
	required, upperBound float64
	// allocated and collectionCount are cumulative.
	allocated       float64
	collectionCount uint64
}

// requestCounts are cumulative.
type requestCounts struct{ admitted, released int64 }

func (c requestCounts) inFlight() float64 { return float64(c.admitted - c.released) }

// memorySample pairs the result of a collection with the requests that were in flight during it.
type memorySample struct{ required, inFlight float64 }

// memoryModel estimates how many requests fit in memory, from required = base + bytesPerRequest × inFlight.
type memoryModel struct {
	reading   memoryReading
	counts    requestCounts
	updatedAt time.Duration
	// latest is the last collection, at collectedAt.
	latest      memorySample
	collectedAt time.Duration
	// highest has the maximum of each field since base was last measured.
	highest memorySample

	// base is the memory that shedding cannot free.
	base float64
	// bytesPerRequest is a decaying maximum, because requests that have just started may not have allocated yet.
	bytesPerRequest float64
	cautiousUntil   time.Duration
	// recentAllocated bytes were allocated during recentAdmitted admissions. peakAllocation is a
	// decaying maximum of their ratio.
	recentAllocated, recentAdmitted, peakAllocation float64
}

// getAllocationPerRequest includes garbage, so it is an upper bound on what a new request holds.
func (m *memoryModel) getAllocationPerRequest() float64 {
	return max(m.recentAllocated/max(m.recentAdmitted, 1), minRequestBytes)
}

// update takes a new reading. isLimiting reports that requests have recently waited for memory.
func (m *memoryModel) update(now time.Duration, reading memoryReading, counts requestCounts, isLimiting bool) {
	previous, previousCounts, elapsed := m.reading, m.counts, now-m.updatedAt
	m.reading, m.counts, m.updatedAt = reading, counts, now
	if previous.limit == 0 {
		sample := memorySample{reading.required, counts.inFlight()}
		*m = memoryModel{reading: reading, counts: counts, updatedAt: now, latest: sample, collectedAt: now, base: reading.required, bytesPerRequest: minRequestBytes}
		return
	}
	// A few requests say little about the next surge, but under a limit they are all that there is to measure.
	turnovers := float64(counts.released-previousCounts.released) / max(counts.inFlight(), 1)
	if !isLimiting {
		turnovers *= min(max(counts.inFlight(), 1)/allocationSampleCount, 1)
	}
	admitted := float64(counts.admitted - previousCounts.admitted)
	if admitted > 0 || previousCounts.inFlight() > 0 { // What an idle process allocates is not for requests.
		weight := math.Exp(-max(admitted/allocationSampleCount, turnovers)) * decay(elapsed, allocationMemory)
		m.recentAllocated = m.recentAllocated*weight + max(reading.allocated-previous.allocated, 0)
		m.recentAdmitted = m.recentAdmitted*weight + admitted
	}
	m.peakAllocation = max(m.peakAllocation*math.Exp(-turnovers/peakTurnovers)*decay(elapsed, peakMemory), m.getAllocationPerRequest())
	if reading.required > memoryCeiling*reading.limit {
		m.cautiousUntil = now + peakMemory
	}
	if now < m.cautiousUntil {
		turnovers /= cautionFactor
	}
	m.bytesPerRequest = min(m.bytesPerRequest*math.Exp(-turnovers/peakTurnovers)*decay(elapsed, peakMemory), m.peakAllocation)

	if reading.collectionCount != previous.collectionCount {
		// A collection counts what is allocated during it as live, so only what two of them found is a peak.
		m.highest.required = max(m.highest.required, min(m.latest.required, reading.required))
		m.latest, m.collectedAt = memorySample{reading.required, (counts.inFlight() + previousCounts.inFlight()) / 2}, now
		m.updateBase(isLimiting)
	}
	meanBytes := (m.latest.required - m.base) / max(m.latest.inFlight, 1)
	m.bytesPerRequest = max(m.bytesPerRequest, meanBytes, minRequestBytes)
	// The requests of a surge reach their peak together. Those that already hold much of the memory have been measured.
	if !isLimiting && m.latest.required-m.base < m.getHeadroom(m.latest.required) {
		m.bytesPerRequest = max(m.bytesPerRequest, min(peakToMeanRatio*meanBytes, m.getAllocationPerRequest()))
	}
}

// updateBase attributes growth to the requests in flight unless there is evidence against that.
func (m *memoryModel) updateBase(isLimiting bool) {
	latest := m.latest
	m.highest.inFlight = max(m.highest.inFlight, latest.inFlight)
	// Halving the count shows what requests hold. If the growth was a leak, the gate's own limit halves it.
	if decrease := m.highest.inFlight - latest.inFlight; decrease >= max(latest.inFlight, 1) {
		slope := max(m.highest.required-latest.required, 0) / decrease
		isLeak := isLimiting && slope*m.highest.inFlight < maxLeakSlopeRatio*(m.highest.required-m.base)
		if isLeak {
			m.base, m.bytesPerRequest = latest.required-slope*latest.inFlight, min(m.bytesPerRequest, slope)
		}
		// One collection is a noisy measurement, so under a limit the next ones are compared with the same peak.
		if isLeak || !isLimiting {
			m.highest = latest
		}
	}
	// Requests hold no more than they allocate, unless they reuse pooled buffers. So while the limit can
	// still fall, this evidence does not lift the base to where requests would pass the ceiling.
	minBase := latest.required - m.peakAllocation*latest.inFlight
	if isLimiting && latest.inFlight >= 2 {
		minBase = min(minBase, m.getHeadroom(m.getReserve()))
	}
	m.base = min(max(m.base, minBase), latest.required)
}

func (m *memoryModel) getHeadroom(required float64) float64 {
	return memoryCeiling*m.reading.limit - required
}

func (m *memoryModel) getReserve() float64 {
	return memoryReserve * max(m.reading.limit, m.reading.required)
}

// computeCapacity returns the number of requests that fit under the ceiling or in the reserve. It is at least 1.
func (m *memoryModel) computeCapacity() float64 {
	return max(max(m.getHeadroom(m.base), m.getReserve())/m.bytesPerRequest, 1)
}

// computeLimit returns the number of requests that may be in flight until the next update.
//
// The capacity is as old as the last collection, and requests may have become larger since. So the
// limit also keeps what they may have allocated in that time under the ceiling.
func (m *memoryModel) computeLimit() float64 {
	allocation, capacity := m.getAllocationPerRequest(), m.computeCapacity()
	sinceCollection := m.latest.inFlight + max(m.getHeadroom(m.reading.required), m.getReserve(), allocation)/allocation
	sinceNow := m.counts.inFlight() + m.getHeadroom(m.reading.upperBound)/allocation
	// The requests that end may be smaller than those that replace them, so the limit falls faster
	// than the mean size explains once the memory is above the ceiling.
	excess := m.latest.required - m.base - max(m.getHeadroom(m.base), m.getReserve())
	capacity *= clamp(1-excess/(2*m.getReserve()), minCapacityFactor, 1)
	if m.peakAllocation < m.getHeadroom(m.latest.required) { // Rounding must not hold a count that has room to grow.
		capacity = math.Ceil(capacity)
	}
	return max(min(capacity, max(sinceCollection, sinceNow)), 1)
}

// computeMaxWaiting bounds the requests that wait in any queue, since each may hold a decoded message.
func (m *memoryModel) computeMaxWaiting() int64 {
	if m.reading.required < memoryExhaustion*m.reading.limit {
		return math.MaxInt64
	}
	return int64(m.getReserve() / m.getAllocationPerRequest())
}
