package rules

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v4"
)

const (
	defaultFloor    = 0.1
	defaultSlowRate = 0.5
	defaultCacheTTL = time.Minute
)

// framingHeaders must be set by the server, because a wrong value corrupts the connection.
var framingHeaders = []string{"Content-Length", "Transfer-Encoding", "Connection", "Keep-Alive", "Trailer", "Upgrade"}

func (r *Rule) readProtection(o object) {
	if adaptive, ok := o.nestedObject("adaptive", adaptiveSchema); ok {
		r.Adaptive = readAdaptive(adaptive, r.Limit.HasRate)
	}
	if breaker, ok := o.nestedObject("breaker", breakerSchema); ok {
		r.Breaker = readBreaker(breaker)
	}
	if fallback, ok := o.nestedObject("fallback", fallbackSchema); ok {
		r.Fallback = readFallback(fallback)
	}
}

func readAdaptive(o object, hasRate bool) *Adaptive {
	a := &Adaptive{Strategy: StrategyAuto, Floor: ifElse(hasRate, defaultFloor, 0), Tenant: readTemplate(o, "tenant")}
	readField(o, "strategy", &a.Strategy, oneOf(StrategyAuto, StrategyAIMD, StrategyBBR, StrategyOff))
	readField(o, "p99", &a.P99, ParseDuration)
	readField(o, "latency", &a.Latency, ParseDuration)
	readField(o, "cpu", &a.CPU, parseRatio)
	readField(o, "load", &a.Load, parsePositive)
	readField(o, "error_rate", &a.ErrorRate, parseRatio)
	readField(o, "min", &a.Min, parseCount)
	readField(o, "floor", &a.Floor, parseRatio)
	if readField(o, "max", &a.Max, parseCount) && a.Min > a.Max {
		o.fail(o.fields["min"].value, "min is %d, which is above max, %d: swap them", a.Min, a.Max)
	}
	if a.Strategy == StrategyOff {
		o.rejectFields("with strategy: off: remove one of them", adaptiveSchema.fields[1:]...)
	} else if !hasRate {
		o.rejectFields("without rate: use min for the minimum concurrency", "floor")
	}
	return a
}

func readBreaker(o object) *Breaker {
	b := &Breaker{ErrorRate: 0.5, MinRequests: 20, Window: 10 * time.Second, OpenFor: 5 * time.Second, Probes: 3}
	readField(o, "error_rate", &b.ErrorRate, parseRatio)
	if readField(o, "slow", &b.Slow, ParseDuration) {
		b.SlowRate = defaultSlowRate
	}
	readField(o, "slow_rate", &b.SlowRate, parseRatio)
	readField(o, "min_requests", &b.MinRequests, parseCount)
	readField(o, "window", &b.Window, ParseDuration)
	readField(o, "open_for", &b.OpenFor, ParseDuration)
	readField(o, "probes", &b.Probes, parseCount)
	readField(o, "timeout", &b.Timeout, ParseDuration)
	readField(o, "force", &b.Force, oneOf(ForceOpen, ForceClosed))
	if !o.has("slow") {
		o.rejectFields("without slow: add the time after which a call is slow, such as slow: 1s", "slow_rate")
	}
	return b
}

func readFallback(o object) *Fallback {
	f := &Fallback{On: []Trigger{OnOverload, OnBreaker, OnTimeout}}
	if o.has("on") {
		f.On = readList(o, "on", oneOf(OnQuota, OnOverload, OnBreaker, OnTimeout))
		if on := o.fields["on"].value; len(listItems(on)) == 0 {
			o.fail(on, "on is empty, so the fallback would never be served: list some of quota, overload, breaker and timeout")
		}
	}
	readField(o, "func", &f.Func, parseName)
	if cache, ok := o.nestedObject("cache", cacheSchema); ok {
		f.Cache = &Cache{TTL: defaultCacheTTL}
		readField(cache, "ttl", &f.Cache.TTL, ParseDuration)
		readField(cache, "shared", &f.Cache.Shared, parseBool)
	}
	if o.has("status") || o.has("headers") || o.has("body") {
		f.Static = readStatic(o)
	}
	if o.node.Kind == yaml.MappingNode && len(o.node.Content) == ifElse(o.has("on"), 2, 0) {
		o.fail(o.node, "fallback has nothing to serve: set cache, func, or status and body")
	}
	return f
}

func readStatic(o object) *Static {
	s := &Static{Header: http.Header{}}
	readField(o, "status", &s.Status, parseStatus)
	if o.has("body") {
		body := o.fields["body"].value
		s.Body = body.Value
		if body.Kind != yaml.ScalarNode {
			o.fail(body, `body takes text, but this is %s: put JSON in single quotes, as in body: '{"items": []}'`, describeNode(body))
		}
	}
	if s.Body != "" && slices.Contains([]int{http.StatusNoContent, http.StatusResetContent, http.StatusNotModified}, s.Status) {
		o.rejectFields(fmt.Sprintf("with status %d, which has none", s.Status), "body")
	}
	if o.has("headers") {
		o.readHeaders(o.fields["headers"].value, s.Header)
	}
	return s
}

func (p *parser) readHeaders(n *yaml.Node, header http.Header) {
	if n.Kind != yaml.MappingNode {
		p.fail(n, "headers must be a mapping such as Content-Type: text/plain, but this is %s", describeNode(n))
		return
	}
	for _, f := range p.mappingEntries(n) {
		name := http.CanonicalHeaderKey(f.key.Value)
		if !httpTokenPattern.MatchString(name) {
			p.fail(f.key, "%s is not a valid header name: use letters, digits and hyphens", quote(name))
			continue
		}
		if slices.Contains(framingHeaders, name) {
			p.fail(f.key, "%s is set by the server: remove it", name)
		}
		for _, item := range listItems(f.value) {
			var value string
			if readNode(p, name, item, &value, parseHeaderValue) {
				header.Add(name, value)
			}
		}
	}
}

func parseHeaderValue(text string) (string, error) {
	if !isPrintable(text) {
		return "", fmt.Errorf("%s contains a line break or a control character: write it on one line", quote(text))
	}
	return text, nil
}

func parseStatus(text string) (int, error) {
	status, err := strconv.Atoi(text)
	if err != nil || status < 200 || status > 599 {
		return 0, fmt.Errorf("%s is not a final HTTP status: use a number from 200 to 599", quote(text))
	}
	return status, nil
}
