package rules

import (
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/pkg/rules/ruletypes"
)

type (
	// Request holds the attributes that rules can read. See [ruletypes.Request].
	Request = ruletypes.Request
	// LLM is the token usage of a call to a language model. See [ruletypes.LLM].
	LLM = ruletypes.LLM
	// Hooks compute expensive attributes lazily. See [ruletypes.Hooks].
	Hooks = ruletypes.Hooks
	// Mode is the enforcement mode of a rule or a service. See [ruletypes.Mode].
	Mode = ruletypes.Mode
)

// The values of [Mode].
const (
	Enforce = ruletypes.Enforce
	Shadow  = ruletypes.Shadow
	Off     = ruletypes.Off
)

// Eval holds one request during evaluation, and caches the attributes derived
// from it. Reuse an Eval with [Eval.Reset] to avoid allocation.
type Eval struct{ eval rules.Eval }

// Reset makes e hold a copy of req. Either argument may be nil.
func (e *Eval) Reset(req *Request, hooks Hooks) { e.eval.Reset(req, hooks) }

// Set is an index of rules by path.
type Set struct{ index *rules.Set }

// NewSet indexes the rules in parsed. A rule whose mode is off never matches.
func NewSet(parsed []*Rule) *Set {
	compiled := make([]*rules.Rule, len(parsed))
	for i, rule := range parsed {
		compiled[i] = rule.compiled
	}
	return &Set{rules.NewSet(compiled)}
}

// Match appends to dst the index, in the slice passed to [NewSet], of each rule
// that matches the request in e, from most to least specific.
func (s *Set) Match(dst []int, e *Eval) []int { return s.index.Match(dst, &e.eval) }
