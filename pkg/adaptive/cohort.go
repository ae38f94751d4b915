package adaptive

import "time"

// cohort is a group of requests whose latency is measured together. Waiting for
// all of them avoids the bias toward those that finish first.
type cohort struct {
	id                uint32
	admitted, pending float64
	// pendingStarts is the sum of the pending requests' start times, in seconds.
	pendingStarts float64
	latencies     moments
	successes     int
	lastAdmission time.Duration
}

func (c *controller) newCohort() cohort {
	c.cohortCount++
	return cohort{id: c.cohortCount}
}

func (g *cohort) admit(t ticket) ticket {
	t.cohort = g.id
	g.admitted++
	g.pending++
	g.pendingStarts += t.start.Seconds()
	g.lastAdmission = t.start
	return t
}

func (g *cohort) finish(s sample, threshold float64) {
	if s.cohort != g.id {
		return
	}
	g.pending--
	g.pendingStarts -= s.start.Seconds()
	if s.outcome == Success {
		g.successes++
	}
	if s.isEvidence(threshold) {
		g.latencies.add(s.latency)
	} else {
		g.admitted--
	}
}

// lowerBound returns the latencies, with each pending request at the mean age of those.
func (g *cohort) lowerBound(now time.Duration) moments {
	latencies := g.latencies
	if g.pending > 0 {
		age := now.Seconds() - g.pendingStarts/g.pending
		latencies.merge(constantSamples(age, g.pending))
	}
	return latencies
}

// isComplete reports that no request is pending, apart from any that have outlived their slots.
func (g *cohort) isComplete(now, slotLifetime time.Duration) bool {
	return g.pending == 0 || g.successes > 0 && (now-g.lastAdmission)/2 > slotLifetime
}
