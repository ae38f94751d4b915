package llm

import (
	"encoding/binary"
	"slices"
)

// The bits of the first two bytes of a WebSocket frame (RFC 6455, 5.2).
const (
	finalFragmentBit = 0x80
	controlFrameBit  = 0x08
	maskBit          = 0x80
	shortLengthMask  = 0x7f
	// These short lengths announce a length of 2 or 8 bytes.
	length16, length64 = 126, 127
	maskingKeyBytes    = 4
)

// frameScanner extracts the messages from one direction of a WebSocket that has no extensions.
// WebSocket libraries cannot do this, because they own the connection and answer control frames.
type frameScanner struct {
	// header is the part of the current frame's header that has been scanned.
	header []byte
	// offset is the number of bytes of the current frame's payload that have been scanned.
	offset   uint64
	unmasked []byte
}

func (s *frameScanner) scan(p []byte, d *document, ended func()) {
	for len(p) > 0 {
		length, maskingKey, complete := parseFrameHeader(s.header)
		if complete {
			n := min(uint64(len(p)), length-s.offset)
			s.addPayload(d, p[:n], maskingKey)
			p, s.offset = p[n:], s.offset+n
		} else {
			s.header, p = append(s.header, p[0]), p[1:]
			length, _, complete = parseFrameHeader(s.header)
		}
		if !complete || s.offset < length {
			continue
		}
		endsMessage := s.header[0]&(finalFragmentBit|controlFrameBit) == finalFragmentBit
		s.header, s.offset = s.header[:0], 0
		if endsMessage {
			ended()
		}
	}
}

func (s *frameScanner) isBetweenFrames() bool { return len(s.header) == 0 }

func (s *frameScanner) addPayload(d *document, payload, maskingKey []byte) {
	switch {
	case s.header[0]&controlFrameBit != 0:
	case len(maskingKey) == 0:
		d.add(payload)
	default:
		s.unmasked = slices.Grow(s.unmasked[:0], len(payload))
		for i, c := range payload {
			s.unmasked = append(s.unmasked, c^maskingKey[(s.offset+uint64(i))%maskingKeyBytes])
		}
		d.add(s.unmasked)
	}
}

// parseFrameHeader returns complete as false for a proper prefix of a header.
func parseFrameHeader(header []byte) (payloadLength uint64, maskingKey []byte, complete bool) {
	if len(header) < 2 {
		return 0, nil, false
	}
	payloadLength, rest := uint64(header[1]&shortLengthMask), header[2:]
	switch {
	case payloadLength == length16 && len(rest) >= 2:
		payloadLength, rest = uint64(binary.BigEndian.Uint16(rest)), rest[2:]
	case payloadLength == length64 && len(rest) >= 8:
		payloadLength, rest = binary.BigEndian.Uint64(rest), rest[8:]
	case payloadLength >= length16:
		return 0, nil, false
	}
	return payloadLength, rest, header[1]&maskBit == 0 || len(rest) == maskingKeyBytes
}
