// Package apitypes has the requests and responses of the control plane's API, for
// the server and its Go clients. openapi.yaml in package api describes the routes.
package apitypes

import "time"

// Size limits on one request.
const (
	MaxBody  = 4 << 20
	MaxPage  = 1000
	MaxBatch = 100
)

// Kind is the type of an entry.
type Kind string

// The kinds of entry.
const (
	Document Kind = "document"
	Override Kind = "override"
	Settings Kind = "settings"
	// TokenKind occurs only in history. Its Ref has a name and no service.
	TokenKind Kind = "token"
)

// Error is the body of every response with a status of 400 or more.
type Error struct {
	Status int `json:"status"`
	// Detail names the cause, in a sentence for an operator.
	Detail string `json:"detail"`
	// Problems accompanies status 422 and lists the errors in the text.
	Problems []Problem `json:"problems,omitempty"`
	// Current accompanies status 409. It is the current entry, with revision 0 if it was deleted.
	Current *Entry `json:"current,omitempty"`
}

// Problem is one error in a text.
type Problem struct {
	// Line and Column start at 1, and are 0 for an error that applies to the whole text.
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
}

// Ref names an entry: a document, one key's override, or a service's settings.
type Ref struct {
	Service string `json:"service"`
	Kind    Kind   `json:"kind"`
	// Name is the document's name or the overridden rule's, and empty for settings.
	Name string `json:"name"`
	// Key is the overridden key, and empty for the other kinds.
	Key string `json:"key"`
}

// Entry is a value in etcd with its validation result.
type Entry struct {
	Ref
	// Text is the value as the operator typed it.
	Text string `json:"text"`
	// Revision is the etcd revision of the last change, and 0 if there is no value.
	Revision int64 `json:"revision"`
	// Leased is true if etcd will delete the entry when a lease expires. Saving the entry detaches the
	// lease.
	Leased bool `json:"leased,omitempty"`
	ValidationResult
	// LastValid is the version that stays active while this one is invalid.
	LastValid *Version `json:"last_valid,omitempty"`
}

// Version is an earlier text of an entry.
type Version struct {
	Text     string `json:"text"`
	Revision int64  `json:"revision"`
}

// ValidationResult is the validation result of a text: its parsed content or its errors.
type ValidationResult struct {
	Valid    bool      `json:"valid"`
	Problems []Problem `json:"problems,omitempty"`
	// Rules has a document's rules. For an invalid entry, they are the last valid version's.
	Rules []Rule `json:"rules,omitempty"`
	// Layers has the parts of an override. The first that is in effect applies, and each grant is added to it.
	Layers []Layer `json:"layers,omitempty"`
	// Mode is the mode that settings state.
	Mode Mode `json:"mode,omitempty"`
	// CounterResets is set for the draft of a document that would discard usage of the stored one's rules.
	CounterResets []CounterReset `json:"counter_resets,omitempty"`
}

// CounterReset describes the usage of one rule that an edit discards.
type CounterReset struct {
	Rule    string `json:"rule"`
	Message string `json:"message"`
}

// Mode is the enforcement mode.
type Mode string

// The modes, from the most enforcing to the least.
const (
	Enforce Mode = "enforce"
	Shadow  Mode = "shadow"
	Off     Mode = "off"
)

// Rule summarizes one rule of a document.
type Rule struct {
	Name string `json:"name"`
	Mode Mode   `json:"mode"`
	// Key is the key template, and empty for a rule with one counter.
	Key string `json:"key"`
	// Description is the rule in plain words.
	Description string `json:"description"`
}

// Layer is one YAML document of an override's text.
type Layer struct {
	Text string `json:"text"`
	// Fields has what the layer sets, such as rate or exempt, apart from starts, expires and note.
	Fields  map[string]any `json:"fields"`
	Starts  *time.Time     `json:"starts,omitempty"`
	Expires *time.Time     `json:"expires,omitempty"`
	Note    string         `json:"note,omitempty"`
	// State is the layer's state at the time of the response.
	State LayerState `json:"state"`
}

// LayerState is whether a layer applies.
type LayerState string

// The states of a layer.
const (
	LayerInEffect LayerState = "in_effect"
	// LayerSuperseded follows a layer that is in effect, or is a grant for a blocked or exempt key.
	LayerSuperseded LayerState = "superseded"
	LayerScheduled  LayerState = "scheduled"
	LayerExpired    LayerState = "expired"
	// LayerInvalid belongs to an override that no agent applies.
	LayerInvalid LayerState = "invalid"
)

// EntryPage is a page of documents by name, or of overrides by rule and key.
type EntryPage struct {
	Items []Entry `json:"items"`
	// Next is the cursor of the next page, and absent on the last.
	Next string `json:"next,omitempty"`
	// Total counts the service's entries of this kind, regardless of filters.
	Total int `json:"total"`
	// Matches counts the overrides that pass the filters, on all pages. It is absent unless it was requested.
	Matches *int `json:"matches,omitempty"`
}

// Save replaces an entry's text.
type Save struct {
	Text string `json:"text"`
	// Revision is the one that the edit started from, or 0 to create the entry.
	Revision int64  `json:"revision"`
	Why      string `json:"why,omitempty"`
	// KeepLease keeps an existing entry on its etcd lease, if it has one.
	KeepLease bool `json:"keep_lease,omitempty"`
}

// Done is the response to a change.
type Done struct {
	// Revision is the etcd revision of the change, for the rollout route.
	Revision int64 `json:"revision"`
}

// AddLayer adds a layer to a key's override. A layer with an expiry takes precedence over the others; one
// without replaces the permanent layer.
type AddLayer struct {
	// Fields sets any of rate, burst, concurrency, max_wait, cost, timezone and exempt.
	Fields map[string]any `json:"fields"`
	// Starts is absent for a layer that applies at once.
	Starts *time.Time `json:"starts,omitempty"`
	// For is a duration such as 90m, counted from Starts or on the server's clock. Give it or Expires, or neither.
	For     string     `json:"for,omitempty"`
	Expires *time.Time `json:"expires,omitempty"`
	Note    string     `json:"note,omitempty"`
	Why     string     `json:"why,omitempty"`
}

// Batch changes up to 100 documents or overrides atomically.
type Batch struct {
	Items []BatchItem `json:"items"`
	Why   string      `json:"why,omitempty"`
}

// BatchItem sets or deletes one document or override.
type BatchItem struct {
	Name   string `json:"name"`
	Key    string `json:"key,omitempty"`
	Text   string `json:"text,omitempty"`
	Delete bool   `json:"delete,omitempty"`
	// Revision is the one that the edit started from, or 0 to create the entry.
	Revision int64 `json:"revision"`
}

// AppliedFiles is spillctl's record of a service's files as they were last applied.
type AppliedFiles struct {
	// Digests has names and values that only spillctl interprets.
	Digests map[string]string `json:"digests"`
}

// SetMode changes the mode in a service's settings, and keeps the rest of their text.
type SetMode struct {
	Mode Mode   `json:"mode"`
	Why  string `json:"why,omitempty"`
}

// Reset clears the usage of one key of one rule, on every agent.
type Reset struct {
	Name string `json:"name"`
	Key  string `json:"key"`
	Why  string `json:"why,omitempty"`
}

// Draft is a text that has not been saved.
type Draft struct {
	Kind Kind `json:"kind"`
	// Name is the document's name or the overridden rule's.
	Name string `json:"name,omitempty"`
	Text string `json:"text"`
}

// Action is the type of a change.
type Action string

// The actions that history records.
const (
	Created  Action = "create"
	Updated  Action = "update"
	Deleted  Action = "delete"
	WasReset Action = "reset"
)

// Change is one history record.
type Change struct {
	ID string `json:"id"`
	Ref
	Action   Action `json:"action"`
	Revision int64  `json:"revision"`
	// At is when the change was made or, for a direct write to etcd, first observed.
	At time.Time `json:"at"`
	// Who is a token's or a user's name, and empty for a direct write to etcd.
	Who string `json:"who"`
	Why string `json:"why"`
}

// ChangePage is a page of history, newest first.
type ChangePage struct {
	Items []Change `json:"items"`
	Next  string   `json:"next,omitempty"`
}

// ChangeDetail is a change with its texts.
type ChangeDetail struct {
	Change
	// Before is empty for a creation, and After for a deletion.
	Before string `json:"before"`
	After  string `json:"after"`
	// LastValid is the version that was in effect before the change, if Before is invalid and history has one.
	LastValid string `json:"last_valid,omitempty"`
	// Diff is a unified diff from Before to After.
	Diff string `json:"diff"`
	// Current is the entry's current revision, or 0 if it was deleted.
	Current int64 `json:"current"`
}

// Rollback restores an entry to its text after a change. For a deletion, it restores the deleted text.
type Rollback struct {
	ID string `json:"id"`
	// Undo restores the state before the change instead. Undoing a creation deletes the entry.
	Undo bool `json:"undo,omitempty"`
	// Revision is the entry's current revision, or 0 if it was deleted.
	Revision int64  `json:"revision"`
	Why      string `json:"why,omitempty"`
}
