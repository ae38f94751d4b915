package catalog

import (
	"fmt"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rules"
)

// stored is the state of a document or settings key. nil represents a missing key.
type stored[T any] struct {
	revision, created int64
	generation        uint32
	// err is the validation error of the current value.
	err error
	// valid is the last valid version, which is active, or nil.
	valid *version[T]
}

type version[T any] struct {
	text     string
	revision int64
	parsed   T
}

type parser[T any] func(text []byte) (T, error)

func documentParser(name string) parser[[]*rules.Rule] {
	return func(text []byte) ([]*rules.Rule, error) { return rules.Parse(name, text) }
}

// ParseDocument is rules.Parse, except that it returns a panic as an error.
func ParseDocument(name string, text []byte) ([]*rules.Rule, error) {
	return documentParser(name).parseWithRecover(text)
}

// parseWithRecover converts a panic in the parser to an error, so that only this value is affected.
func (parse parser[T]) parseWithRecover(text []byte) (parsed T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("recovered from a panic while parsing this value: %v", cause)
		}
	}()
	return parse(text)
}

func (s *stored[T]) updated(c *Catalog, e etcdkeys.Entry, parse parser[T]) *stored[T] {
	if e.Deleted {
		return nil
	}
	next := &stored[T]{revision: e.Revision, created: e.Created, generation: c.generation}
	if s != nil && s.valid != nil && s.valid.text == string(e.Value) {
		next.valid = &version[T]{s.valid.text, e.Revision, s.valid.parsed}
		return next
	}
	parsed, err := parse.parseWithRecover(e.Value)
	if err == nil {
		next.valid = &version[T]{string(e.Value), e.Revision, parsed}
		return next
	}
	next.err = err
	if s == nil || s.revision != e.Revision {
		c.rejected++
	}
	if s != nil && s.valid != nil {
		if revision, ok := c.inherit(s.valid.revision, s.generation, e); ok {
			next.valid = &version[T]{s.valid.text, revision, s.valid.parsed}
		}
	}
	next.applyLastValid(c.copies[e.Key], parse)
	return next
}

// inherit reports whether the version that was valid at revision may replace the invalid e, and returns
// the revision to record. A version from before the key was deleted may not. A version from a previous
// store may, and counts as the oldest.
func (c *Catalog) inherit(revision int64, generation uint32, e etcdkeys.Entry) (int64, bool) {
	if c.replaced && generation != c.generation {
		return e.Created, true
	}
	return revision, revision >= e.Created
}

// applyLastValid activates the control plane's copy if the current value is invalid and the copy is not
// older than the local version.
func (s *stored[T]) applyLastValid(lastValidCopy etcdkeys.LastValid, parse parser[T]) bool {
	if s == nil || s.err == nil || lastValidCopy.Revision < s.created || s.valid != nil && lastValidCopy.Revision < s.valid.revision {
		return false
	}
	if s.valid != nil && s.valid.text == string(lastValidCopy.Text) {
		return false
	}
	parsed, err := parse.parseWithRecover(lastValidCopy.Text)
	if err == nil {
		s.valid = &version[T]{string(lastValidCopy.Text), lastValidCopy.Revision, parsed}
	}
	return err == nil
}

func (s *stored[T]) isRemoved(c *Catalog) bool { return s != nil && s.generation != c.generation }

// active returns the last valid version's value, or the zero value.
func (s *stored[T]) active() (parsed T) {
	if s == nil || s.valid == nil {
		return parsed
	}
	return s.valid.parsed
}

func (s *stored[T]) validationResult() (ValidationResult, bool) {
	if s == nil {
		return ValidationResult{}, false
	}
	v := ValidationResult{Revision: s.revision, Err: s.err}
	if s.valid != nil {
		v.Text, v.TextRevision = s.valid.text, s.valid.revision
	}
	return v, true
}
