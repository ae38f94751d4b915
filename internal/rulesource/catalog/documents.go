package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rules"
)

// maxIncrementalDocuments is the most changed documents that are resolved one by one. Each moves part of
// service.rules, so a rebuild is faster for more.
const maxIncrementalDocuments = 256

// markDocumentChanged schedules the document for the next resolve.
func (s *service) markDocumentChanged(name string) {
	s.catalog.unresolved[s], s.changedDocuments[name] = struct{}{}, struct{}{}
}

// resolve selects the active rules. If names conflict or the rule limit is exceeded, the oldest document
// takes precedence, so that a new document cannot deactivate existing rules.
func (s *service) resolve() {
	changed := s.changedDocuments
	s.changedDocuments = map[string]struct{}{}
	for document := range changed {
		if len(changed) > maxIncrementalDocuments || !s.replaceRules(document) {
			s.rebuildRules()
			return
		}
	}
}

// replaceRules updates the active rules of one document. It returns false, and changes nothing, if the
// result could depend on the precedence among documents.
func (s *service) replaceRules(document string) bool {
	start, end := s.findActiveRules(document)
	previous, next := s.rules[start:end], s.documents[document].active()
	if s.exceedsRuleLimit || s.excludedRuleErrors[document] != nil || slices.ContainsFunc(previous, func(r rules.NamedRule) bool { return s.conflictingNames[r.Rule.Name] }) {
		return false
	}
	named := make([]rules.NamedRule, len(next))
	for i, r := range next {
		if s.checkRuleAllowed(r.Name, document, s.byName[r.Name].Document, len(s.rules)-len(previous)+i) != nil {
			return false
		}
		named[i] = s.qualifyRule(r, document)
	}
	for _, r := range previous {
		delete(s.byName, r.Rule.Name)
	}
	for _, r := range named {
		s.byName[r.Rule.Name] = r
	}
	s.rules = slices.Replace(s.rules, start, end, named...)
	return true
}

// findActiveRules returns the bounds of a document's rules in s.rules.
func (s *service) findActiveRules(document string) (start, end int) {
	compare := func(r rules.NamedRule, name string) int { return strings.Compare(r.Document, name) }
	start, _ = slices.BinarySearchFunc(s.rules, document, compare)
	end, _ = slices.BinarySearchFunc(s.rules, document+"\x00", compare)
	return start, end
}

func (s *service) rebuildRules() {
	type namedDocument struct {
		name string
		*stored[[]*rules.Rule]
	}
	oldestFirst := make([]namedDocument, 0, len(s.documents))
	for name, document := range s.documents {
		oldestFirst = append(oldestFirst, namedDocument{name, document})
	}
	slices.SortFunc(oldestFirst, func(a, b namedDocument) int {
		return cmp.Or(cmp.Compare(a.created, b.created), strings.Compare(a.name, b.name))
	})
	s.rules = make([]rules.NamedRule, 0, len(s.rules)+1)
	s.byName, s.excludedRuleErrors = make(map[string]rules.NamedRule, len(s.byName)), map[string]error{}
	s.conflictingNames, s.exceedsRuleLimit = map[string]bool{}, false
	for _, document := range oldestFirst {
		for _, r := range document.active() {
			owner := s.byName[r.Name].Document
			if err := s.checkRuleAllowed(r.Name, document.name, owner, len(s.rules)); err != nil {
				s.excludedRuleErrors[document.name] = cmp.Or(s.excludedRuleErrors[document.name], err)
				s.conflictingNames[r.Name], s.exceedsRuleLimit = true, s.exceedsRuleLimit || owner == ""
				continue
			}
			rule := s.qualifyRule(r, document.name)
			s.rules, s.byName[r.Name] = append(s.rules, rule), rule
		}
	}
	slices.SortStableFunc(s.rules, func(a, b rules.NamedRule) int { return strings.Compare(a.Document, b.Document) })
}

func (s *service) qualifyRule(r *rules.Rule, document string) rules.NamedRule {
	rule := rules.NamedRule{Name: r.Name, Document: document, Revision: s.documents[document].valid.revision, Rule: r}
	if s.name == etcdkeys.AllServices {
		rule.Name = etcdkeys.SharedPrefix + r.Name
	}
	return rule
}

// checkRuleAllowed takes the document that already has a rule called name as owner, which may be empty.
func (s *service) checkRuleAllowed(name, document, owner string, otherRuleCount int) error {
	if owner != "" && owner != document {
		return fmt.Errorf("document %q already has a rule named %q: rename one of them", owner, name)
	}
	if otherRuleCount >= s.catalog.maxRules {
		return fmt.Errorf("rule %q exceeds the limit of %d rules in a service", name, s.catalog.maxRules)
	}
	return nil
}

// DocumentEdit replaces the text of a document, or deletes it.
type DocumentEdit struct {
	Name   string
	Text   []byte
	Delete bool
}

// CheckDocumentEdits is CheckEdit for edits that are made in one transaction. index identifies the edit
// that caused err.
func (c *Catalog) CheckDocumentEdits(service string, edits ...DocumentEdit) (index int, err error) {
	if index, err := c.checkDocuments(service, edits...); err != nil {
		return index, err
	}
	for index, edit := range edits {
		if err := c.checkRenames(service, edit); err != nil {
			return index, err
		}
	}
	return 0, nil
}

func (c *Catalog) checkDocuments(service string, edits ...DocumentEdit) (index int, err error) {
	s := cmp.Or(c.services[service], newService(c, service))
	ruleCount, isEdited, newOwners := len(s.rules), map[string]bool{}, map[string]string{}
	for _, edit := range edits {
		start, end := s.findActiveRules(edit.Name)
		ruleCount, isEdited[edit.Name] = ruleCount-(end-start), true
	}
	for index, edit := range edits {
		if edit.Delete {
			continue
		}
		parsed, err := rules.Parse(edit.Name, edit.Text)
		if err := cmp.Or(err, rules.CheckRulesUnsigned(parsed)); err != nil {
			return index, err
		}
		for _, r := range parsed {
			owner := s.byName[r.Name].Document
			if owner == "" || isEdited[owner] {
				owner = newOwners[r.Name]
			}
			if err := s.checkRuleAllowed(r.Name, edit.Name, owner, ruleCount); err != nil {
				return index, err
			}
			ruleCount, newOwners[r.Name] = ruleCount+1, edit.Name
		}
	}
	return 0, nil
}
