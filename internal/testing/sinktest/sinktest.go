// Package sinktest records what a rule source or a catalog publishes.
package sinktest

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spillway-go/spillway/internal/rules"
)

// Recorder is a rulesource.Sink that records its state.
type Recorder struct {
	mu        sync.Mutex
	rules     []rules.NamedRule
	settings  rules.Settings
	overrides map[string]*rules.Override
	resets    []string
	// Read the call counts only while no Source is running.
	SetRulesCount, SetOverrideCount int
}

// NewRecorder returns a Recorder with no rules.
func NewRecorder() *Recorder { return &Recorder{overrides: map[string]*rules.Override{}} }

// SetRules panics if a rule is named "panic".
func (r *Recorder) SetRules(set []rules.NamedRule, settings rules.Settings) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(set, func(r rules.NamedRule) bool { return r.Name == "panic" }) {
		panic("the sink has a bug")
	}
	r.rules, r.settings = set, settings
	r.SetRulesCount++
}

func (r *Recorder) SetOverride(rule, key string, o *rules.Override) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.SetOverrideCount++
	r.overrides[rule+"["+key+"]"] = o
	if o == nil {
		delete(r.overrides, rule+"["+key+"]")
	}
}

func (r *Recorder) Reset(rule, key string, _ int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resets = append(r.resets, "reset:"+rule+"["+key+"]")
}

// String gives each rule's and override's rate, the mode, and the resets.
func (r *Recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var parts []string
	for _, rule := range r.rules {
		parts = append(parts, fmt.Sprint(rule.Name, "=", rule.Limit.Rate))
	}
	for key, o := range r.overrides {
		parts = append(parts, fmt.Sprint(key, "=", o.Rate))
	}
	slices.Sort(parts)
	if r.settings.Mode != "" {
		parts = append(parts, "mode:"+string(r.settings.Mode))
	}
	return strings.Join(append(parts, r.resets...), " ")
}
