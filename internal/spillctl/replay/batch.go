package replay

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// recordHeaderBytes is the size of a record's time and length. Its length-prefixed values follow.
const recordHeaderBytes = 12

// batch is a set of records that are sorted together in memory.
type batch struct {
	packed []byte
	// Nearly all of a log is in order, so only the late records need sorting.
	inOrder, late []entry
}

type entry struct {
	at         int64
	start, end uint32
}

func (b *batch) add(at int64, values []string) {
	start := len(b.packed)
	b.packed = append(binary.LittleEndian.AppendUint64(b.packed, uint64(at)), 0, 0, 0, 0)
	for _, value := range values {
		b.packed = append(binary.AppendUvarint(b.packed, uint64(len(value))), value...)
	}
	binary.LittleEndian.PutUint32(b.packed[start+8:], uint32(len(b.packed)-start-recordHeaderBytes))
	if e, n := (entry{at, uint32(start), uint32(len(b.packed))}), len(b.inOrder); n == 0 || at >= b.inOrder[n-1].at {
		b.inOrder = append(b.inOrder, e)
	} else {
		b.late = append(b.late, e)
	}
}

// drain appends the records to sorted in order, and empties the batch.
func (b *batch) drain(sorted []byte) []byte {
	slices.SortFunc(b.late, entry.compare)
	late := b.late
	// Each late record precedes some in-order record, so the loop consumes all of them.
	for _, e := range b.inOrder {
		for ; len(late) > 0 && late[0].compare(e) < 0; late = late[1:] {
			sorted = append(sorted, b.packed[late[0].start:late[0].end]...)
		}
		sorted = append(sorted, b.packed[e.start:e.end]...)
	}
	b.packed, b.inOrder, b.late = b.packed[:0], b.inOrder[:0], b.late[:0]
	return sorted
}

func (e entry) compare(other entry) int {
	if e.at != other.at {
		return cmp.Compare(e.at, other.at)
	}
	return cmp.Compare(e.start, other.start)
}
