package cluster

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// maxRange keeps an answer well within MaxResponseBytes.
	maxRange = MaxResponseBytes / 2
	// heldBack is more than any error's text. An agent answers 200 and sends that text
	// as if it were data (1.11.3), so an answer's end counts only if its length is right.
	heldBack   = 8 << 10
	fileBuffer = 256 << 10
	// fileStall is how long an answer that has begun may stay silent.
	fileStall = 15 * time.Second
)

// ErrCutShort says that an answer ended before all that was asked for had come:
// the connection dropped, or the file has shrunk.
var ErrCutShort = errors.New("the answer was cut short")

// ReadFile copies up to length bytes of an allocation's file, from an offset, and
// gives how many it wrote. It may stop sooner without an error, and whatever it has
// written is the file's own, so a caller goes on from there. length is above zero.
func (c *Client) ReadFile(ctx context.Context, allocID, name string, offset, length int64, w io.Writer) (int64, error) {
	if length > heldBack {
		written, err := c.readRaw(ctx, allocID, name, offset, min(length, maxRange), w)
		if written > 0 || !errors.Is(err, ErrCutShort) {
			return written, err
		}
	}
	// Frames are slower, but tell an error from data of the same length, and say what
	// was wrong with a raw answer.
	data, err := c.readFramed(ctx, allocID, name, offset, min(length, heldBack))
	if err != nil {
		return 0, err
	}
	if len(data) == 0 {
		return 0, ErrCutShort
	}
	written, err := w.Write(data)
	return int64(written), err
}

func readingFile(allocID, name string) call {
	return call{what: fmt.Sprintf("read %q of allocation %q", name, model.Short(allocID)), needs: "read-fs in its namespace"}
}

// readFramed reads a few bytes of a file, or as many of them as it still has.
func (c *Client) readFramed(ctx context.Context, allocID, name string, offset, length int64) (data []byte, err error) {
	path := withParams("/v1/client/fs/stream/"+url.PathEscape(allocID),
		"path", name, "offset", strconv.FormatInt(offset, 10), "origin", "start", "follow", "false")
	err = c.do(ctx, readingFile(allocID, name), func(ctx context.Context) error {
		body, err := c.api.Raw().Response(path, uncompressed(ctx))
		if err != nil {
			return c.settleFileTrouble(err)
		}
		defer body.Close()
		data = nil
		for frames := json.NewDecoder(body); int64(len(data)) < length; {
			var frame struct{ Data []byte }
			err := frames.Decode(&frame)
			if _, isText := errors.AsType[*json.SyntaxError](err); isText {
				text, _ := io.ReadAll(io.LimitReader(io.MultiReader(frames.Buffered(), body), heldBack))
				return c.streamError(string(text))
			}
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				return err
			}
			data = append(data, frame.Data...)
		}
		return nil
	})
	return data[:min(int64(len(data)), length)], err
}

// streamError classifies the text that an agent sent in place of a file's frames.
func (c *Client) streamError(text string) error {
	failure := &Error{Body: text, Message: c.scrub(text)}
	switch {
	case FileTrouble(failure), DirectoryGone(failure):
		failure.Kind = Refused
	case Says(failure, "permission denied"), Says(failure, "acl token"):
		failure.Kind = Denied
	}
	return failure
}

// uncompressed switches gzip off: an agent compresses more slowly than it reads.
func uncompressed(ctx context.Context) *api.QueryOptions {
	options := &api.QueryOptions{Headers: map[string]string{"Accept-Encoding": "identity"}}
	return options.WithContext(ctx)
}

// readRaw copies a range of a file that is longer than heldBack.
func (c *Client) readRaw(ctx context.Context, allocID, name string, offset, length int64, w io.Writer) (int64, error) {
	// The answer outlives the attempt that opened it: a slow writer is no timeout.
	bodyCtx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	path := withParams("/v1/client/fs/readat/"+url.PathEscape(allocID),
		"path", name, "offset", strconv.FormatInt(offset, 10), "limit", strconv.FormatInt(length, 10))
	var body io.ReadCloser
	err := c.do(ctx, readingFile(allocID, name), func(attempt context.Context) (err error) {
		body, err = c.open(bodyCtx, attempt, path)
		return c.settleFileTrouble(err)
	})
	if err != nil {
		return 0, err
	}
	defer body.Close()
	// Closing reads on, which a silent connection would hold up.
	watchdog := time.AfterFunc(fileStall, crash.Guard(hangUp))
	defer watchdog.Reset(time.Second)
	written, err := copyExactly(w, watchedReader{body, watchdog}, length)
	if ctx.Err() != nil {
		return written, ctx.Err()
	}
	return written, err
}

// open sends a request whose answer may be read for as long as life lasts. Only the
// wait for its start ends with attempt.
func (c *Client) open(life, attempt context.Context, path string) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(life)
	detach := context.AfterFunc(attempt, crash.Guard(cancel))
	defer detach()
	return c.api.Raw().Response(path, uncompressed(ctx))
}

// watchedReader runs a timer only while it waits for data.
type watchedReader struct {
	reader   io.Reader
	watchdog *time.Timer
}

func (r watchedReader) Read(p []byte) (int, error) {
	r.watchdog.Reset(fileStall)
	defer r.watchdog.Stop()
	return r.reader.Read(p)
}

// copyExactly copies an answer that should be length bytes long. Of one that is not,
// it leaves out the end.
func copyExactly(w io.Writer, answer io.Reader, length int64) (written int64, err error) {
	size := int(min(length+heldBack, fileBuffer))
	buffered := bufio.NewReaderSize(io.LimitReader(answer, length+heldBack), size)
	for {
		data, readErr := buffered.Peek(size)
		whole := errors.Is(readErr, io.EOF) && written+int64(len(data)) == length
		if !whole {
			data = data[:max(len(data)-heldBack, 0)]
			// The last byte is kept for an answer that is whole.
			data = data[:min(int64(len(data)), length-written-1)]
		}
		n, err := w.Write(data)
		written += int64(n)
		switch {
		case err != nil || whole:
			return written, err
		case readErr != nil || n == 0:
			return written, ErrCutShort
		}
		_, _ = buffered.Discard(n)
	}
}
