package etcdkeys

import (
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/report"
)

// StatusFormat is the version of Status.
const StatusFormat = 1

// Status is the control plane's validation result for a value, for scripts that use only etcdctl. Every
// document and settings key has one. An override or a malformed key has one only while it has an error.
type Status struct {
	Format int `json:"format"`
	// ModRevision is the revision of the validated value.
	ModRevision int64  `json:"mod_revision"`
	Valid       bool   `json:"valid"`
	Error       string `json:"error"`
	// Applied counts the agents that enforce this revision, out of Agents.
	Applied int `json:"applied"`
	Agents  int `json:"agents"`
	// Overrides lists the first errors in the overrides of a document's rules.
	Overrides []report.Problem `json:"overrides,omitempty"`
}

// StatusKeyOf holds the Status of a key under RulesPrefix or SettingsPrefix.
func StatusKeyOf(etcdKey string) string {
	if service, ok := strings.CutPrefix(etcdKey, SettingsPrefix); ok {
		return StatusPrefix + service
	}
	return StatusPrefix + strings.TrimPrefix(etcdKey, RulesPrefix)
}
