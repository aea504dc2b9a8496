package chaos

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// skew is how the clocks of a seed disagree.
type skew struct {
	// cluster is how far all of Nomad is ahead of the machine that runs the commands.
	cluster time.Duration
	// gateway is how far the agent or load balancer at -address is ahead of the rest. Each
	// command goes through another, and every other one is behind instead.
	gateway time.Duration
}

var (
	// A check's result has its time in seconds.
	checkTime = regexp.MustCompile(`("Timestamp":)(\d{10})\b`)
	// A variable's own times are Nomad's, while those in its items are the command's.
	variableTime = regexp.MustCompile(`("(?:Create|Modify)Time":)(\d{19})\b`)
)

// rewrite shifts the times in the answers to the nth command.
func (k skew) rewrite(nth int) func(*http.Response) error {
	gateway := k.gateway * time.Duration(1-nth%2*2)
	return func(response *http.Response) error {
		err := k.shiftBody(response)
		response.Header.Set("Date", time.Now().Add(k.cluster+gateway).UTC().Format(http.TimeFormat))
		return err
	}
}

func (k skew) shiftBody(response *http.Response) error {
	path := response.Request.URL.Path
	isStream := slices.ContainsFunc([]string{"/monitor", "/stream", "/fs/logs/"}, func(part string) bool {
		return strings.Contains(path, part)
	})
	switch {
	case k.cluster == 0 || isStream:
		return nil
	case strings.HasPrefix(path, "/v1/var"):
		return addTo(response, variableTime, int64(k.cluster))
	case strings.HasSuffix(path, "/checks"):
		return addTo(response, checkTime, int64(k.cluster/time.Second))
	default:
		return testcluster.ShiftClock(k.cluster)(response) //nolint:bodyclose // the proxy closes it
	}
}

func addTo(response *http.Response, field *regexp.Regexp, amount int64) error {
	body, err := io.ReadAll(response.Body)
	response.Body = io.NopCloser(bytes.NewReader(field.ReplaceAllFunc(body, func(match []byte) []byte {
		parts := field.FindSubmatch(match)
		number, _ := strconv.ParseInt(string(parts[2]), 10, 64)
		return strconv.AppendInt(slices.Clone(parts[1]), number+amount, 10)
	})))
	return err
}
