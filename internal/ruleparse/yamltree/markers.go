package yamltree

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// Where a flow collection could be a mapping key, such as at the start of a line
// or of a list item, the YAML library buffers every token up to the closing
// bracket, at about 900 bytes per input byte. A marker is therefore inserted
// before a long collection so that it cannot be a key, and is removed from the
// tree after parsing.
const (
	// longCollectionTokens is the token count above which a collection gets a marker.
	longCollectionTokens = 10_000

	// rootMarker precedes a whole document. Unlike a key, it allows JSON indented with tabs.
	rootMarker = "--- "
	keyMarker  = "_: "
	// explicitKeyMarker precedes a key whose colon is on a later line, which the
	// library buffers until its value ends.
	explicitKeyMarker = "? "
	// errorMarker is inserted where a comma is missing, so that parsing fails there.
	errorMarker = ",,"
)

// position counts from 1, and in characters, as the library does.
type position struct{ line, column int }

func (p position) after(text []byte) position {
	for len(text) > 0 {
		size := lineBreak(text)
		if size > 0 {
			p = position{p.line + 1, 1}
		} else {
			_, size = utf8.DecodeRune(text)
			p.column++
		}
		text = text[size:]
	}
	return p
}

type marker struct {
	offset int
	text   string
	// insert sets these fields. shift is the total width of the line's markers, up to
	// and including this one.
	position
	shift int
}

type markers []marker

func (all markers) insert(text []byte) []byte {
	if len(all) == 0 {
		return text
	}
	slices.SortFunc(all, func(a, b marker) int { return a.offset - b.offset })
	marked := make([]byte, 0, len(text)+len(all)*len(rootMarker))
	previous := marker{position: position{1, 1}}
	for i := range all {
		m, between := &all[i], text[previous.offset:all[i].offset]
		m.position, m.shift = previous.after([]byte(previous.text)).after(between), len(m.text)
		if m.line == previous.line {
			m.shift += previous.shift
		}
		marked, previous = append(append(marked, between...), m.text...), *m
	}
	return append(marked, text[previous.offset:]...)
}

func (all markers) find(line, column int) (int, bool) {
	return slices.BinarySearchFunc(all, position{line, column}, func(m marker, p position) int {
		return cmp.Or(m.line-p.line, m.column-p.column)
	})
}

// originalColumn converts a column in the text with markers to the column in the
// original text.
func (all markers) originalColumn(line, column int) int {
	if i, _ := all.find(line, column); i > 0 && all[i-1].line == line {
		return column - all[i-1].shift
	}
	return column
}

// remove undoes the effect of the markers on the tree.
func (all markers) remove(n *yaml.Node) {
	if len(all) == 0 {
		return
	}
	isSynthetic := false
	if n.Kind == yaml.MappingNode && len(n.Content) == 2 {
		key := n.Content[0]
		_, isMark := all.find(key.Line, key.Column)
		inBraces := n.Style&yaml.FlowStyle != 0 && (n.Line != key.Line || n.Column != key.Column)
		isSynthetic = isMark && key.Kind == yaml.ScalarNode && !inBraces
	}
	n.Column = all.originalColumn(n.Line, n.Column)
	for _, child := range n.Content {
		all.remove(child)
	}
	if isSynthetic {
		*n = *n.Content[1]
	}
}
