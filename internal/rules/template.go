package rules

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Template is a parsed `key` or `tenant`: text with attributes in braces.
type Template struct {
	source string
	prefix string
	parts  []part
	refs   references
}

// part is one attribute of a template and the text that follows it.
type part struct {
	attr  *attribute
	lower bool
	// separator, which starts suffix, is escaped in the value. It is 0 in the last part.
	separator byte
	suffix    string
}

const (
	maxTemplateLength = 512
	maxTemplateParts  = 8
	// separators are the characters that can delimit a value. If the template has none
	// between two attributes, the first is inserted.
	separators = "|:/.,;-_ @#=+&*!?()[]<>'\"^$"
)

var bracketedName = regexp.MustCompile(`\[\s*(?:"([^"]*)"|'([^']*)'|(\d+))\s*\]|\.?([^.\[\]\s"'()|?]+)`)

// String returns the template in canonical form, or "" if t is nil. Templates with
// the same canonical form render the same keys.
func (t *Template) String() string {
	if t == nil {
		return ""
	}
	return t.source
}

func parseTemplate(text string) (*Template, error) {
	switch {
	case len(text) > maxTemplateLength:
		return nil, fmt.Errorf("the template is over the limit of %d bytes", maxTemplateLength)
	case !isPrintable(text):
		return nil, errors.New("the template contains a line break or a control character: write it on one line")
	case strings.Contains(text, "{{") || strings.Contains(text, "${") || strings.HasPrefix(text, "$"):
		return nil, fmt.Errorf("%s is not in the form of a template: put each attribute in single braces, as in user:{jwt.sub}", quote(text))
	case strings.HasPrefix(text, missingKeyPrefix[:1]):
		return nil, errors.New("a template cannot start with ~, which marks requests that lack the key")
	}
	t := new(Template)
	fragments := strings.Split(text, "{")
	if len(fragments)-1 > maxTemplateParts {
		return nil, fmt.Errorf("the template is over the limit of %d attributes", maxTemplateParts)
	}
	t.prefix, t.source = fragments[0], fragments[0]
	for i, fragment := range fragments {
		if strings.Count(fragment, "}") != min(i, 1) {
			return nil, fmt.Errorf("the braces of %s are unbalanced: write each attribute as in user:{jwt.sub}", quote(text))
		}
		if i > 0 {
			if err := t.addPart(fragment, i == len(fragments)-1); err != nil {
				return nil, err
			}
		}
	}
	if len(t.parts) == 0 {
		name := text[strings.LastIndex(text, ":")+1:]
		if _, err := new(references).resolve(splitAttribute(name)); err == nil {
			return nil, fmt.Errorf("%s is fixed text, so every request would share it: write %s", quote(text), quote(strings.TrimSuffix(text, name)+"{"+name+"}"))
		}
	}
	return t, nil
}

// addPart parses the text between one opening brace and the next.
func (t *Template) addPart(fragment string, isLast bool) error {
	name, suffix, _ := strings.Cut(fragment, "}")
	name = strings.TrimSpace(name)
	p := part{suffix: suffix}
	if inner, ok := strings.CutPrefix(name, "lower("); ok && strings.HasSuffix(inner, ")") {
		name, p.lower = strings.TrimSpace(inner[:len(inner)-1]), true
	}
	path := splitAttribute(name)
	var err error
	if p.attr, err = t.refs.resolve(path); err != nil {
		return err
	}
	if !isLast {
		if suffix == "" || !strings.Contains(separators, suffix[:1]) {
			p.suffix = separators[:1] + suffix
		}
		p.separator = p.suffix[0]
	}
	if path[0] == "headers" {
		name = strings.ToLower(p.attr.Name)
	}
	t.source += "{" + ifElse(p.lower, "lower("+name+")", name) + "}" + p.suffix
	t.parts = append(t.parts, p)
	return nil
}

// splitAttribute splits a.b-c or a["b.c"] into names. It returns any other text as
// a single name, which is then reported as unknown.
func splitAttribute(text string) []string {
	var path []string
	length := 0
	for _, m := range bracketedName.FindAllStringSubmatch(text, -1) {
		path = append(path, strings.Join(m[1:], ""))
		length += len(m[0])
	}
	if path == nil || length != len(text) {
		return []string{text}
	}
	return path
}
