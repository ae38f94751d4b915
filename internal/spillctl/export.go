package spillctl

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
)

// excludedSuffix is the suffix of a file that apply ignores. Such a file holds stored values that are
// inactive or on a lease.
const excludedSuffix = ".aside"

type exportCommand struct {
	Dir      string        `arg:"" help:"A directory that is new or empty."`
	Services []serviceName `name:"service" short:"s" help:"Only these services."`
}

type exportResult struct {
	Services  int `json:"services"`
	Documents int `json:"documents"`
	Overrides int `json:"overrides"`
	// Excluded counts the values that were invalid, orphaned or on a lease.
	Excluded int `json:"aside"`
}

func (c *exportCommand) Run(in *invocation) error {
	// Existing files would be applied again, although their rules may have been deleted.
	if files, directories, _ := scanDirectory(c.Dir); len(files)+len(directories) > 0 {
		return fail(exitUsage, "%s is not empty: export to a new directory", c.Dir)
	}
	if len(c.Services) == 0 {
		services, err := list[apitypes.Service](in, "/services", 0)
		if err != nil {
			return err
		}
		for _, s := range services {
			c.Services = append(c.Services, serviceName(s.Name))
		}
	}
	// Write to a temporary directory first: applying a partial export with --prune would delete the
	// missing entries.
	if err := os.MkdirAll(c.Dir, 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(c.Dir, ".export")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	var result exportResult
	for _, service := range c.Services {
		if err := result.service(in, service, filepath.Join(draft, fileName(string(service)))); err != nil {
			return err
		}
	}
	_, directories, err := scanDirectory(draft)
	for _, directory := range directories {
		err = errors.Join(err, os.Rename(directory, filepath.Join(c.Dir, filepath.Base(directory))))
	}
	result.Services = len(directories)
	if err != nil {
		return err
	}
	if result.Excluded > 0 {
		in.warn("%s invalid, orphaned or on a lease went into *%s files, which apply does not read; apply --prune would delete such values", pluralize(result.Excluded, "value"), excludedSuffix)
	}
	return in.print(result, func() {
		in.printLine("wrote %s and %s of %s to %s", pluralize(result.Documents, "document"), pluralize(result.Overrides, "override"), pluralize(result.Services, "service"), c.Dir)
	})
}

// classify appends the active, unleased text of e to included, and an invalid or leased text to excluded.
func (x *exportResult) classify(e apitypes.Entry, included, excluded []entry) (_, _ []entry) {
	if text, ok := lastValidText(e); ok && !e.Leased {
		included = append(included, entry{Ref: e.Ref, text: text})
	}
	if !e.Valid || e.Leased {
		x.Excluded++
		excluded = append(excluded, entry{Ref: e.Ref, text: e.Text})
	}
	return included, excluded
}

func (x *exportResult) service(in *invocation, service serviceName, dir string) error {
	entries, err := list[apitypes.Entry](in, service.path("documents"), 0)
	if err != nil {
		return err
	}
	settings, err := get[apitypes.Entry](in, service.path("settings"))
	if err != nil {
		return err
	}
	if settings.Revision != 0 {
		entries = append(entries, settings)
	}
	for _, e := range entries {
		name := settingsFile
		included, excluded := x.classify(e, nil, nil)
		if e.Kind == apitypes.Document {
			name = fileName(e.Name)
			x.Documents += len(included)
		}
		for suffix, texts := range map[string][]entry{".yaml": included, ".yaml" + excludedSuffix: excluded} {
			for _, e := range texts {
				out := lazyFile{path: filepath.Join(dir, name+suffix)}
				_, err := io.WriteString(&out, e.text)
				if err := errors.Join(err, out.Close()); err != nil {
					return err
				}
			}
		}
	}
	return x.overrides(in, service, filepath.Join(dir, overridesFile+".yaml"))
}

func (x *exportResult) overrides(in *invocation, service serviceName, path string) error {
	includedFile, excludedFile := lazyFile{path: path}, lazyFile{path: path + excludedSuffix}
	err := eachPage(in, service.path("overrides"), nil, func(page []apitypes.Entry) (bool, error) {
		var included, excluded []entry
		for _, e := range page {
			included, excluded = x.classify(e, included, excluded)
		}
		x.Overrides += len(included)
		return true, errors.Join(writeOverrides(&includedFile, included), writeOverrides(&excludedFile, excluded))
	})
	return errors.Join(err, includedFile.Close(), excludedFile.Close())
}

// lazyFile creates its file on the first write, and never overwrites an existing file.
type lazyFile struct {
	path string
	file *os.File
}

func (f *lazyFile) Write(content []byte) (_ int, err error) {
	if f.file == nil {
		if err := os.MkdirAll(filepath.Dir(f.path), 0o755); err != nil {
			return 0, err
		}
		f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if errors.Is(err, os.ErrExist) {
			return 0, fmt.Errorf("two names give the file %s, perhaps because this file system ignores case", filepath.Base(f.path))
		}
		if err != nil {
			return 0, err
		}
	}
	return f.file.Write(content)
}

func (f *lazyFile) Close() error {
	if f.file == nil {
		return nil
	}
	return f.file.Close()
}
