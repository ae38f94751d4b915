package replay

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// blockBytes is the read size for a run.
const blockBytes = 32 << 10

// run is a sorted sequence of records. It holds a buffer only from its first record to its last.
type run struct {
	// at is the time of the next record.
	at      int64
	order   int
	content io.Reader
	// block and text hold the same bytes, so that values are substrings of one string.
	block    []byte
	text     string
	consumed int
}

// ensureBuffered reads until block holds n unconsumed bytes.
func (r *run) ensureBuffered(n int) error {
	if len(r.block)-r.consumed >= n {
		return nil
	}
	left := r.block[r.consumed:]
	block := slices.Grow(append(r.block[:0], left...), max(n, blockBytes)-len(left))
	read, err := io.ReadAtLeast(r.content, block[len(left):cap(block)], n-len(left))
	r.block = block[:len(left)+read]
	r.text, r.consumed = string(r.block), 0
	return err
}

func (r *run) next(values []string) (more bool, err error) {
	if err = r.ensureBuffered(recordHeaderBytes); err == nil {
		err = r.ensureBuffered(recordHeaderBytes + int(binary.LittleEndian.Uint32(r.block[r.consumed+8:])))
	}
	if err != nil {
		return false, err
	}
	at := r.consumed + recordHeaderBytes
	for i := range values {
		length, n := binary.Uvarint(r.block[at:])
		values[i], at = r.text[at+n:at+n+int(length)], at+n+int(length)
	}
	r.consumed = at
	if err = r.ensureBuffered(recordHeaderBytes); errors.Is(err, io.EOF) && len(r.block) == 0 {
		r.block, r.text = nil, ""
		return false, nil
	} else if err != nil {
		return false, err
	}
	r.at = int64(binary.LittleEndian.Uint64(r.block[r.consumed:]))
	return true, nil
}

// runs is a min-heap, ordered by the time of each run's next record.
type runs []*run

func (h runs) Len() int      { return len(h) }
func (h runs) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h runs) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].order < h[j].order
}
func (h *runs) Push(r any) { *h = append(*h, r.(*run)) }
func (h *runs) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
