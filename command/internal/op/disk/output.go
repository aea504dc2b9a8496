package disk

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// incompleteSuffix marks an archive that is well formed but lacks something.
	incompleteSuffix = ".incomplete"
	outputBuffer     = 64 << 10
)

// Output is where an archive goes. Its errors are reasons.
type Output struct {
	buffer *bufio.Writer
	// file is nil for a stream, which takes the data as it comes.
	file *os.File
	name string
	// stream feeds the goroutine that writes to a stream, which tells ended when it has.
	stream *io.PipeWriter
	ended  chan error
}

// ToStream gives an Output that writes straight to w. A reader that has stopped
// reading holds it up only until ctx ends.
func ToStream(ctx context.Context, w io.Writer) *Output {
	return toStream(ctx, func(data io.Reader) error {
		_, err := io.CopyBuffer(w, data, make([]byte, outputBuffer))
		return err
	})
}

func toStream(ctx context.Context, consume func(io.Reader) error) *Output {
	reader, writer := io.Pipe()
	o := &Output{buffer: bufio.NewWriterSize(writer, outputBuffer), stream: writer, ended: make(chan error, 2)}
	context.AfterFunc(ctx, crash.Guard(func() {
		reader.CloseWithError(ctx.Err())
		o.ended <- ctx.Err()
	}))
	crash.Go(func() {
		err := consume(reader)
		reader.CloseWithError(err)
		o.ended <- err
	})
	return o
}

// ToFile gives an Output that takes its name only once it is whole. A device or a
// named pipe, which must not be replaced, is written to as a stream.
func ToFile(ctx context.Context, name string) (*Output, error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// It is new.
	case err != nil:
		return nil, outputFailure(err)
	case info.IsDir():
		return nil, outputFailure(errors.New(name + " is a directory"))
	case !info.Mode().IsRegular():
		return toStream(ctx, func(data io.Reader) error { return writeSpecial(name, data) }), nil
	default:
		name, err = filepath.EvalSymlinks(name)
		if err != nil {
			return nil, outputFailure(err)
		}
	}
	file, err := os.CreateTemp(filepath.Dir(name), ".nomad-ext-*.part")
	if err != nil {
		return nil, outputFailure(&fs.PathError{Op: "create", Path: name, Err: errors.Unwrap(err)})
	}
	return &Output{buffer: bufio.NewWriterSize(file, outputBuffer), file: file, name: name}, nil
}

func writeSpecial(name string, data io.Reader) error {
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, data)
	return errors.Join(err, file.Close())
}

func outputFailure(err error) error {
	if err == nil {
		return nil
	}
	return verdict.Because(verdict.CodeOutputFailed, verdict.Subject{}, "Cannot write the archive: "+err.Error())
}

func (o *Output) Write(p []byte) (int, error) {
	n, err := o.buffer.Write(p)
	return n, outputFailure(err)
}

// Finish ends an archive that is well formed, and gives the name of its file, which
// is the one asked for only if it is whole. A stream has none.
func (o *Output) Finish(whole bool) (name string, err error) {
	if err := o.buffer.Flush(); err != nil {
		return "", outputFailure(err)
	}
	if o.file == nil {
		_ = o.stream.Close()
		return "", outputFailure(<-o.ended)
	}
	// The node may be wiped on the strength of this file.
	if err := errors.Join(o.file.Sync(), o.file.Close()); err != nil {
		return "", outputFailure(err)
	}
	name = o.name
	if !whole {
		name += incompleteSuffix
	}
	if err := os.Rename(o.file.Name(), name); err != nil {
		return "", outputFailure(err)
	}
	return name, nil
}

// Discard removes what an Output that was not finished has written to a file.
func (o *Output) Discard() {
	if o.file == nil {
		_ = o.stream.Close()
		return
	}
	_ = o.file.Close()
	_ = os.Remove(o.file.Name())
}
