package cluster

import (
	"bufio"
	"context"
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
	// heldBack is more than any error's text. An agent that fails in mid-answer adds
	// that text to the data, so the end of an answer counts only if its length is right.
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
	length = min(length, maxRange)
	// The answer outlives the attempt that opened it: a slow writer is no timeout.
	bodyCtx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	path := withParams("/v1/client/fs/readat/"+url.PathEscape(allocID),
		"path", name, "offset", strconv.FormatInt(offset, 10), "limit", strconv.FormatInt(length, 10))
	request := call{what: fmt.Sprintf("read %q of allocation %q", name, model.Short(allocID)), needs: "read-fs in its namespace"}
	var body io.ReadCloser
	err := c.do(ctx, request, func(attempt context.Context) (err error) {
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
	// An agent compresses more slowly than it reads.
	options := &api.QueryOptions{Headers: map[string]string{"Accept-Encoding": "identity"}}
	return c.api.Raw().Response(path, options.WithContext(ctx))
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
