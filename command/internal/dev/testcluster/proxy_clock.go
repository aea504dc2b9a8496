package testcluster

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

// timestamp matches the two spellings of a time in Nomad's JSON, except zero. It also
// matches the start that a drain's metadata holds, with its key, so that this is left
// alone: it was written by the shifted clock already.
var timestamp = regexp.MustCompile(`"nomad-ext\.since":"[^"]+"|"2\d{3}-\d\d-\d\dT[^"]+"|:1\d{18}\b`)

// ShiftClock is a rewrite for Proxy.SetRewrite that moves every time in Nomad's
// answers, as if the whole cluster's clocks were ahead by d.
func ShiftClock(d time.Duration) func(*http.Response) error {
	return func(response *http.Response) error {
		response.Header.Set("Date", time.Now().Add(d).UTC().Format(http.TimeFormat))
		body, err := io.ReadAll(response.Body)
		response.Body = io.NopCloser(bytes.NewReader(timestamp.ReplaceAllFunc(body, func(match []byte) []byte {
			if nanoseconds, err := strconv.ParseInt(string(match[1:]), 10, 64); err == nil {
				return strconv.AppendInt([]byte(":"), nanoseconds+int64(d), 10)
			}
			var at time.Time
			if at.UnmarshalJSON(match) != nil {
				return match
			}
			return strconv.AppendQuote(nil, at.Add(d).Format(time.RFC3339Nano))
		})))
		return err
	}
}
