package llm

const (
	// maxDocumentBytes is the maximum size of a response body or stream event that is
	// buffered in full. For a larger one only the tail is kept, which is where
	// providers put the usage.
	maxDocumentBytes  = 1 << 20
	retainedTailBytes = 128 << 10
)

// A scanner splits a body into JSON documents. The body arrives in chunks that are split at
// arbitrary offsets.
type scanner interface {
	// scan adds the documents' bytes in p to d, and calls ended at the end of each document.
	scan(p []byte, d *document, ended func())
}

// newScanner selects the framing by a body's first byte, because handlers do not always set the Content-Type.
func newScanner(firstByte byte) scanner {
	switch firstByte {
	case '{', '[':
		return new(jsonScanner)
	case 0:
		return new(eventStreamScanner)
	}
	return new(sseScanner)
}

// document is one JSON value, or the end of one.
type document struct {
	content []byte
	dropped int64
}

func (d *document) add(p []byte) {
	if excess := len(d.content) + len(p) - maxDocumentBytes; excess > 0 {
		old := max(len(d.content)-max(retainedTailBytes-len(p), 0), 0)
		fresh := max(len(p)-maxDocumentBytes, 0)
		d.dropped += int64(old + fresh)
		d.content, p = append(d.content[:0], d.content[old:]...), p[fresh:]
	}
	d.content = append(d.content, p...)
}

// take empties d. content is valid until the next call of add.
func (d *document) take() (content []byte, dropped int64) {
	content, dropped = d.content, d.dropped
	*d = document{content: d.content[:0]}
	return content, dropped
}
