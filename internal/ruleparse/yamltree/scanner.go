package yamltree

import (
	"bytes"
	"fmt"
	"strings"
)

// tokenScanner iterates over the tokens of a text without storing them. It runs
// before the YAML library, which can neither limit the node count nor expose its
// tokens. It skips malformed input, which the library then reports.
type tokenScanner struct {
	text              []byte
	offset, lineStart int
	// parent is the column, from 0, of the last key or dash outside brackets, or -1.
	parent int
	// atRoot is true before the document's first token. afterNode is true if the last
	// token ended a node.
	atRoot, afterNode bool
	// mayBeKey is true if a key could start at offset. key is the pending possible key.
	mayBeKey bool
	key      possibleKey

	open                          []bracket
	entries, tokens, maxKeyTokens int
	markers                       markers
}

// possibleKey holds the marker that would prevent a node from being a key. The
// zero value means none.
type possibleKey struct {
	marker
	firstToken int
}

type bracket struct {
	isList bool
	key    possibleKey
}

// scanTokens enforces entryLimit, and returns a marker for each possible key of
// more than maxKeyTokens tokens.
func scanTokens(text []byte, entryLimit, maxKeyTokens int) (markers, *Problem) {
	if len(text) <= maxKeyTokens {
		return nil, nil
	}
	s := tokenScanner{text: text, parent: -1, atRoot: true, mayBeKey: true, maxKeyTokens: maxKeyTokens}
	for s.skipSpace(); s.offset < len(text) && len(s.open) <= maxDepth; s.skipSpace() {
		start := s.offset
		s.scanToken()
		s.tokens++
		if s.entries > entryLimit {
			p := position{1, 1}.after(text[:start])
			return nil, &Problem{p.line, p.column, fmt.Sprintf("the document is over the limit of %d fields and list items: split it into several", entryLimit)}
		}
	}
	for s.inBrackets() {
		s.closeBracket()
	}
	s.dropKey()
	return s.markers, nil
}

func (s *tokenScanner) scanToken() {
	if s.atDocumentMarker() {
		s.offset, s.entries = s.offset+len("---"), s.entries+1
		s.parent, s.atRoot, s.mayBeKey = -1, true, false
		return
	}
	c, afterNode := s.text[s.offset], s.afterNode
	s.afterNode = false
	switch {
	case c == '[' || c == '{':
		s.beginNode(afterNode)
		s.open, s.key = append(s.open, bracket{c == '[', s.key}), possibleKey{}
		fallthrough
	case c == ',' && s.inBrackets():
		s.dropKey()
		s.offset, s.entries, s.mayBeKey = s.offset+1, s.entries+1, true
	case (c == ']' || c == '}') && s.inBrackets():
		s.closeBracket()
		s.offset, s.mayBeKey, s.afterNode = s.offset+1, false, true
	case s.atIndicator("-?:") || c == ':' && s.inBrackets() && afterNode:
		s.scanIndicator(c)
	case (c == '|' || c == '>') && !s.inBrackets():
		s.skipBlockScalar()
	default:
		s.beginNode(afterNode)
		s.afterNode = true
		s.skipWord(c)
	}
	s.atRoot = false
}

func (s *tokenScanner) beginNode(afterNode bool) {
	if !s.mayBeKey {
		return
	}
	s.dropKey()
	s.key, s.mayBeKey = possibleKey{marker{offset: s.offset, text: keyMarker}, s.tokens}, false
	if s.atRoot {
		s.key.marker = marker{offset: s.lineStart, text: rootMarker}
	} else if afterNode && s.inBrackets() {
		s.key.text = errorMarker
	}
}

func (s *tokenScanner) dropKey() {
	if s.key.text != "" && s.tokens-s.key.firstToken > s.maxKeyTokens {
		s.markers = append(s.markers, s.key.marker)
	}
	s.key = possibleKey{}
}

func (s *tokenScanner) closeBracket() {
	s.dropKey()
	last := len(s.open) - 1
	s.open, s.key = s.open[:last], s.open[last].key
}

func (s *tokenScanner) scanIndicator(c byte) {
	endsKey := c == ':' && s.key.text != ""
	switch {
	case s.inBrackets():
	case endsKey && s.key.text == rootMarker:
		s.parent = indentOf(s.text[s.lineStart:])
	case endsKey:
		s.parent = s.key.offset - s.lineStart
	default:
		s.parent = s.offset - s.lineStart
	}
	// Within braces, commas count the fields.
	if !s.inBrackets() || s.open[len(s.open)-1].isList {
		s.entries++
	}
	if endsKey && s.inBrackets() && s.key.offset < s.lineStart {
		s.key.text = explicitKeyMarker
	} else {
		s.dropKey()
	}
	s.offset, s.mayBeKey = s.offset+1, !s.inBrackets() && !endsKey
}

// skipWord skips a scalar, an alias, an anchor or a tag.
func (s *tokenScanner) skipWord(first byte) {
	s.offset++
	switch first {
	case '\'', '"':
		for ; s.offset < len(s.text); s.offset++ {
			if first == '"' && s.hasPrefix(`\`) || first == '\'' && s.hasPrefix("''") {
				s.offset++
			} else if s.text[s.offset] == first {
				break
			}
			if s.offset < len(s.text) && lineBreak(s.text[s.offset:]) > 0 {
				s.lineStart = s.offset
			}
		}
		s.offset = min(s.offset+1, len(s.text))
	case '&', '*', '!':
		for !s.blankAt(s.offset) && !s.atBracketOrComma() && !s.atIndicator(":") {
			s.offset++
		}
	default:
		s.skipPlainScalar()
	}
}

func (s *tokenScanner) skipPlainScalar() {
	for s.offset < len(s.text) && !s.atIndicator(":") && (!s.inBrackets() || !s.atBracketOrComma()) {
		if !s.blankAt(s.offset) {
			s.offset++
			continue
		}
		line := s.lineStart
		s.skipBlanks()
		s.mayBeKey = s.mayBeKey || s.lineStart != line
		if s.hasPrefix("#") || s.atDocumentMarker() || !s.inBrackets() && s.offset-s.lineStart <= s.parent {
			return
		}
	}
}

func (s *tokenScanner) skipBlockScalar() {
	indent := -1 // the first line's indentation, unless the header specifies one
	for ; !s.blankAt(s.offset); s.offset++ {
		if c := s.text[s.offset]; '1' <= c && c <= '9' {
			indent = max(s.parent, 0) + int(c-'0')
		}
	}
	for s.offset < len(s.text) {
		s.skipLine()
		s.skipBlanks()
		if indent < 0 {
			indent = max(indentOf(s.text[s.lineStart:]), s.parent+1)
		}
		if indentOf(s.text[s.lineStart:]) < indent || s.atDocumentMarker() {
			return
		}
	}
}

func (s *tokenScanner) skipSpace() {
	for s.skipBlanks(); s.hasPrefix("#"); s.skipBlanks() {
		s.skipLine()
	}
}

func (s *tokenScanner) skipBlanks() {
	for s.offset < len(s.text) && s.blankAt(s.offset) {
		size := lineBreak(s.text[s.offset:])
		s.offset += max(size, 1)
		if size == 0 {
			continue
		}
		s.lineStart = s.offset
		if !s.inBrackets() {
			s.dropKey()
			s.mayBeKey = true
		}
	}
}

func (s *tokenScanner) skipLine() {
	for s.offset < len(s.text) && lineBreak(s.text[s.offset:]) == 0 {
		s.offset++
	}
}

func (s *tokenScanner) inBrackets() bool { return len(s.open) > 0 }

func (s *tokenScanner) hasPrefix(prefix string) bool {
	return bytes.HasPrefix(s.text[s.offset:], []byte(prefix))
}

func (s *tokenScanner) atBracketOrComma() bool {
	return strings.IndexByte(",[]{}", s.text[s.offset]) >= 0
}

func (s *tokenScanner) atIndicator(anyOf string) bool {
	return strings.IndexByte(anyOf, s.text[s.offset]) >= 0 && s.blankAt(s.offset+1)
}

func (s *tokenScanner) atDocumentMarker() bool {
	return s.offset == s.lineStart && (s.hasPrefix("---") || s.hasPrefix("...")) && s.blankAt(s.offset+len("---"))
}

func (s *tokenScanner) blankAt(i int) bool {
	return i >= len(s.text) || s.text[i] == ' ' || s.text[i] == '\t' || lineBreak(s.text[i:]) > 0
}

func indentOf(line []byte) int { return len(line) - len(bytes.TrimLeft(line, " ")) }

// lineBreak is the length of the line break that starts text, or 0.
func lineBreak(text []byte) int {
	if ' ' <= text[0] && text[0] <= '~' {
		return 0
	}
	for _, ending := range [...]string{"\n", "\r\n", "\r", "\u0085", "\u2028", "\u2029"} {
		if bytes.HasPrefix(text, []byte(ending)) {
			return len(ending)
		}
	}
	return 0
}
