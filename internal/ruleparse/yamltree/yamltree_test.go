package yamltree

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
)

// shortCollectionTokens puts a marker on every non-empty collection.
const shortCollectionTokens = 2

// formatTree formats every node field that callers read.
func formatTree(nodes []*yaml.Node) string {
	var text strings.Builder
	for _, n := range nodes {
		fmt.Fprintf(&text, "(%d:%d %d %q %s)", n.Line, n.Column, n.Kind, n.Value, formatTree(n.Content))
	}
	return text.String()
}

func load(text []byte, maxKeyTokens int) (roots []*yaml.Node, _ *Problem) {
	for document, problem := range documents(text, maxEntries, maxKeyTokens) {
		if problem != nil {
			return nil, problem
		}
		if !IsNull(document.Content[0]) {
			roots = append(roots, document.Content[0])
		}
	}
	return roots, nil
}

func TestMarkersDoNotChangeTree(t *testing.T) {
	for text, expected := range map[string]int{
		`[1, [2, 3], {"é": [4], "b":{"c":5}}]`:           3,
		"# [a]\r\n  {\r\n\t\"a\": 1\r\n\t}":              1,
		"%YAML 1.1\n---\n[a]\n---\n{b: 1}\n--- [c]":      2,
		"- &a {b: [1]}\n- *a\n- - !!seq [c,\n      d]":   2,
		"a: {\"b\"\n  : [1], c: [2]}":                    1,
		"a:\n  [1]\nb: [2]\nc: &x [3]":                   1,
		"- ['[', \"\\\"[\", 'it''s [', it's, [a]] # [b]": 2,
		"a: x in\n  [1, 2]\nb:\n- [3]":                   1,
		"  a: x\n  b:\n   [1]":                           1,
		"a: |\n  [1]\n\n  - [2]\nb:\n  [3]":              1,
		"- a: >2 # [0]\n     [1]\n    [2]\n- [3]":        1,
		"- a: |\n  b:\n  - [1]":                          1,
		"- \"a\n  [1]\"\n- a, [2]\n# c\u2028- [3]":       1,
	} {
		inserted, _ := scanTokens([]byte(text), maxEntries, shortCollectionTokens)
		plain, plainProblem := load([]byte(text), math.MaxInt)
		marked, problem := load([]byte(text), shortCollectionTokens)
		if len(inserted) != expected || problem != nil || plainProblem != nil || formatTree(marked) != formatTree(plain) {
			t.Errorf("%q has %d marks, expected %d\nwith:    %s %v\nwithout: %s %v", text, len(inserted), expected, formatTree(marked), problem, formatTree(plain), plainProblem)
		}
	}
}

func TestProblemPositionsIgnoreMarkers(t *testing.T) {
	for text, expected := range map[string]position{
		"{rate: @}":               {1, 8},
		"- [[é], [b], @]":         {1, 14},
		"\ufeff[[a],\n [b], *no]": {2, 7},
	} {
		if _, problem := load([]byte(text), shortCollectionTokens); problem == nil || (position{problem.Line, problem.Column}) != expected {
			t.Errorf("%q: got %+v, expected a problem at %v", text, problem, expected)
		}
	}
}

func TestAnyTextIsReadInBoundedMemory(t *testing.T) {
	const refused, read = 8 << 20, 150 << 20
	full := func(unit string) string { return strings.Repeat(unit, (MaxBytes-100)/len(unit)) }
	maximum := func(unit string) string { return strings.Repeat(unit, maxEntries-100) }
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("- [" + maximum("1,") + "1]")
	const tooMany = "limit of 200000 fields and list items"
	for _, c := range []struct {
		text, problem string
		bytes         uint64
	}{
		{"- [" + full("1,") + "1]", tooMany, refused},
		{"{" + full("a,") + "a}", tooMany, refused},
		{"[" + full("a: ,") + "]", tooMany, refused},
		{full("-\n"), tooMany, refused},
		{full("---\n"), tooMany, refused},
		{`- ["]", ` + full("1,"), tooMany, refused},
		{"a\n#\n[" + full("1,"), tooMany, refused},
		{full("["), "depth 32", refused},
		{"- [" + maximum("1,") + "1]", "", read},
		{"#\n[[[" + maximum("1,") + "1]]]", "", read},
		{"a:\n  &x {" + maximum("a: 1,") + "}", "", read},
		{"- [" + maximum("1,"), "not valid", read},
		{"- [" + maximum("1,") + strings.Repeat("[", 40), "depth 32", read},
		{"- [" + full("1 ") + "]", "", read},
		{"- [" + full(`""`) + "]", "not valid", read},
		{"- [" + full("*a ") + "]", "not valid", read},
		{"- [" + full("&a ") + "]", "not valid", read},
		{"- {" + full("? ") + "}", "not valid", read},
		{"- " + full("[]")[:2*maxEntries-10], "not valid", read},
		{full(`""`), "not valid", read},
		{"a: [b\n [" + maximum("1,") + "]]", "not valid", read},
		{"a: {\"b\"\n  : [" + maximum("1,") + "]}", "", read},
		{"a: {'b\n  c': [" + maximum("1,") + "]}", "", read},
		{maximum("---\n"), "", read},
		{full("#\n\n") + "a", "", read},
		{"- [" + full("\n#\n") + "a]", "", read},
		{maximum("- a#\n"), "", read},
		{wide, "", read},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, problem := Load([]byte(c.text))
		runtime.ReadMemStats(&after)
		allocated := after.TotalAlloc - before.TotalAlloc
		t.Logf("%.16q: %d MiB", c.text, allocated>>20)
		if allocated > c.bytes || (problem == nil) != (c.problem == "") || problem != nil && !strings.Contains(problem.Message, c.problem) {
			t.Errorf("%.16q: got %+v after %d MiB, expected %q within %d MiB", c.text, problem, allocated>>20, c.problem, c.bytes>>20)
		}
	}
}

func TestDocumentsHasNoLimitOnSize(t *testing.T) {
	for document, problem := range Documents([]byte("[" + strings.Repeat("12345,", maxEntries) + "1]")) {
		if problem != nil || len(document.Content[0].Content) != maxEntries+1 {
			t.Fatalf("got the problem %+v, or too few items", problem)
		}
	}
}
