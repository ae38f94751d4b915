package llm

// jsonScanner extracts the outermost objects from one JSON object, from newline-delimited objects,
// or from an array of objects. The decoder of encoding/json cannot do this, because it needs a
// blocking reader and buffers each string in full.
type jsonScanner struct {
	depth             int
	inString, escaped bool
}

func (s *jsonScanner) scan(p []byte, d *document, ended func()) {
	start := 0
	for i, c := range p {
		switch {
		case s.escaped:
			s.escaped = false
		case s.inString:
			s.escaped, s.inString = c == '\\', c != '"'
		case c == '{':
			if s.depth == 0 {
				start = i
			}
			s.depth++
		case s.depth == 0:
		case c == '"':
			s.inString = true
		case c == '}':
			s.depth--
			if s.depth == 0 {
				d.add(p[start : i+1])
				ended()
			}
		}
	}
	if s.depth > 0 {
		d.add(p[start:])
	}
}
