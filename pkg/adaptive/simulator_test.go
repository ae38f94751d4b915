package adaptive

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"time"
)

const ms = time.Millisecond

// simulator runs a fleet of Limiters against models of a service, on virtual
// time. A run depends only on its seed.
type simulator struct {
	// Limiter is that of the first replica.
	*Limiter
	config   Config
	replicas []*replica
	// cumulativeWeights has the load balancer's running sum of the replicas' weights.
	cumulativeWeights []float64
	// fleetBaselines has those of each service, if there is a control plane.
	fleetBaselines []map[string]time.Duration
	// wallStart is the true wall time at virtual time 0.
	wallStart time.Duration

	random *rand.Rand
	now    time.Duration
	events eventHeap

	// timeout is when clients disconnect, and 0 if they never do.
	timeout time.Duration
	// timerInterval stands in for that of the queues.
	timerInterval time.Duration
	waiting       map[*waiter]*call
	calls         []*call
	// trace has the first replica's status at each change, for a failing test to show.
	trace strings.Builder
}

type replica struct {
	*Limiter
	clockOffset time.Duration
}

// call is one request and its result.
type call struct {
	Request
	service      service
	replicaIndex int
	permit       Permit
	sent, ended  time.Duration
	served, shed bool
	// work is the time that it took from a dependency's capacity.
	work time.Duration
	// onEnd, if set, is called once the request is served, has failed or is shed.
	onEnd func()
}

// service does a request's work, and then calls done.
type service func(s *simulator, c *call, done func(Outcome))

func newSimulator(seed uint64, config Config) *simulator {
	s := &simulator{
		config: config, random: rand.New(rand.NewPCG(seed, 1)),
		timeout: time.Second, timerInterval: timerInterval, waiting: map[*waiter]*call{},
	}
	s.wallStart = time.Duration(rand.New(rand.NewPCG(seed, 2)).Int64N(int64(24 * time.Hour)))
	s.addReplica(1, 0)
	return s
}

func (s *simulator) addReplica(weight float64, clockOffset time.Duration) {
	if len(s.replicas) > 0 {
		weight += s.cumulativeWeights[len(s.replicas)-1]
	}
	s.cumulativeWeights = append(s.cumulativeWeights, weight)
	s.replicas = append(s.replicas, &replica{clockOffset: clockOffset})
	s.restartReplica(len(s.replicas) - 1)
}

// restartReplica gives a replica a new Limiter. The old one finishes its requests.
func (s *simulator) restartReplica(index int) {
	r := s.replicas[index]
	r.Limiter = s.newLimiter(&r.clockOffset)
	s.Limiter = s.replicas[0].Limiter
	if len(s.fleetBaselines) > 0 { // An agent reports as it starts.
		r.SetFleetBaselines(s.fleetBaselines[index%len(s.fleetBaselines)])
	}
}

func (s *simulator) newLimiter(clockOffset *time.Duration) *Limiter {
	l, err := New(s.config)
	if err != nil {
		panic(err)
	}
	l.settings.wallClock = func() time.Duration { return s.wallStart + s.now + *clockOffset }
	l.queues.onRelease = func(w *waiter) {
		s.after(0, func() {
			c := s.waiting[w]
			delete(s.waiting, w)
			s.proceed(c, c.permit.takeResult())
		})
	}
	return l
}

// runControlPlane gives the replicas their fleet's baselines once a second, until end. The
// replicas whose indexes are equal modulo serviceCount are one service.
func (s *simulator) runControlPlane(serviceCount int, end time.Duration) {
	s.fleetBaselines = make([]map[string]time.Duration, serviceCount)
	for at := time.Second; at < end; at += max(time.Second, end/1000) {
		s.after(at, func() {
			for service := range serviceCount {
				s.shareBaselines(service)
			}
		})
	}
}

func (s *simulator) shareBaselines(service int) {
	var members []*replica
	valuesByRoute := map[string][]time.Duration{}
	for index := service; index < len(s.replicas); index += len(s.fleetBaselines) {
		members = append(members, s.replicas[index])
		for _, b := range s.replicas[index].Bottlenecks() {
			if b.State == "limiting" {
				valuesByRoute[b.Route] = append(valuesByRoute[b.Route], b.Baseline)
			}
		}
	}
	s.fleetBaselines[service] = map[string]time.Duration{}
	for route, values := range valuesByRoute {
		if slices.Sort(values); 4*len(values) >= len(members) {
			s.fleetBaselines[service][route] = values[len(values)/2]
		}
	}
	for _, r := range members {
		r.SetFleetBaselines(s.fleetBaselines[service])
	}
}

func (s *simulator) after(d time.Duration, action func()) { s.events.push(s.now+d, action) }

// schedulePoisson calls arrive at random, from one time until another.
func (s *simulator) schedulePoisson(from, to time.Duration, perSecond float64, arrive func()) {
	at := from
	var onArrival func()
	scheduleNext := func() {
		at += toDuration(s.random.ExpFloat64() / perSecond)
		if at < to {
			s.after(max(at-s.now, 0), onArrival)
		}
	}
	onArrival = func() {
		arrive()
		scheduleNext()
	}
	scheduleNext()
}

func (s *simulator) offer(from, to time.Duration, perSecond float64, req Request, svc service) {
	s.schedulePoisson(from, to, perSecond, func() { s.send(req, svc) })
}

// startCaller sends one request after another to the first replica.
func (s *simulator) startCaller(svc service) {
	c := &call{service: svc, sent: s.now, onEnd: func() { s.after(ms, func() { s.startCaller(svc) }) }}
	s.calls = append(s.calls, c)
	s.admit(s.Limiter, c)
}

// send passes a request to a replica that the load balancer draws.
func (s *simulator) send(req Request, svc service) {
	c := &call{Request: req, service: svc, sent: s.now}
	if len(s.replicas) > 1 {
		c.replicaIndex = sort.SearchFloat64s(s.cumulativeWeights, s.random.Float64()*s.cumulativeWeights[len(s.replicas)-1])
	}
	s.calls = append(s.calls, c)
	s.admit(s.replicas[c.replicaIndex].Limiter, c)
}

func (s *simulator) admit(l *Limiter, c *call) {
	var verdict Verdict
	c.permit, verdict = l.Admit(s.now, &c.Request)
	if !verdict.Queued {
		s.proceed(c, verdict)
		return
	}
	w := c.permit.waiter
	s.waiting[w] = c
	s.startTimer(l)
	if s.timeout > 0 {
		s.after(c.sent+s.timeout-s.now, func() {
			if s.waiting[w] == c {
				l.queues.cancel(w)
			}
		})
	}
}

// startTimer is queueGroup.startTimer on virtual time.
func (s *simulator) startTimer(l *Limiter) {
	if l.queues.timerRunning.Swap(true) {
		return
	}
	s.after(s.timerInterval, func() {
		l.queues.timerRunning.Store(false)
		if l.queues.length > 0 {
			l.queues.advance(s.now)
			s.startTimer(l)
		}
	})
}

func (s *simulator) proceed(c *call, verdict Verdict) {
	end := func(outcome Outcome) {
		if s.isAbandoned(c) {
			outcome = Abandoned
		}
		c.ended, c.served = s.now, outcome == Success
		c.permit.Done(s.now, outcome)
		if c.onEnd != nil {
			c.onEnd()
		}
	}
	c.shed = verdict.Shed()
	if c.shed && !c.Shadow {
		end(Failure)
		return
	}
	c.service(s, c, end)
}

// pause stops the whole process for a while, as a garbage collector or a busy host does.
func (s *simulator) pause(at, length time.Duration) {
	s.after(at-s.now, func() {
		for i := range s.events.items { // The order of events is unchanged.
			e := &s.events.items[i]
			e.at = max(e.at, at+length+(e.at-at-length)/100)
		}
	})
}

func (s *simulator) isAbandoned(c *call) bool { return s.timeout > 0 && s.now-c.sent > s.timeout }

func (s *simulator) runEvents(until time.Duration) {
	for len(s.events.items) > 0 && s.events.items[0].at <= until {
		e := s.events.pop()
		s.now = e.at
		e.action()
	}
	s.now = until
}

// run is runEvents, and also records the trace.
func (s *simulator) run(until time.Duration) {
	var shown Status
	for at := s.now; at <= until; at += s.timerInterval {
		s.runEvents(at)
		status := s.Status(at)
		moved := math.Abs(float64(status.Limit-shown.Limit)) > 0.15*float64(shown.Limit)
		if (status.State != shown.State || moved) && s.trace.Len() < 4000 {
			fmt.Fprintf(&s.trace, "%6v %s (%s) limit %d, in flight %d, queued %d, baseline %v\n", at.Round(ms),
				status.State, status.Signal, status.Limit, status.InFlight, status.Queued, status.Baseline.Round(100*time.Microsecond))
			shown = status
		}
	}
}

// score summarises the calls that were sent in a span of time.
type score struct {
	sent, good, shed float64
	p99, mean        time.Duration
}

func (s *simulator) score(from, to, deadline time.Duration, include func(*call) bool) (result score) {
	var latencies []time.Duration
	for _, c := range s.calls {
		if c.sent < from || c.sent >= to || include != nil && !include(c) {
			continue
		}
		result.sent++
		if c.shed {
			result.shed++
		}
		if c.served {
			latencies = append(latencies, c.ended-c.sent)
			result.mean += c.ended - c.sent
			if c.ended-c.sent <= deadline {
				result.good++
			}
		}
	}
	if len(latencies) > 0 {
		slices.Sort(latencies)
		result.p99, result.mean = latencies[len(latencies)*99/100], result.mean/time.Duration(len(latencies))
	}
	return result
}

type event struct {
	at       time.Duration
	sequence int
	action   func()
}

// eventHeap is a binary heap. container/heap would allocate for each event, and double the simulations' time.
type eventHeap struct {
	items     []event
	pushCount int
}

func (h *eventHeap) less(i, j int) bool {
	a, b := &h.items[i], &h.items[j]
	return a.at < b.at || a.at == b.at && a.sequence < b.sequence
}

func (h *eventHeap) push(at time.Duration, action func()) {
	h.pushCount++
	h.items = append(h.items, event{at, h.pushCount, action})
	for i := len(h.items) - 1; i > 0 && h.less(i, (i-1)/2); i = (i - 1) / 2 {
		h.items[i], h.items[(i-1)/2] = h.items[(i-1)/2], h.items[i]
	}
}

func (h *eventHeap) pop() event {
	first, last := h.items[0], len(h.items)-1
	h.items[0], h.items = h.items[last], h.items[:last]
	for parent, child := 0, 1; child < last; parent, child = child, 2*child+1 {
		if child+1 < last && h.less(child+1, child) {
			child++
		}
		if !h.less(child, parent) {
			break
		}
		h.items[parent], h.items[child] = h.items[child], h.items[parent]
	}
	return first
}
