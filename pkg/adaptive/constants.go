package adaptive

import "time"

// This file has every tuning constant of the package. A "latency ratio" is a
// latency divided by the route's baseline, and "CV" is a coefficient of variation.

// Statistics.
const (
	// significance is the number of standard errors at which a difference is
	// acted on. Tests are repeated many times a second, so 2 would be too few.
	significance = 3.0
	// Two latencies differ if one is over levelRatio times the other, by levelSignificance standard errors.
	levelRatio, levelSignificance = 1.15, 2.0
	// stripeCount is the number of copies of each per-request counter, so that
	// cores do not contend for one cache line.
	stripeCount = 8
	// maxSampleLatency caps a sample, so that a sum of squares in µs² fits 64 bits.
	maxSampleLatency = 10 * time.Minute
)

// The baseline.
const (
	// minBaseline is in seconds. Shorter delays are scheduler noise, and holding
	// requests back to prevent them would cost more than it saves.
	minBaseline = 0.001
	// initialCV is assumed until samples outweigh it, and counts as initialCVWeight samples.
	initialCV, initialCVWeight = 0.5, 3.0
	// cvSignificance is the number of standard errors that detection adds to the CV.
	cvSignificance = 1.5
	// minVarianceSamples is the size from which a batch's variance is taken about its own mean.
	minVarianceSamples = 8
	// minCV keeps a constant latency from making every small change significant.
	minCV = 0.05
	// A route's span is its baseline times 1 + spanVariance × CV².
	spanVariance = 0.4
	// Samples over heavyTailCV show a tail that a baseline under lightTailCV has missed. It rises to missedTailShare of their mean.
	lightTailCV, heavyTailCV, missedTailShare = 0.8, 1.0, 0.8
	// It then counts as widenedWeight samples at most.
	widenedWeight = 4.0
	// baselineMemory is the averaging time of an unlimited route's baseline. It is
	// long, so that an overload that builds slowly is not learned as normal.
	baselineMemory = time.Minute
	// minBaselineWeight is the number of samples that are averaged however old they are.
	minBaselineWeight = 500.0
	// learningBaselines is the length of a batch while the baseline is unverified. It is as many spans while a
	// heavy tail has a relative standard error over maxBaselineError, which would hide a backlog.
	learningBaselines, maxBaselineError = 4.0, 0.2
	// Slow samples that show no backlog are learned from once they are maxSuspectRatio times as many as the baseline's.
	maxSuspectRatio = 2.0
	// verifiedBaselines is the time without a backlog, in baselines, after which
	// the baseline is taken to be free of queueing. It is minVerifiedTime at least.
	verifiedBaselines = 20.0
	minVerifiedTime   = time.Second
	// throughputSamples is the least number of successes in a throughput estimate.
	throughputSamples = 8.0
	// A probe assumes maxThroughputRatio times the throughput of the last longThroughputLatencies at most.
	maxThroughputRatio, longThroughputLatencies = 1.25, 3.0
	// latencyRiseGain is the least weight of a higher sample in the recent latency, which scales timeouts.
	latencyRiseGain = 0.5
	// maxGapIntervals is the longest gap between successes, in mean intervals, that counts against throughput.
	maxGapIntervals = 4.0
)

// A route's first requests.
const (
	// The first initialSampleCount requests give the first baseline. Fewer often miss a slow mode. Once
	// initialConcurrency of them are in flight together, later ones may queue, and are left out.
	initialSampleCount, initialConcurrency = 6.0, 3.0
	// Those are not waited for once overtakingFactor times as many requests have succeeded as are in flight.
	overtakingFactor = 4
	// In a backlog, the first request alone replaces a baseline that is firstLatencyRatio times its latency.
	firstLatencyRatio = 1.7
	// The requests in flight add maxCensoredRatio times the finished ones' latency at most. More are long polls.
	maxCensoredRatio = 9.0
	// With no success after initialHangTimeout, a route is held to the requests
	// that it has in flight. The route may only be slow, so others wait as if its
	// latency were initialHangLatency seconds.
	initialHangTimeout = 5 * time.Second
	initialHangLatency = 0.5
	// initialRequestsPerCore limits a route with no success yet while the CPU gate is engaged.
	initialRequestsPerCore = 2.0
	// minTimeoutCount is the number of timeouts with no success that shows a hang at once.
	minTimeoutCount = 4
	// minInitialHangCount is the least number of requests in flight that shows one in time.
	minInitialHangCount = 16.0
)

// Backlog detection.
const (
	// ticksPerBaseline is how often a route's counters are read. minTickInterval
	// bounds the cost of that on a fast route, and maxTickInterval the effect of a wrong baseline.
	ticksPerBaseline                 = 4
	minTickInterval, maxTickInterval = time.Millisecond, 25 * time.Millisecond
	// backlogRatio is the latency ratio that counts as a backlog.
	backlogRatio = 1.5
	// minBacklogSamples is the least number of slow successes that count as a backlog.
	minBacklogSamples = 3
	// A backlog has more overdue requests than overdueShare of the expected
	// concurrency, plus chance, plus overdueCount requests.
	overdueShare, overdueCount = 0.15, 1.5
	// overdueVariance is the variance of that number, for each expected request and unit of CV.
	overdueVariance = 0.8
	// newBaselineSignificance replaces significance while the baseline has few
	// samples. It may have been measured in a backlog, which would hide that backlog.
	newBaselineSignificance = 2.2
	// surgeSignificance replaces it once surgeConcurrencyRatio times the calm number are in flight, beyond chance.
	// A surge makes a backlog likely, and each request that is admitted meanwhile lengthens it.
	surgeSignificance, surgeConcurrencyRatio = 1.0, 2.0
	// Routes with under quietConcurrency requests in flight pool their evidence.
	quietConcurrency = 4.0
	// Overdue requests are forgotten over overdueBaselines and overdueAdmissions,
	// whichever takes longer, so that long polls do not add up to a backlog.
	overdueBaselines, overdueAdmissions = 2.0, 16.0
	// schedulingDelay is a delay, in seconds, that timers and garbage collection cause in a healthy process.
	schedulingDelay = 0.003
)

// Fluctuation.
const (
	// A route whose latency fluctuates tolerates fluctuationDeviations standard deviations above its mean, up to maxFluctuationRatio times that mean.
	fluctuationDeviations, maxFluctuationRatio = 4.0, 3.0
	// A relative deviation up to minFluctuation is none. Its square grows by fluctuationUncertainty, divided by the number of latencies observed.
	minFluctuation, fluctuationUncertainty = 0.1, 1.5
	// A tick is a sample if fluctuationConcurrency requests should be in flight. Otherwise a sample is the mean of fluctuationBatchSize successes.
	fluctuationConcurrency, fluctuationBatchSize = 5.0, 4.0
	// A sample counts as maxFluctuationStep above the mean at most, so that a stall is not learned.
	maxFluctuationStep = 1.0
	// Sampling resumes fluctuationDelay baselines after a request has waited.
	fluctuationDelay = 2.0
)

// Stragglers.
const (
	// A straggler takes stragglerRatio times as long as the slowest part of its route's usual latencies.
	stragglerRatio = 3.0
	// A success overtakes the requests that began overtakingLatencies of its own latency before it ended.
	overtakingLatencies = 2.0
	// Under a limit, a success with a latency ratio below maxNormalRatio shows that the requests of the next baseline meet no queue.
	// One below cacheHitRatio does not, since it may have bypassed the bottleneck.
	maxNormalRatio, cacheHitRatio = 2.0, 0.6
	// Stragglers are from minStragglerShare to maxStragglerShare of the last stragglerMemory requests. More are a slowdown or a queue.
	minStragglerShare, maxStragglerShare, stragglerMemory = 0.005, 0.45, 32.0
)

// Evidence of a queue.
const (
	// A surge passes surgeRatio times the calm arrival rate by surgeRateSignificance standard errors.
	surgeRatio, surgeRateSignificance = 1.4, 2.5
	// That rate is averaged over calmRateBaselines, or minCalmRateMemory.
	calmRateBaselines = 100.0
	minCalmRateMemory = 10 * time.Second
	// An overload is sustained from sustainedDropCount requests that were shed or cancelled. One may be chance.
	sustainedDropCount = 2
	// Recent arrivals are those of about the burst timeout divided by episodeMemoryDivisor.
	episodeMemoryDivisor = 3
	// A queue grows if it has growingQueueLength requests, and recently growingExcess more arrived than started.
	growingQueueLength = 3
	growingExcess      = 1.5
	// The peak of a backlog is its last baseline, or the time of minPeakSamples arrivals.
	minPeakSamples = 2.0
)

// Probes.
const (
	// A probe admits the throughput times one of these gains. The first drains a queue at a
	// small cost. The second is for a baseline that may itself be several times too high.
	probeGain, unverifiedProbeGain = 0.88, 0.6
	// The gain is halved while latency stays high, down to minProbeGain.
	minProbeGain = 0.35
	// minProbeRateRatio is the least throughput that a probe assumes, as a share
	// of that before it. Nothing finishes while it admits nothing.
	minProbeRateRatio = 0.4
	// A queue without a surge shows that capacity has fallen, which the throughput estimate lags. The limit begins at collapsedRateShare of it.
	collapsedRateShare = 0.7
	// Where one request at once may be too many, a slow cohort adds probeIdleGain of its excess latency to the idle time. A gain of 1
	// would remove a fleet's queue in one step. It adds maxIdleStep baselines at most, up to maxIdleLatencies in all.
	probeIdleGain, maxIdleStep, maxIdleLatencies = 0.8, 10.0, 4.0
	// In an overload, a probe with a fractional limit waits for probeDebtLatencies at most between two requests.
	probeDebtLatencies = 3.0
	// A probe's requests may start paceSlack baselines early, to make up for late timers.
	paceSlack = 0.25
	// A cohort has enough samples for a relative standard error of probePrecision, if that takes
	// no longer than one latency or probeCohortTime. One that may replace a baseline has minUnverifiedCohort.
	probePrecision, minUnverifiedCohort = 0.15, 3.0
	probeCohortTime                     = 60 * time.Millisecond
	// probeQuorum is the share of a cohort that confirms a baseline by finishing within the margin.
	probeQuorum = 0.6
	// They must also be e^probeLogOdds times likelier under the baseline than under the backlog's latency.
	// Without a surge of arrivals, a service that has become slower is likelier, so it takes calmProbeLogOdds.
	probeLogOdds, calmProbeLogOdds = 3.0, 7.0
	// Otherwise a probe ends once levelCohorts agree, or after maxProbeCohorts.
	levelCohorts, maxProbeCohorts = 2, 5
	// Those have minLevelSamples at least. Two samples of a queue that drains often agree.
	minLevelSamples = 3.0
	// A fall in latency by fallingRatio is taken to be a queue that drains, however few the samples.
	fallingRatio = 1.3
	// In a surge, a probe raises a baseline only if its latency and the peak's are within maxUnchangedRatio, including chance.
	maxUnchangedRatio = 2.0
	// A probe raises a new baseline by maxInitialRise standard errors at most, if there was a queue or it has few samples.
	maxInitialRise = 0.5
)

// Timeouts.
const (
	// Consecutive timeouts show a backlog if their probability, by the route's history, is under unusualRunProbability.
	unusualRunProbability = 0.0001
	// A slow request that was abandoned would have taken longer. It counts as abandonedLatencyFactor times its age.
	abandonedLatencyFactor = 2.0
	// A stalled route with a share under one request waits between requests for maxRetryBaselines
	// at most, or maxRetryInterval if that is longer. Its recovery can be that late.
	maxRetryBaselines = 80.0
	maxRetryInterval  = 2 * time.Second
	// A probe counts as following a hang after pauseBaselines without a success, in which the calm rate would have given pauseSuccessCount.
	pauseBaselines, pauseSuccessCount = 3.0, 20.0
	// A route is stalled after stallBaselines × (1 + CV) without a success, and minStallTime at least.
	stallBaselines = 10.0
	minStallTime   = 500 * time.Millisecond
)

// A service that has become slower.
const (
	// A baseline counts as raised from a factor of minRaiseRatio. A smaller slowdown is within burstMargin.
	minRaiseRatio = 1.4
	// The limit then resumes at resumeRateShare of the calm arrival rate. More would spoil the probes of slower replicas.
	resumeRateShare = 0.85
	// Half of a raise that no probe has tested is undone at a latency ratio of revertRatio, by levelSignificance standard errors.
	revertRatio = 1.7
	// A fleet's queue forms within provisionalRounds. A later rise is the service's own.
	provisionalRounds = 5
	// A cut has no effect if a limit of minPlateauLimit or more has fallen by plateauCutRatio, while latency has risen by maxPlateauRise
	// at most and is known to have fallen by under maxPlateauFall. The latencies before and after a fall by plateauSplitRatio are compared.
	minPlateauLimit, plateauCutRatio, plateauSplitRatio = 3.0, 1.8, 1.3
	maxPlateauRise, maxPlateauFall                      = 1.05, 1.5
	// That latency is also above the setpoint by plateauExcess divided by the limit, since a small limit falls by chance.
	plateauExcess = 1.5
	// The limit has no effect if latency is above the target for minResidualRounds, by residualSignificance standard errors.
	minResidualRounds    = 3
	residualSignificance = 2.5
	// That must last evidenceLatencies for each sign of a queue. A wrong raise takes capacity from the other replicas, which then raise theirs.
	evidenceLatencies = 16.0
	// That latency is averaged over residualRounds, or residualSamples.
	residualRounds, residualSamples = 8.0, 30.0
)

// Periodic probes.
const (
	// A window lasts windowSpans, and minProbeWindow at least, which leaves an
	// overlap between clocks that are maxClockOffset apart.
	windowSpans    = 5.0
	minProbeWindow = 256 * time.Millisecond
	maxClockOffset = 50 * time.Millisecond
	// The period is minProbePeriod, doubled until it holds overloadPeriodSpans, or burstPeriodSpans if nothing is shed.
	minProbePeriod                        = 4 * minProbeWindow
	overloadPeriodSpans, burstPeriodSpans = 10.0, 16.0
	// A verified baseline is measured in one of measurementInterval windows, which costs 0.4 % of the throughput.
	measurementInterval = 8
	// The others leave drainedMarginShare of the margin, and minDrainedMargin at least.
	drainedMarginShare, minDrainedMargin = 0.2, 0.2
	// They are skipped unless the latency is minDrainRatio times that.
	minDrainRatio = 1.25
	// Latency of undrainedRatio times what those should leave invalidates the baseline.
	undrainedRatio = 1.2
	// An invalidated baseline has a relative standard error of invalidatedPrecision at least.
	invalidatedPrecision = 0.12
	// A baseline that included a queue counts as loweredWeightShare of the samples that show it.
	loweredWeightShare = 0.33
	// typicalRatio is the latency ratio of an overloaded fleet. Replicas whose baselines differ see the
	// same latency, and divide it by this to agree on a period. A probe that found a queue divides a raise by it at most.
	typicalRatio = 1.6
	// The baseline averages over probeMemory probes, or enough for a relative standard error of baselinePrecision.
	probeMemory, baselinePrecision = 4.0, 0.05
	// A baseline is verified by verifyingProbes, or verifyingSamples, that agree with it.
	verifyingProbes  = 3
	verifyingSamples = 10.0
	// A probe raises a baseline with no tail by a factor of maxBaselineRise at most.
	maxBaselineRise = 1.15
	// A route that is new, or has just become unlimited, watches dipWindowCount windows, and each keeps dipDecay of the samples before it.
	dipWindowCount = 13
	dipDecay       = 0.5
	// Each dipWindowSamples without a dip count as one more window. Latency that wanders would show one by chance.
	dipWindowSamples = 15.0
	// In that time, a new route takes the fleet's baseline if its own is from minFleetQueueRatio to maxFleetQueueRatio
	// times that. Beyond what the widest margin explains, it is more likely to be slower than the rest.
	minFleetQueueRatio, maxFleetQueueRatio = 1.15, 4.0
	// The fleet's baseline counts as fleetBaselineWeight samples.
	fleetBaselineWeight = 20.0
)

// The limit.
const (
	// The target latency ratio is 1 + margin, where
	//
	//	margin = fixedMargin + standard error + (shareMargin + variationMargin × CV) / √limit
	//
	// fixedMargin covers the slowdown that any busy service has. The last term is
	// square-root staffing: it keeps a small or irregular service busy, and it
	// moves replicas toward equal limits.
	fixedMargin, shareMargin, variationMargin = 0.17, 0.25, 0.5
	// maxMargin keeps the latency within a typical deadline at any fleet size.
	maxMargin = 1.5
	// The first limit has startMarginShare of the margin, since the throughput is uncertain.
	startMarginShare = 0.7
	// Until an overload is sustained the margin is burstMargin at least. It is wideMargin while the queue shrinks, after a raise,
	// and from an effective concurrency of busyConcurrency: many services are slower under load, and still keep up.
	// A smaller route that never shed would keep that margin, and starve the rest of its fleet.
	burstMargin, wideMargin, busyConcurrency = 0.4, 0.9, 20.0
	// Unless a queue is proven, latency up to levelRatio times that of the first round shows none, up to a latency ratio of maxLevelRatio.
	// The target is then levelHeadroom times that.
	maxLevelRatio, levelHeadroom = 3.0, 1.5
	// Arrivals have paused after pauseIntervals mean intervals, which chance does not explain, and half a baseline at least.
	pauseIntervals = 16.0
	// Until a queue is proven, latency shows one only by burstSignificance standard errors, and the target is burstHeadroom times that.
	burstSignificance, burstHeadroom = 1.5, 1.1
	// Where minCrossTrafficSamples show crossTrafficRatio times the baseline's CV, the margin grows by the difference, up to maxCrossTrafficMargin.
	minCrossTrafficSamples, crossTrafficRatio, maxCrossTrafficMargin = 20.0, 2.5, 0.25
	// A service thrashes if its throughput is higher under the limit than in the backlog. Its margin is multiplied by thrashingMarginFactor.
	thrashingMarginFactor = 0.1
	// That throughput is estimated from the limit, and is maxLimitRateRatio times the measured one at most, since a limit may be unused.
	maxLimitRateRatio = 1.3
	// minQueueingDelay is the least target above the baseline, in seconds: less is timer noise.
	minQueueingDelay = 0.002
	// precedenceStep is added to the margin for each lower priority that waits for another route.
	precedenceStep = 1.0
	// The limit of a critical route then begins at criticalHeadroom times its requests in flight.
	criticalHeadroom = 2.0
	// While a route that is slowerRouteRatio times as slow surges, a route keeps protectedRateRatio times its calm rate.
	slowerRouteRatio, protectedRateRatio = 1.4, 1.25
	// A round lasts roundSpans: one for a new limit to fill, and one to measure it. It lasts the recent latency at least.
	roundSpans = 2.0
	// limitGain is the part of its error that the limit corrects in a round. It is stable even where latency
	// grows with the square of the limit. A round of (CV / gainCV)² samples, or maxGainSamples, has half of it.
	limitGain, gainCV, maxGainSamples = 0.5, 0.4, 6.0
	// Under a limit of maxIdleLimit, requests are a fixed idle time apart. Each round then moves that time by a share
	// of the error in latency, which is a small step, so the gain grows by idleGainLimit / limit, up to maxFractionalGain.
	maxIdleLimit, idleGainLimit, maxFractionalGain = 0.35, 0.7, 3.0
	// The gain falls to minGainShare of that while the error is within chance.
	minGainShare = 0.35
	// There is spare capacity if recent latency is within spareMarginShare of the margin, and the last
	// round's within lastSpareShare. The limit then grows by a fraction that doubles from minGrowth to maxGrowth.
	spareMarginShare, lastSpareShare = 0.4, 0.7
	minGrowth, maxGrowth             = 0.1, 0.5
	// No round multiplies the limit by more than maxLimitRise, or while
	// it sheds by more than 1 + overloadRise × √samples. The replicas of a fleet all rise at once.
	maxLimitRise, overloadRise = 3.0, 0.25
	// Recent latency is that of recentRounds, or recentSamples. The reference limit rises by referenceGain of the difference in a round.
	recentRounds, recentSamples, referenceGain = 3.0, 6.0, 0.08
	// So that there are samples, the limit is at least minLimit, which is one request in 100 baselines,
	// and enough for minAdmittedShare of the arrivals, up to one request.
	minLimit, minAdmittedShare = 0.01, 0.07
	// A request stops counting against the limit after one to two lifetimes, so
	// that long polls cannot fill a small limit. A lifetime is slotBaselines ×
	// (1 + CV), and at least the time of slotIntervals successes. A stalled
	// route needs to learn of a recovery soon, and waits for stalledSlotIntervals.
	slotBaselines, slotIntervals, stalledSlotIntervals = 4.0, 8.0, 3.0
	// A fractional limit carries over at most maxDebtSpans of excess slot time.
	maxDebtSpans = 3.0
	// The limit of an overload is removed after liftTimeouts burst timeouts in which it was not needed, and that of a burst after burstLiftTimeouts.
	liftTimeouts, burstLiftTimeouts = 4, 1

	// AIMD multiplies the limit by aimdBackoff above a latency ratio of aimdRatio,
	// and otherwise adds one request, or aimdIncrease of a large or fractional limit.
	aimdRatio, aimdBackoff, aimdIncrease = 2.0, 0.7, 0.05
	// BBR repeats its first gain while that raises the throughput by bbrGrowthRatio.
	bbrGrowthRatio = 1.2

	// shadowShare is the share of Shadow requests above which limits cannot act.
	// It is averaged over shadowMemory requests.
	shadowShare, shadowMemory = 0.5, 32.0
)

// bbrGains is BBR's cycle, one gain for each round: probe upward, drain, cruise.
var bbrGains = [...]float64{1.25, 0.9, 1, 1, 1, 1, 1, 1}

// Queues.
const (
	// maxQueueLength bounds the goroutines that one Limiter or the CPU gate holds.
	maxQueueLength = 1 << 14
	// A queue that keeps growing starts to shed after minBurstTimeout, or
	// burstLatencies times the baseline, or times recentLatencyShare of the recent latency, if that is longer.
	minBurstTimeout    = 500 * time.Millisecond
	burstLatencies     = 5
	recentLatencyShare = 0.7
	// transientTimeoutFactor multiplies that timeout while the queue is draining or its cause is unknown.
	transientTimeoutFactor = 4
	// maxTimeoutFactor multiplies it for the longest wait of all, and for the longest probe.
	maxTimeoutFactor = 16
	// minOverloadTimeout is the least wait that a shedding queue allows: two timer intervals.
	minOverloadTimeout = 2 * timerInterval
	// timerInterval is how often a queue advances when no request arrives or finishes.
	timerInterval = 10 * time.Millisecond
	// A queue is draining once it is under drainingRatio of its recent peak length.
	drainingRatio = 0.9
	// Callers are a closed loop once their requests have stayed within closedLoopTolerance of their peak
	// for closedLoopTimeoutShare of a burst timeout in which minClosedLoopCount were served.
	closedLoopTolerance, closedLoopTimeoutShare, minClosedLoopCount = 0.25, 0.6, 20.0
	// A class stops shedding once it sheds under one in absorbableShedRatio requests, which it can absorb.
	absorbableShedRatio = 20
	// minSheddingLength is the number of requests that a shedding queue always accepts.
	minSheddingLength = 2
	// A class sheds once cancelledShare of its queue has been cancelled in a burst timeout.
	cancelledShare = 0.25
	// minRetryAfter is the resolution of HTTP's Retry-After header.
	minRetryAfter = time.Second
)

// Tenant fairness.
const (
	// tenantBits sizes the table of arrival counts: 4 KiB.
	tenantBits = 10
	// The fair share is computed every tenantReviewInterval, over about tenantMemory.
	tenantReviewInterval = 50 * time.Millisecond
	tenantMemory         = time.Second
	// minFairShare is in requests. It keeps a tenant with a few from counting as a flood.
	minFairShare = 4
	// floodFactor is the multiple of the fair share that puts a tenant in the last tier.
	floodFactor = 4
	// minTenantCount is the decayed count below which a tenant is inactive.
	minTenantCount = 0.01
	// fairShareIterations bounds the search for the fair share, which mostly ends in three.
	fairShareIterations = 8
)

// Routes.
const (
	// maxSegmentCardinality is the number of distinct values above which a path segment is a parameter.
	maxSegmentCardinality = 32
	// A value of a parameter keeps its own route if it has had minLiteralCount
	// requests, and gets one if it has that many of literalSampleCount samples.
	minLiteralCount, literalSampleCount = 16, 128
	// maxRouteDepth is the number of path segments that are compared, and
	// maxSegmentLength the length in bytes above which a segment is always a parameter.
	maxRouteDepth, maxSegmentLength = 6, 128
	// maxRouteNodes bounds a Limiter's memory, at about 2 KiB for each.
	maxRouteNodes = 1024
	// routeIdleTimeout is the idle time after which a route may be evicted from a full table.
	routeIdleTimeout = 10 * time.Second
	// minSecretLength is the length in bytes from which a segment with a digit is not shown in a route's name.
	minSecretLength = 20
	// maxNamedRoutes is the number of routes that Status.Why lists.
	maxNamedRoutes = 3
)

// Targets and the rate scale.
const (
	// Targets are reviewed every reviewLatencies, within minReviewInterval and maxReviewInterval.
	reviewLatencies                      = 2
	minReviewInterval, maxReviewInterval = 100 * time.Millisecond, 10 * time.Second
	// loadReviewInterval is how often the load average is acted on. The kernel updates it no faster.
	loadReviewInterval = 5 * time.Second
	// signalMemory is the averaging time of Status.Signals. A percentile is kept
	// for percentileSamples, up to percentileMemory.
	signalMemory      = time.Second
	percentileSamples = 1000.0
	percentileMemory  = 30 * time.Second
	// minSignalWeight is the decayed sample count below which a signal is reported as zero.
	minSignalWeight = 0.01
	// evidenceTimeout is how long reviews wait for enough samples to judge a target.
	evidenceTimeout = 5 * time.Second
	// targetSignificance is the number of standard errors by which a target must be missed.
	targetSignificance = 2.0
	// percentileExponent turns the excess of slow requests into a ratio: ten times too many is a miss by 26 %.
	percentileExponent = 0.1
	// A missed target multiplies the limit by a factor from minTargetCut to maxTargetCut.
	minTargetCut, maxTargetCut = 0.5, 0.95
	// A met target raises the limit by targetGrowth of its distance from the target,
	// plus targetIncrease requests, or by cautiousGrowth up to a limit that was too high.
	targetGrowth, targetIncrease, cautiousGrowth = 0.1, 0.25, 1.005
	// A cut has helped if the signal fell to improvementRatio of its previous value.
	improvementRatio = 0.95
	// A target is suspended after futileReviews at the least limit without improvement.
	futileReviews = 3
	// A suspended target is raised to suspensionFactor times the signal, until the
	// configured one has been met for resumeDelay.
	suspensionFactor = 1.25
	resumeDelay      = 10 * time.Second
	// After Restart the limit is restartLimit, and is multiplied by rampGrowth in each review.
	restartLimit, rampGrowth = 4, 2.0
	// A target's limit is removed at unusedLimitFactor times the concurrency.
	unusedLimitFactor = 2

	// defaultFloor is Config.Floor if that is zero.
	defaultFloor = 0.1
	// The scale falls while over scaleShedShare of the throughput is being shed,
	// by no more than a factor of minScaleCut each second.
	scaleShedShare, minScaleCut = 0.1, 0.2
	// The scale rises by scaleGrowth a second, plus scaleAcceleration times the
	// square of the seconds since it fell: slowly near the known capacity.
	scaleGrowth, scaleAcceleration = 1.05, 0.05
)

// The CPU gate.
const (
	// cpuSampleInterval is how often CPU use and GOMAXPROCS are read, and loadSampleInterval the load average.
	cpuSampleInterval  = 100 * time.Millisecond
	loadSampleInterval = time.Second
	// markerInterval is how often the scheduling delay is measured while the gate is not engaged.
	markerInterval = 5 * time.Millisecond
	// engageDelay engages the gate. The runtime polls the network at least every
	// 10 to 20 ms, so a longer delay means that there is a queue.
	engageDelay = 25 * time.Millisecond
	// batchTime is the CPU time that a batch of requests should take.
	batchTime = 8 * time.Millisecond
	// A batch changes by a factor from minBatchGain to maxBatchGain in a cycle, or
	// up to slowCycleBatchGain when other work makes cycles long and few.
	minBatchGain, maxBatchGain, slowCycleBatchGain = 0.5, 1.5, 4.0
	// Other work is heavy once an empty cycle takes heavyBackgroundTime.
	heavyBackgroundTime = 2 * batchTime
	// After emptyCycleInterval cycles, one admits nothing, to measure the process's other work.
	emptyCycleInterval = 8
	// cycleDecay is the weight that the gate's throughput estimate keeps in each cycle.
	cycleDecay = 0.95
	// delayDecay is the weight that the highest recent delay keeps at each marker.
	delayDecay = 0.8
	// A request may include schedulingNoiseFactor times that delay, which is the gate's concern and not its
	// route's, or fullCPUNoiseFactor times it while over fullCPU of the CPU is in use.
	schedulingNoiseFactor, fullCPUNoiseFactor, fullCPU = 1.5, 4.0, 0.9
	// Before there is a limit, the factor rises by 1 for each contendedDelay of delay, so that the gate acts first.
	contendedDelay = 5 * time.Millisecond
	// maxSchedulingNoise bounds that allowance, since CPU-heavy handlers cause the delay themselves.
	maxSchedulingNoise = engageDelay
	// burstCycles is the least burst timeout of the gate's queue, in cycles.
	burstCycles = 10
	// The gate's queue holds maxGateQueueTime of work, or minGateQueueLength
	// requests if that is more. Each waiting request holds a connection.
	maxGateQueueTime   = 300 * time.Millisecond
	minGateQueueLength = 256
	// minGateThroughputTime is the measured time from which the gate's throughput is used.
	minGateThroughputTime = 4 * batchTime
	// In shadow, a request counts as shed at a delay of shadowDelayStep for each priority from Low.
	shadowDelayStep = minBurstTimeout / 8
)
