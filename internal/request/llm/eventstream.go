package llm

import "encoding/binary"

// A message of application/vnd.amazon.eventstream has a prelude, headers, a payload and a checksum.
// The prelude has the message's length, the headers' length and a checksum, of 4 bytes each.
const (
	eventPreludeBytes  = 12
	eventChecksumBytes = 4
)

// eventStreamScanner extracts the payloads of an AWS event stream.
type eventStreamScanner struct {
	prelude [eventPreludeBytes]byte
	// offset is the number of bytes of the current message that have been scanned.
	offset int64
}

func (s *eventStreamScanner) scan(p []byte, d *document, ended func()) {
	for len(p) > 0 {
		if s.offset < eventPreludeBytes {
			n := copy(s.prelude[s.offset:], p)
			p, s.offset = p[n:], s.offset+int64(n)
			continue
		}
		length := max(int64(binary.BigEndian.Uint32(s.prelude[:])), eventPreludeBytes)
		payloadStart := eventPreludeBytes + int64(binary.BigEndian.Uint32(s.prelude[4:]))
		n := min(int64(len(p)), length-s.offset)
		if start, end := max(payloadStart-s.offset, 0), min(length-eventChecksumBytes-s.offset, n); start < end {
			d.add(p[start:end])
		}
		p, s.offset = p[n:], s.offset+n
		if s.offset == length {
			s.offset = 0
			ended()
		}
	}
}
