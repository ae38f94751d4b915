package adaptive

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// distribution draws the time that some work takes.
type distribution func(*simulator) time.Duration

func nearlyConstant(d time.Duration) distribution {
	return func(s *simulator) time.Duration { return toDuration(d.Seconds() * (0.97 + 0.06*s.random.Float64())) }
}

func logNormal(mean time.Duration, cv float64) distribution {
	sigma := math.Sqrt(math.Log(1 + cv*cv))
	return func(s *simulator) time.Duration {
		return toDuration(mean.Seconds() * math.Exp(sigma*s.random.NormFloat64()-sigma*sigma/2))
	}
}

// wandering multiplies latency by a log-normal factor with a mean of 1, which is correlated over correlationTime.
func wandering(latency distribution, sigma float64, correlationTime time.Duration) distribution {
	var z float64
	var updatedAt time.Duration
	return func(s *simulator) time.Duration {
		weight := decay(s.now-updatedAt, correlationTime)
		z, updatedAt = z*weight+math.Sqrt(1-weight*weight)*s.random.NormFloat64(), s.now
		return toDuration(latency(s).Seconds() * math.Exp(sigma*z-sigma*sigma/2))
	}
}

// committing answers all its requests together, once in each interval. The first interval is shorter by offset.
func committing(interval, offset time.Duration) service {
	return func(s *simulator, _ *call, done func(Outcome)) {
		s.after(interval-(s.now+offset)%interval+3*ms, func() { done(Success) })
	}
}

// unbounded never queues.
func unbounded(latency distribution) service {
	return func(s *simulator, _ *call, done func(Outcome)) { s.after(latency(s), func() { done(Success) }) }
}

func failing(s *simulator, _ *call, done func(Outcome)) { s.after(ms/10, func() { done(Failure) }) }

func hanging(*simulator, *call, func(Outcome)) {}

// mixture is rare for a share of the requests, and usual for the rest.
func mixture(share float64, rare, usual service) service {
	return func(s *simulator, c *call, done func(Outcome)) {
		if s.random.Float64() < share {
			rare(s, c, done)
		} else {
			usual(s, c, done)
		}
	}
}

// switchAt is one service until a time, and another after it.
func switchAt(at time.Duration, before, after service) service {
	return func(s *simulator, c *call, done func(Outcome)) {
		if s.now < at {
			before(s, c, done)
		} else {
			after(s, c, done)
		}
	}
}

// stalling holds the requests that arrive in the first length of each period, from start on.
func stalling(start, period, length time.Duration, next service) service {
	return func(s *simulator, c *call, done func(Outcome)) {
		if s.now < start || (s.now-start)%period >= length {
			next(s, c, done)
			return
		}
		s.after(length-(s.now-start)%period, func() { next(s, c, done) })
	}
}

// pool serves slots requests at once, first in, first out.
type pool struct {
	slots, busy int
	latency     distribution
	waiting     []func()
}

func (p *pool) serve(s *simulator, c *call, done func(Outcome)) { p.serveWith(p.latency)(s, c, done) }

// serveWith is a service that holds a slot for its own latency.
func (p *pool) serveWith(latency distribution) service {
	return func(s *simulator, c *call, done func(Outcome)) {
		p.waiting = append(p.waiting, func() {
			if s.isAbandoned(c) {
				s.after(0, func() { done(Abandoned) })
				return
			}
			p.busy++
			c.work = latency(s)
			s.after(c.work, func() {
				p.busy--
				p.fill()
				done(Success)
			})
		})
		p.fill()
	}
}

func (p *pool) fill() {
	for p.busy < p.slots && len(p.waiting) > 0 {
		start := p.waiting[0]
		p.waiting = p.waiting[1:]
		start()
	}
}

// thrashing is slower by the square of how far beyond knee requests it is pushed.
type thrashing struct{ knee, inFlight int }

func (d *thrashing) serveWith(latency distribution) service {
	return func(s *simulator, c *call, done func(Outcome)) {
		d.inFlight++
		c.work = latency(s)
		duration := toDuration(c.work.Seconds() * square(max(float64(d.inFlight)/float64(d.knee), 1)))
		s.after(min(duration, cmp.Or(s.timeout, time.Hour)+1), func() {
			d.inFlight--
			done(Success)
		})
	}
}

// processorSharing divides cores equally among its requests, as a database that is out of CPU does.
type processorSharing struct {
	cores int
	// progress is the service that a request present from the start would have had by updatedAt.
	progress, updatedAt time.Duration
	jobs                []sharedJob // by finish
	version             int
}

type sharedJob struct {
	finish time.Duration
	call   *call
	done   func(Outcome)
}

func (p *processorSharing) speed() float64 {
	return min(float64(p.cores)/float64(max(len(p.jobs), 1)), 1)
}

func (p *processorSharing) serveWith(latency distribution) service {
	return func(s *simulator, c *call, done func(Outcome)) {
		c.work = latency(s)
		p.update(s, func() {
			job := sharedJob{p.progress + c.work, c, done}
			index, _ := slices.BinarySearchFunc(p.jobs, job, func(a, b sharedJob) int { return cmp.Compare(a.finish, b.finish) })
			p.jobs = slices.Insert(p.jobs, index, job)
		})
		s.after(c.sent+s.timeout+1-s.now, func() {
			if c.ended == 0 {
				p.update(s, func() { p.jobs = slices.DeleteFunc(p.jobs, func(job sharedJob) bool { return job.call == c }) })
				done(Abandoned)
			}
		})
	}
}

// update applies change to the jobs, and schedules the next completion.
func (p *processorSharing) update(s *simulator, change func()) {
	p.progress += time.Duration(float64(s.now-p.updatedAt) * p.speed())
	p.updatedAt = s.now
	change()
	p.version++
	if len(p.jobs) == 0 {
		return
	}
	version := p.version
	s.after(time.Duration(float64(max(p.jobs[0].finish-p.progress, 0))/p.speed()), func() {
		if version == p.version {
			job := p.jobs[0]
			p.update(s, func() { p.jobs = p.jobs[1:] })
			job.done(Success)
		}
	})
}

// timeSlicing divides cores among its requests in slices of 10 ms, as Go's scheduler does.
func timeSlicing(cores int, latency distribution) service {
	p := &pool{slots: cores}
	return func(s *simulator, _ *call, done func(Outcome)) {
		remaining := latency(s)
		var enqueue func()
		enqueue = func() {
			p.waiting = append(p.waiting, func() {
				slice := min(remaining, 10*ms)
				remaining -= slice
				p.busy++
				s.after(slice, func() {
					p.busy--
					if remaining > 0 {
						enqueue()
						return
					}
					p.fill()
					done(Success)
				})
			})
			p.fill()
		}
		enqueue()
	}
}

// calling makes callCount calls in sequence to a backend that has its own Limiter, and fails at the first that does.
func calling(s *simulator, callCount int, backend service) service {
	backendLimiter := s.newLimiter(new(time.Duration))
	return func(s *simulator, c *call, done func(Outcome)) {
		var makeCall func(remaining int)
		makeCall = func(remaining int) {
			inner := &call{service: backend, sent: c.sent}
			inner.onEnd = func() {
				switch {
				case !inner.served:
					s.after(ms/10, func() { done(Failure) })
				case remaining > 1:
					s.after(ms/10, func() { makeCall(remaining - 1) })
				default:
					done(Success)
				}
			}
			s.admit(backendLimiter, inner)
		}
		makeCall(callCount)
	}
}

func logUniform(r *rand.Rand, lower, upper float64) float64 {
	return lower * math.Pow(upper/lower, r.Float64())
}
