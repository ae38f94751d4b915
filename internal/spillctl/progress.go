package spillctl

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/mattn/go-isatty"
)

const (
	// Work that ends within progressDelay shows no bar.
	progressDelay    = 500 * time.Millisecond
	progressInterval = 100 * time.Millisecond
	progressWidth    = 30
)

// progress draws a progress bar if the output is a terminal.
type progress struct {
	out   io.Writer // nil unless it is a terminal
	next  time.Time
	drawn bool
	// read and size are byte totals over all watched readers.
	read, size  int64
	sizeUnknown bool
}

func newProgress(out io.Writer) *progress {
	if !isTerminal(out) {
		out = nil
	}
	return &progress{out: out, next: time.Now().Add(progressDelay)}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}

// show draws the bar. A total of 0 means that done is a byte count with an unknown total.
func (p *progress) show(label string, done, total int64) {
	if p.out == nil || time.Now().Before(p.next) {
		return
	}
	p.next, p.drawn = time.Now().Add(progressInterval), true
	if total == 0 {
		fmt.Fprintf(p.out, "\r\x1b[K%s %d MiB", label, done>>20)
		return
	}
	share := min(float64(done)/float64(total), 1) // a log may grow while it is read
	filled := int(share * progressWidth)
	fmt.Fprintf(p.out, "\r\x1b[K%-9s %s%s %3.0f%%", label, strings.Repeat("█", filled), strings.Repeat("░", progressWidth-filled), share*100)
}

func (p *progress) erase() {
	if p.drawn {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

// watch returns a reader that reports the progress of reading r.
func (p *progress) watch(r io.Reader) io.Reader {
	var info os.FileInfo
	if file, ok := r.(*os.File); ok {
		info, _ = file.Stat()
	}
	if info != nil && info.Mode().IsRegular() && !p.sizeUnknown {
		p.size += info.Size()
	} else {
		p.size, p.sizeUnknown = 0, true
	}
	return watchedReader{r, p}
}

type watchedReader struct {
	io.Reader
	bar *progress
}

func (w watchedReader) Read(b []byte) (int, error) {
	n, err := w.Reader.Read(b)
	w.bar.read += int64(n)
	w.bar.show("reading", w.bar.read, w.bar.size)
	return n, err
}
