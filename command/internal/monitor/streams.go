package monitor

import (
	"bytes"
	"io"
	"os"

	"github.com/mitchellh/cli"
)

// Streams are a process's standard output and error. They are written in the
// background, so that a closed or unread one can neither stop a wait nor change
// its exit code.
type Streams struct {
	// Stdout and Stderr are the bare streams, for what is not a message.
	Stdout, Stderr io.Writer

	out, err *stream
}

// NewStreams wraps the two outputs.
func NewStreams(stdout, stderr io.Writer) *Streams {
	s := &Streams{Stdout: stdout, Stderr: stderr, out: newStream(stdout), err: newStream(stderr)}
	if sameFile(stdout, stderr) {
		// Two queues would reorder the lines.
		s.err = s.out
	}
	return s
}

// Ui gives the cli.Ui that writes to the streams.
func (s *Streams) Ui() cli.Ui {
	return &cli.ConcurrentUi{Ui: &cli.BasicUi{Writer: &wholeLines{to: s.out}, ErrorWriter: &wholeLines{to: s.err}}}
}

// Flush waits until everything so far has been written, or its reader has stalled.
func (s *Streams) Flush() { s.flush(nil) }

func (s *Streams) flush(abort <-chan struct{}) {
	s.out.flush(0, readerPatience, abort)
	if s.err != s.out {
		s.err.flush(0, readerPatience, abort)
	}
}

// wholeLines joins a line and its newline, which BasicUi writes apart. In a log
// that several processes share, another's line could come between them.
type wholeLines struct {
	to      io.Writer
	pending []byte
}

func (w *wholeLines) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	if !bytes.HasSuffix(p, []byte("\n")) {
		return len(p), nil
	}
	_, err := w.to.Write(w.pending)
	w.pending = w.pending[:0]
	return len(p), err
}

// errorStreamUi keeps standard output free for a command's data.
type errorStreamUi struct{ cli.Ui }

func (u errorStreamUi) Output(line string) { u.Error(line) }
func (u errorStreamUi) Info(line string)   { u.Error(line) }

func sameFile(a, b io.Writer) bool {
	stat := func(w io.Writer) os.FileInfo {
		if file, ok := w.(*os.File); ok {
			info, _ := file.Stat()
			return info
		}
		return nil
	}
	first := stat(a)
	second := stat(b)
	return first != nil && second != nil && os.SameFile(first, second)
}
