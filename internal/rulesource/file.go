package rulesource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spillway-go/spillway/internal/pause"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/internal/rulesource/catalog"
)

// The file is polled, not watched, because polling works for a rename, an in-place write, a ConfigMap's
// symlink swap and a network mount. A partial file is often valid YAML, so a new version must be stable
// before it is applied.
const (
	pollInterval = 200 * time.Millisecond
	// partialWriteDelay applies to a version with fewer lines, which may still be being written.
	partialWriteDelay = 3 * time.Second
	// openFileDelay applies to a file that is open for writing. It is bounded because some writers never
	// close the file.
	openFileDelay = 30 * time.Second
)

// DocumentName is the name of the document that a file holds.
func DocumentName(file string) string {
	base := filepath.Base(file)
	return strings.TrimSuffix(base, filepath.Ext(base))
}

// ReadDocument reads at most rules.MaxDocumentBytes+1 bytes of the file name, which is enough for the
// parser to reject an oversized file.
func ReadDocument(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, rules.MaxDocumentBytes+1))
}

// fileFollower is the part of a Source that reads a file.
type fileFollower struct {
	*Source
	active []byte
	// identity is the FileInfo of the last processed version.
	identity os.FileInfo

	// The latest content or read error, when it was first seen, and whether it has been processed.
	text      []byte
	failure   string
	since     time.Time
	processed bool
}

func (s *Source) followFile(lifetimeCtx context.Context) error {
	f := &fileFollower{Source: s, processed: true, since: time.Now()}
	info, err := os.Stat(s.config.File)
	if err == nil && info.IsDir() {
		return fmt.Errorf("%s is a directory: name one rule file, or publish the directory with spillctl apply and follow the control plane", s.config.File)
	}
	if f.text, err = ReadDocument(s.config.File); err != nil {
		return fmt.Errorf("cannot read the rules: %w", err)
	}
	if err := f.applyText(f.text); err != nil {
		return fmt.Errorf("%s: %w", s.config.File, err)
	}
	if f.identity, err = os.Stat(s.config.File); err == nil && !f.identity.Mode().IsRegular() {
		return nil // a pipe can be read only once
	}
	s.spawn(lifetimeCtx, func() {
		for pause.For(lifetimeCtx, pause.GetPollInterval(pollInterval, f.since)) {
			f.poll()
		}
	})
	return nil
}

func (f *fileFollower) poll() {
	text, err := ReadDocument(f.config.File)
	failure := ""
	if err != nil {
		failure = err.Error()
	}
	if failure != f.failure || !bytes.Equal(text, f.text) {
		f.text, f.failure, f.since, f.processed = text, failure, time.Now(), false
		return
	}
	if f.processed || !f.isStable() {
		return
	}
	f.processed = true
	if identity, err := os.Stat(f.config.File); err == nil {
		f.identity = identity
	}
	if err == nil && !bytes.Equal(text, f.active) {
		err = f.applyText(text)
	}
	f.clearError(readError)
	if err != nil {
		f.fileErrors.Add(1)
		f.report(readError, fmt.Sprintf("the last valid rules stay active: %s: %v", f.config.File, err))
	}
	f.config.OnChange()
}

func (f *fileFollower) isStable() bool {
	age := time.Since(f.since)
	if age < partialWriteDelay && f.mayBePartial() {
		return false
	}
	return age >= openFileDelay || !isOpenForWriting(f.config.File)
}

// mayBePartial reports whether the latest content looks like a partially written file.
func (f *fileFollower) mayBePartial() bool {
	if len(f.text) < len(f.active) && bytes.HasPrefix(f.active, f.text) {
		return true
	}
	// A file that was replaced by a rename is complete.
	if now, err := os.Stat(f.config.File); err == nil && !os.SameFile(now, f.identity) {
		return false
	}
	lostEnding := bytes.HasSuffix(f.active, newline) && !bytes.HasSuffix(f.text, newline)
	return lostEnding || bytes.Count(f.text, newline) < bytes.Count(f.active, newline)
}

var newline = []byte("\n")

func (f *fileFollower) applyText(text []byte) error {
	if isTruncatedMidLine(text, f.active) {
		return errors.New("the file is truncated in the middle of a line: if that is intended, end it with a newline")
	}
	if err := f.applyDocument(DocumentName(f.config.File), text); err != nil {
		return err
	}
	f.active = text
	return nil
}

// applyDocument makes the rules in text the only ones.
func (s *Source) applyDocument(name string, text []byte) error {
	parsed, err := catalog.ParseDocument(name, text)
	if err != nil {
		return err
	}
	set := make([]rules.NamedRule, len(parsed))
	for i, r := range parsed {
		set[i] = rules.NamedRule{Name: r.Name, Document: name, Rule: r}
	}
	s.runWithRecover(func() { s.sink.SetRules(set, rules.Settings{}) })
	return nil
}

// isTruncatedMidLine reports whether text is a prefix of whole that ends within a line, such as "rate: 1"
// from "rate: 100". That indicates a failed write, such as on a full disk.
func isTruncatedMidLine(text, whole []byte) bool {
	rest, isStart := bytes.CutPrefix(whole, text)
	restOfLine, _, lineEnds := bytes.Cut(rest, newline)
	return isStart && lineEnds && len(text) > 0 && !bytes.HasSuffix(text, newline) && len(bytes.TrimSpace(restOfLine)) > 0
}
