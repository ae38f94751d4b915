package rules

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
)

// Any input yields either problems with positions, or rules that can be evaluated
// and described.
func FuzzParse(f *testing.F) {
	invalid, _ := problemCases(f)
	for _, text := range append(invalid, everyField, layered, "rate: 5\n---\nburst: 2", "mode: off\ntrusted_proxies: 10.0.0.0/8") {
		f.Add([]byte(text))
	}
	keyedRule := mustRule(f, layered)
	f.Fuzz(func(t *testing.T, text []byte) {
		parsed, rulesErr := Parse("doc", text)
		override, overrideErr := ParseOverride(text)
		_, settingsErr := ParseSettings(text)
		for _, err := range []error{rulesErr, overrideErr, settingsErr, keyedRule.CheckOverride(override)} {
			invalid, ok := errors.AsType[*Error](err)
			if err != nil && (!ok || len(invalid.Problems) == 0 || invalid.Problems[0].Line < 1 || invalid.Problems[0].Column < 1) {
				t.Fatalf("error with no position: %#v", err)
			}
		}
		e := newEval(Request{Method: "GET", Host: "a.test", Path: "/a/7", IP: netip.IPv6Loopback(), Country: "SE", Body: text})
		NewSet(parsed).Match(nil, e)
		for _, r := range parsed {
			r.Explain(e, func(string) *Override { return override }, beforeExpiry)
			r.ShouldCount(e, 200)
			r.AppendTenant(nil, e)
			if r.Describe(2) == "" || r.Name == "" || strings.Contains(r.Name, "/") || r.Limit.HasRate && (r.Limit.Burst <= 0 || r.Period.Duration <= 0) {
				t.Fatalf("unusable rule: %+v", r)
			}
		}
	})
}
