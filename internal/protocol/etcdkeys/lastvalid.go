package etcdkeys

import "strings"

// LastValidPrefix holds the control plane's copies of last valid values.
const LastValidPrefix = "/limiter_valid/"

// LastValidFormat is the version of LastValid.
const LastValidFormat = 1

// LastValid is a copy of the last valid value of a document, an override or a
// service's settings. An agent that starts while the original key holds an
// invalid value enforces the copy. It ignores a copy whose original is missing,
// or was created after Revision.
type LastValid struct {
	Format int `json:"format"`
	// Revision is the mod_revision at which the original held Text.
	Revision int64 `json:"revision"`
	// Text is the value as typed, which need not be UTF-8.
	Text []byte `json:"text"`
}

// LastValidServicePrefix is the prefix of one service's copies.
func LastValidServicePrefix(service string) string { return LastValidPrefix + service + "/" }

// LastValidKey holds the copy of a document's, an override's or a settings key.
func LastValidKey(original string) string {
	if service, ok := strings.CutPrefix(original, SettingsPrefix); ok {
		return LastValidServicePrefix(service) + "settings"
	}
	service, rest, _ := strings.Cut(strings.TrimPrefix(original, RulesPrefix), "/")
	return LastValidServicePrefix(service) + "rules/" + rest
}

// OriginalKey is the inverse of LastValidKey.
func OriginalKey(copyKey string) (original string, ok bool) {
	rest, underPrefix := strings.CutPrefix(copyKey, LastValidPrefix)
	service, rest, _ := strings.Cut(rest, "/")
	if rest == "settings" {
		return SettingsKey(service), underPrefix
	}
	rest, isRule := strings.CutPrefix(rest, "rules/")
	return ServicePrefix(service) + rest, underPrefix && isRule
}
