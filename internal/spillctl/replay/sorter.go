package replay

import (
	"bytes"
	"container/heap"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sync/errgroup"
)

// defaultBatchBytes is how much is sorted in memory at a time.
const defaultBatchBytes = 2 << 20

// sorter is a stable external merge sort that passes records to a player in time order.
//
// Each batch is sorted and written to a temporary file as a run, and the runs are merged. Records before
// the newest run are played while the log is still being read. If a later run starts before the played
// time, playback restarts after all runs are written.
type sorter struct {
	batchBytes int
	player     *player
	filling    *batch
	// spilling runs the goroutine that writes the previous batch.
	spilling errgroup.Group

	// That goroutine owns the fields below, and the player, while it runs.
	idle     *batch
	sorted   []byte
	file     *os.File
	size     int64
	sections []section
	merging  runs
	// needsRestart is set if a record is earlier than one that was already played.
	needsRestart bool
}

// section is the storage location of a run.
type section struct {
	first        int64
	in           io.ReaderAt
	offset, size int64
}

func newSorter(batchBytes int, p *player) *sorter {
	return &sorter{batchBytes: batchBytes, player: p, filling: new(batch), idle: new(batch)}
}

func (s *sorter) add(at int64, values []string) error {
	s.filling.add(at, values)
	if len(s.filling.packed) < s.batchBytes {
		return nil
	}
	if err := s.spilling.Wait(); err != nil {
		return err
	}
	s.filling, s.idle = s.idle, s.filling
	s.spilling.Go(s.spill)
	return nil
}

func (s *sorter) spill() (err error) {
	s.sorted = s.idle.drain(s.sorted[:0])
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "spillctl-replay-"); err == nil {
			// A log may contain credentials. Unlink the file now, where the system allows it, so that a
			// crash does not leave it on disk.
			_ = os.Remove(s.file.Name())
		}
	}
	if err == nil {
		_, err = s.file.Write(s.sorted)
	}
	if err != nil {
		return fmt.Errorf("cannot use a temporary file to put the log in order (TMPDIR says where): %w", err)
	}
	s.size += int64(len(s.sorted))
	return s.addRun(s.file, s.size-int64(len(s.sorted)))
}

// addRun registers s.sorted, which is stored in in at offset, and plays the records before it.
func (s *sorter) addRun(in io.ReaderAt, offset int64) error {
	first := int64(binary.LittleEndian.Uint64(s.sorted))
	s.sections = append(s.sections, section{first, in, offset, int64(len(s.sorted))})
	s.needsRestart = s.needsRestart || first < s.player.now.Wall
	if s.needsRestart {
		return nil
	}
	err := s.playUntil(first)
	s.merge(len(s.sections) - 1)
	return err
}

func (s *sorter) merge(i int) {
	from := s.sections[i]
	heap.Push(&s.merging, &run{at: from.first, order: i, content: io.NewSectionReader(from.in, from.offset, from.size)})
}

func (s *sorter) playUntil(end int64) error {
	for len(s.merging) > 0 && s.merging[0].at <= end {
		r := s.merging[0]
		at := r.at
		more, err := r.next(s.player.values)
		if err != nil {
			return fmt.Errorf("cannot read back the temporary file: %w", err)
		}
		if err := s.player.play(at); err != nil {
			return err
		}
		if !more {
			heap.Pop(&s.merging)
		} else if r.at != at {
			heap.Fix(&s.merging, 0)
		}
	}
	return nil
}

// finish plays the remaining records, and calls progress periodically.
func (s *sorter) finish(progress func(done int)) error {
	if err := s.spilling.Wait(); err != nil {
		return err
	}
	s.player.progress = progress
	s.sorted = s.filling.drain(s.sorted[:0])
	if len(s.sorted) > 0 {
		if err := s.addRun(bytes.NewReader(s.sorted), 0); err != nil {
			return err
		}
	}
	if s.needsRestart {
		if err := s.player.reset(); err != nil {
			return err
		}
		s.merging = nil
		for i := range s.sections {
			s.merge(i)
		}
	}
	return s.playUntil(math.MaxInt64)
}

func (s *sorter) close() {
	_ = s.spilling.Wait()
	if s.file != nil {
		s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
