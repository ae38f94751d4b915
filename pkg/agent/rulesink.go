package agent

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/spillway-go/spillway/internal/engine"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/request/llm"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/internal/telemetry"
)

// ruleSink applies the rules and settings of a rule source. It also finds the rules that this
// agent cannot enforce as written.
type ruleSink struct {
	*engine.Engine
	agent *Agent
	// These are those of Config.
	trustedProxies, trustedCallers []netip.Prefix

	mu             sync.Mutex
	rules          []rules.NamedRule
	settings       rules.Settings
	watchedKeys    []telemetry.WatchedKey
	watchProblems  []report.Problem
	loggedProblems []report.Problem
	// signedOverrides has the error of each stored override that has a plus sign, by rule and key.
	signedOverrides map[[2]string]error
}

func (s *ruleSink) SetOverride(rule, key string, o *rules.Override) {
	s.Engine.SetOverride(rule, key, o)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.signedOverrides, [2]string{rule, key})
	if err := o.CheckUnsigned(); err != nil && len(s.signedOverrides) < report.MaxReportedProblems {
		s.signedOverrides[[2]string{rule, key}] = err
	}
}

func (s *ruleSink) SetRules(set []rules.NamedRule, settings rules.Settings) {
	// The rules of _all are written for inbound requests. One that is keyed by ip would count all
	// outbound calls as one client's.
	if s.agent.cfg.isDependency {
		set = slices.DeleteFunc(slices.Clone(set), func(rule rules.NamedRule) bool { return etcdkeys.IsShared(rule.Name) })
	}
	s.agent.runtime.SetTrustedProxies(slices.Concat(s.trustedProxies, settings.TrustedProxies), cmp.Or(settings.ClientIPHeader, s.agent.cfg.ClientIPHeader))
	s.agent.runtime.SetTrustedCallers(slices.Concat(s.trustedCallers, settings.TrustedCallers))
	s.agent.verifier.SetRecipient(settings.JWTIssuer, settings.JWTAudience)
	s.agent.verifier.SetJWKSURL(settings.JWKSURL)
	s.Engine.SetRules(set, settings)
	s.mu.Lock()
	s.rules, s.settings = set, settings
	s.watchedKeys, s.watchProblems = resolveWatchedKeys(set, settings.WatchKeys)
	s.mu.Unlock()
	s.updateProblems()
}

// updateProblems returns the current problems, and logs the new ones.
func (s *ruleSink) updateProblems() []report.Problem {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.agent
	missingInputs := a.findMissingInputs()
	problems := slices.Clone(s.watchProblems)
	if caller := a.runtime.GetUntrustedCaller(); caller != nil {
		problems = append(problems, report.Problem{Message: fmt.Sprintf(
			"%s sends a priority and a user cohort but is not trusted, so they are ignored: if it is your service, add it to trusted_callers in the service's settings, or to %s",
			caller, a.cfg.SettingNames.getName(SettingTrustedCallers))})
	}
	redisState := a.getRedisState()
	var gossipProblems []string
	if a.gossip != nil {
		gossipProblems = a.gossip.ListProblems()
	}
	for _, rule := range s.rules {
		if rule.Mode == rules.Off || len(problems) >= report.MaxReportedProblems {
			continue
		}
		add := func(message string) { problems = append(problems, report.Problem{Rule: rule.Name, Message: message}) }
		for _, input := range missingInputs {
			if rule.Needs.Has(input.need) {
				add(input.message)
			}
		}
		if err := rules.CheckRulesUnsigned([]*rules.Rule{rule.Rule}); err != nil {
			add(err.Error())
		}
		for _, message := range append(a.describeInputProblems(rule, missingInputs), a.describeCheckProblems(rule)...) {
			add(message)
		}
		if rule.Fallback != nil && rule.Fallback.Func != "" && !a.runtime.HasFallbackFunc(rule.Fallback.Func) {
			add(a.describeMissingFallback(rule.Fallback.Func))
		}
		switch {
		case rule.Scope != rules.Global, a.cfg.SingleInstance && a.redis == nil && a.gossip == nil:
		case a.gossip != nil:
			for _, message := range describeGossipProblems(rule.Rule, gossipProblems) {
				add(message)
			}
		case a.redis == nil:
			add("the rule is global, but this agent has no Redis, so it enforces the limit divided by the number of live agents: set " + a.cfg.describeStoreSettings())
		default:
			redisState.describeProblems(rule.Rule, add)
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(s.signedOverrides), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		problems = append(problems, report.Problem{Rule: id[0], Message: fmt.Sprintf("the override of key %q: %v", id[1], s.signedOverrides[id])})
	}
	for _, problem := range problems {
		if !slices.Contains(s.loggedProblems, problem) {
			a.logger.Warn(problem.Message, "rule", problem.Rule)
		}
	}
	s.loggedProblems = problems
	return problems
}

func (a *Agent) describeMissingFallback(funcName string) string {
	if name, offered := a.cfg.SettingNames.lookUp(SettingFallbacks); offered {
		return fmt.Sprintf("the fallback function %q is not registered: add it to %s", funcName, name)
	}
	return fmt.Sprintf("the fallback function %q is not registered: this program cannot have one, so use a static fallback or the cache", funcName)
}

// missingInput is an attribute that rules may read, and that this agent cannot provide.
type missingInput struct {
	need    rules.Needs
	message string
}

var usageGapMessages = [...]string{
	llm.MissingUsage: "a recent response had no usage in a known format, so the call kept a conservative charge: " +
		"enable usage reports at the provider, match only model calls, or settle such calls with a reservation",
	llm.UnknownJob: "a client recently retrieved a background job that this agent did not start, so the job kept a conservative charge: " +
		"make the rule global on Redis with sync: exact, route each client to one instance, or have clients set max_output_tokens",
	llm.UnmeteredWebSocket: "this adapter cannot read the calls on a WebSocket, so a recent connection was charged as one call without usage: " +
		"serve that route with the net/http middleware or the agent's proxy, or charge each call with Agent.ChargeTokens and exclude the route from the rule",
}

func (a *Agent) findMissingInputs() (missing []missingInput) {
	names, supplied := a.cfg.SettingNames, a.runtime.SuppliedInputs()
	if err := a.verifier.Err(); err != nil {
		missing = append(missing, missingInput{rules.NeedsJWT, "the rule uses jwt.*, but the keys cannot be fetched: " + err.Error()})
	} else if !a.verifier.Configured() && !supplied.Has(rules.NeedsJWT) {
		message := "the rule uses jwt.*, which is absent until tokens can be verified: set jwks_url in the service's settings, or " + names.getName(SettingJWT)
		if names == nil {
			message += ", or pass claims with agent.WithClaims"
		}
		missing = append(missing, missingInput{rules.NeedsJWT, message})
	}
	if mismatch := a.verifier.GetMismatch(); mismatch != nil {
		setting := map[string]Setting{"issuer": SettingJWTIssuer, "audience": SettingJWTAudience}[mismatch.Claim]
		missing = append(missing, missingInput{rules.NeedsJWT, fmt.Sprintf(
			"the rule uses jwt.*, and a token has no claims because its %[1]s is %[2]s: if such tokens are for this service, set jwt_%[1]s in the service's settings, or %[3]s",
			mismatch.Claim, mismatch.Value, names.getName(setting))})
	}
	if a.runtime.HasAmbiguousClient() {
		missing = append(missing, missingInput{rules.NeedsIP, "the rule uses ip, and X-Forwarded-For, X-Real-IP or Forwarded from a trusted proxy disagree, so a client may be choosing its address: " +
			"name the header that your proxy sets in client_ip_header in the service's settings, or in " + names.getName(SettingClientIPHeader)})
	}
	if a.memory.geo == nil && !supplied.Has(rules.NeedsGeo) {
		missing = append(missing, missingInput{rules.NeedsGeo, "the rule uses geo.country, which is absent without a GeoIP database: set " + names.getName(SettingGeoIPFile)})
	}
	for gap, message := range usageGapMessages {
		if a.runtime.ModelCalls().HasRecentGap(llm.Gap(gap)) {
			missing = append(missing, missingInput{rules.NeedsLLM, "the rule uses llm.*, and " + message})
		}
	}
	if peer := a.runtime.UntrustedForwarder(); peer != nil {
		missing = append(missing, missingInput{rules.NeedsIP, fmt.Sprintf(
			"the rule uses ip, and %s forwards requests but is not trusted, so all its clients count as one: if it is your proxy, add it to trusted_proxies in the service's settings, or to %s",
			peer, names.getName(SettingTrustedProxies))})
	}
	return missing
}
