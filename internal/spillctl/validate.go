package spillctl

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/ruleparse/spelling"
	"github.com/spillway-go/spillway/internal/rules"
	"github.com/spillway-go/spillway/internal/rulesource/catalog"
)

type validateCommand struct {
	Paths []string `arg:"" name:"file" help:"Files, each checked separately; directories, whose files are also checked against each other; or - for standard input."`
}

type validation struct {
	Valid bool         `json:"valid"`
	Files []fileReport `json:"files"`
}

type fileReport struct {
	File     string             `json:"file"`
	Kind     apitypes.Kind      `json:"kind"`
	Valid    bool               `json:"valid"`
	Problems []apitypes.Problem `json:"problems,omitempty"`
	Rules    []apitypes.Rule    `json:"rules,omitempty"`

	summary string
}

func (c *validateCommand) Run(in *invocation) error {
	var files []*file
	for _, path := range c.Paths {
		together, err := readPath(in, path, "")
		if err != nil {
			return err
		}
		crossCheck(together, nil, false)
		files = append(files, together...)
	}
	return in.printValidation(files)
}

// printValidation fails if any file has a problem.
func (in *invocation) printValidation(files []*file) error {
	result := validation{Valid: allValid(files)}
	for _, f := range files {
		result.Files = append(result.Files, f.report())
	}
	err := in.print(result, func() {
		for _, r := range result.Files {
			for _, p := range r.Problems {
				location := r.File
				if p.Line > 0 {
					location += fmt.Sprintf(": line %d, column %d", p.Line, p.Column)
				}
				fmt.Fprintln(in.stderr, escapeControlCharacters(location+": "+p.Message))
			}
			if r.Valid {
				in.printLine("%s: %s", r.File, r.summary)
			}
			for _, rule := range r.Rules {
				in.printLine("  %s: %s", rule.Name, rule.Description)
			}
		}
	})
	if err == nil && !result.Valid {
		return failure{code: exitInvalid}
	}
	return err
}

func allValid(files []*file) bool {
	return !slices.ContainsFunc(files, func(f *file) bool { return len(f.problems) > 0 })
}

func (f *file) report() fileReport {
	r := fileReport{File: f.path, Kind: f.kind, Valid: len(f.problems) == 0, Problems: f.problems, summary: "valid settings"}
	switch {
	case !r.Valid:
	case f.kind == apitypes.Override:
		r.summary = "valid, " + pluralize(len(f.entries), "override")
	case f.kind == apitypes.Document:
		parsed, _ := rules.Parse(f.name, []byte(f.entries[0].text)) // it is valid
		for _, rule := range parsed {
			r.Rules = append(r.Rules, apitypes.Rule{Name: rule.Name, Mode: apitypes.Mode(rule.Mode), Key: rule.Key.String(), Description: rule.Describe(0)})
		}
		r.summary = "valid, " + pluralize(len(parsed), "rule")
	}
	return r
}

// crossCheck validates files together, as agents would if they were stored after the documents in others,
// and converts overridden keys to canonical form. If complete is false, an override's rule may be defined
// elsewhere.
func crossCheck(files []*file, others []apitypes.Entry, complete bool) {
	ruleCatalog := catalog.New()
	var documents []etcdkeys.Entry
	add := func(r apitypes.Ref, text string) {
		order := int64(len(documents) + 1)
		documents = append(documents, etcdkeys.Entry{Key: withDefaultService(r).EtcdKey(), Value: []byte(text), Revision: order, Created: order})
	}
	for _, e := range others {
		text, _ := lastValidText(e)
		add(e.Ref, text)
	}
	for _, f := range files {
		if f.kind == apitypes.Document && len(f.entries) > 0 {
			add(f.entries[0].Ref, f.entries[0].text)
		}
	}
	ruleCatalog.Apply(etcdkeys.Update{Kind: etcdkeys.Changed, Entries: documents})

	seen := map[apitypes.Ref]*file{}
	for _, f := range files {
		service := withDefaultService(apitypes.Ref{Service: f.service}).Service
		if err := etcdkeys.CheckService(service); err != nil {
			f.addProblem(entry{}, err)
			continue
		}
		validator := overrideValidator{complete: complete}
		if f.kind == apitypes.Override {
			validator.load(ruleCatalog.Rules(service))
		}
		for i := range f.entries {
			e := &f.entries[i]
			switch f.kind {
			case apitypes.Override:
				f.addProblem(*e, validator.check(e))
			case apitypes.Document:
				validationResult, _ := ruleCatalog.GetValidation(withDefaultService(e.Ref).EtcdKey())
				f.addProblem(*e, validationResult.Err)
			}
			if first, twice := seen[e.Ref]; twice {
				f.addProblem(*e, fmt.Errorf("this %s is already given in %s: keep one of them", f.kind, first.path))
			}
			seen[e.Ref] = f
		}
	}
}

// withDefaultService sets a placeholder service on an entry that is only being validated.
func withDefaultService(r apitypes.Ref) apitypes.Ref {
	r.Service = cmp.Or(r.Service, "unnamed")
	return r
}

// lastValidText returns an entry's last valid text, if it has one.
func lastValidText(e apitypes.Entry) (text string, ok bool) {
	if e.LastValid != nil && e.LastValid.Revision != e.Revision {
		return e.LastValid.Text, true
	}
	return e.Text, e.Valid
}

// overrideValidator checks overrides against one service's rules.
type overrideValidator struct {
	complete bool
	rules    map[string]*rules.Rule
	// parseErrors caches results by rule and text, because many overrides are identical.
	parseErrors map[[2]string]error
	missing     map[string]error
}

func (j *overrideValidator) load(set []rules.NamedRule) {
	j.rules, j.parseErrors, j.missing = map[string]*rules.Rule{}, map[[2]string]error{}, map[string]error{}
	for _, r := range slices.Backward(set) { // The service's own rules come first, and take precedence.
		j.rules[r.Rule.Name] = r.Rule
	}
}

func (j *overrideValidator) noSuchRule(name string) error {
	if j.missing[name] == nil {
		j.missing[name] = fmt.Errorf("%w%s", etcdkeys.NoSuchRule(name), spelling.Hint(name, slices.Sorted(maps.Keys(j.rules))))
	}
	return j.missing[name]
}

func (j *overrideValidator) check(e *entry) error {
	rule := j.rules[e.Name]
	if rule == nil && j.complete {
		return j.noSuchRule(e.Name)
	}
	if rule == nil {
		return nil
	}
	key, err := rule.CanonicalKey(e.Key)
	if err != nil {
		return err
	}
	e.Key = key
	pair := [2]string{e.Name, e.text}
	if _, known := j.parseErrors[pair]; !known {
		parsed, err := rules.ParseOverride([]byte(e.text))
		j.parseErrors[pair] = cmp.Or(err, rule.CheckOverride(parsed))
	}
	return j.parseErrors[pair]
}
