package llm

import "bytes"

const dataField = "data:"

// sseScanner extracts the data of server-sent events.
type sseScanner struct {
	// matched is the length of the line's prefix that matches dataField, or -1 if the
	// line is another field.
	matched int
	afterCR bool
}

func (s *sseScanner) scan(p []byte, d *document, ended func()) {
	for len(p) > 0 {
		c := p[0]
		afterCR := s.afterCR
		s.afterCR = c == '\r'
		switch {
		case c == '\n' && afterCR:
		case c == '\n' || c == '\r':
			if s.matched == 0 {
				ended()
			} else if s.matched == len(dataField) {
				d.add([]byte{'\n'})
			}
			s.matched = 0
		case s.matched < 0 || s.matched == len(dataField):
			end := bytes.IndexAny(p, "\r\n")
			if end < 0 {
				end = len(p)
			}
			if s.matched > 0 {
				d.add(p[:end])
			}
			p = p[end:]
			continue
		case c == dataField[s.matched]:
			s.matched++
		default:
			s.matched = -1
		}
		p = p[1:]
	}
}
