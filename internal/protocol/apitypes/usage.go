package apitypes

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"time"
)

// Usage is what one key has used of one rule, across the fleet.
type Usage struct {
	Rule string `json:"rule"`
	// Key is in canonical form, so a credential is its digest.
	Key    string `json:"key"`
	Scope  string `json:"scope"`
	Period string `json:"period"`
	// Each of these is nil if it is unknown, and Note then gives the cause. Limit and Remaining are also
	// nil for an exempt key. Reset is the seconds until the whole limit is available again.
	Used      *float64   `json:"used"`
	Limit     *float64   `json:"limit"`
	Remaining *float64   `json:"remaining"`
	Reset     *float64   `json:"reset"`
	ResetAt   *time.Time `json:"reset_at,omitempty"`
	// Granted is the part of Limit that grants have added.
	Granted float64 `json:"granted,omitempty"`
	Exempt  bool    `json:"exempt,omitempty"`
	// When is the condition of the override that applied to the key's latest request.
	When string `json:"when,omitempty"`
	Note string `json:"note,omitempty"`
}

// UsagePage is the result of a look-up.
type UsagePage struct {
	Items []Usage `json:"items"`
	// Agents is the number of live agents, of which Answered have answered.
	Agents   int `json:"agents"`
	Answered int `json:"answered"`
	// Warning says why a list of the heaviest keys may be incomplete.
	Warning string `json:"warning,omitempty"`
}

// KeyState is how one rule treats a key.
type KeyState string

// The states of a key.
const (
	KeyLimited KeyState = "limited"
	KeyExempt  KeyState = "exempt"
	// KeyBlocked has a rate of 0.
	KeyBlocked KeyState = "blocked"
	// KeyEscalated is blocked by escalate on at least one agent, whatever its limit.
	KeyEscalated KeyState = "escalated"
	// KeyUnenforced is admitted because of the mode of the rule or of every agent.
	KeyUnenforced KeyState = "unenforced"
)

// KeyStatus is what is in effect for one key of one rule.
type KeyStatus struct {
	State KeyState `json:"state"`
	// Summary gives the key's limit after overrides, and anything that supersedes it.
	Summary string `json:"summary"`
}

// KeyOverrides has the overrides of one key, in every rule of a service that can have the key.
type KeyOverrides struct {
	Items []KeyRuleOverrides `json:"items"`
}

// KeyRuleOverrides has the overrides of one key in one rule.
type KeyRuleOverrides struct {
	Rule string `json:"rule"`
	// Key is in canonical form, so a credential is its digest.
	Key string `json:"key"`
	// Stored has the override under the service and then the one under _all, if they exist.
	Stored []Entry `json:"stored"`
	// InDocument reports that the rule's document also has an override for the key.
	InDocument bool `json:"in_document,omitempty"`
}

// Grant adds to the rate of one key of one rule, until the end of the current period.
type Grant struct {
	Name   string      `json:"name"`
	Key    string      `json:"key"`
	Amount json.Number `json:"amount"`
	Why    string      `json:"why,omitempty"`
}

// Granted is the response to a Grant.
type Granted struct {
	// Revision is the etcd revision of the change, for the rollout route.
	Revision int64     `json:"revision"`
	Key      string    `json:"key"`
	Expires  time.Time `json:"expires"`
}

// FormatAmount returns a field of Usage in decimal notation, or "unknown" if it is nil.
func FormatAmount(amount *float64) string {
	if amount == nil {
		return "unknown"
	}
	return strconv.FormatFloat(*amount, 'f', -1, 64)
}

// FormatFields returns Used, Limit, Remaining and ResetAt as text.
func (u *Usage) FormatFields() (used, limit, remaining, resetAt string) {
	used, limit, remaining, resetAt = FormatAmount(u.Used), FormatAmount(u.Limit), FormatAmount(u.Remaining), "unknown"
	if u.Exempt {
		limit, remaining = "unlimited", "unlimited"
	}
	if u.ResetAt != nil {
		resetAt = u.ResetAt.Format(time.RFC3339)
	}
	return used, limit, remaining, resetAt
}

// WriteCSV writes the items as a table with a header.
func (p *UsagePage) WriteCSV(w io.Writer) error {
	rows := [][]string{{"rule", "key", "used", "limit", "remaining", "reset_at"}}
	for _, u := range p.Items {
		used, limit, remaining, resetAt := u.FormatFields()
		rows = append(rows, []string{escapeFormula(u.Rule), escapeFormula(u.Key), used, limit, remaining, resetAt})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// escapeFormula keeps a spreadsheet from evaluating a cell, whose text a client may have chosen.
func escapeFormula(cell string) string {
	if strings.IndexAny(strings.TrimLeft(cell, " "), "=+-@") == 0 {
		return "'" + cell
	}
	return cell
}
