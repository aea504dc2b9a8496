package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// LogStream is one of a task's two outputs.
type LogStream string

// A task's outputs.
const (
	Stderr LogStream = "stderr"
	Stdout LogStream = "stdout"
)

// LogFrame is a piece of one of the files into which an output is rotated.
type LogFrame struct {
	File string
	Data []byte
}

// Logs reads about limit bytes of an output, from an offset into its oldest kept
// file, or back from its end if the offset is negative. It does not follow: a
// connection for each task would not be bounded.
func (c *Client) Logs(
	ctx context.Context, a *model.Allocation, task string, stream LogStream, offset int64, limit int,
) (frames []LogFrame, err error) {
	origin := "start"
	if offset < 0 {
		origin = "end"
		offset = -offset
	}
	path := withParams("/v1/client/fs/logs/"+url.PathEscape(a.ID), "namespace", a.Namespace, "task", task, "type", string(stream),
		"origin", origin, "offset", strconv.FormatInt(offset, 10), "follow", "false")
	request := call{what: fmt.Sprintf("read the logs of allocation %q", model.Short(a.ID)), needs: "read-logs", brief: forwarded / 5}
	err = c.do(ctx, request, func(ctx context.Context) error {
		body, err := c.api.Raw().Response(path, new(api.QueryOptions).WithContext(ctx))
		if err != nil {
			return err
		}
		defer body.Close()
		frames = nil
		decoder := json.NewDecoder(body)
		for size := 0; size < limit; {
			var frame LogFrame
			if err := decoder.Decode(&frame); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
			if len(frame.Data) > 0 {
				frames = append(frames, frame)
				size = size + len(frame.Data)
			}
		}
		return nil
	})
	return frames, err
}
