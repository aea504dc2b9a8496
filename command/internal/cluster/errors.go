package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Kind classifies a failed request.
type Kind uint8

// The kinds of error.
const (
	// Passing errors are retried.
	Passing Kind = iota
	NotFound
	Denied
	TokenRejected
	Conflict
	// Refused is any other answer that will not change.
	Refused
	// Unreachable is a passing error that outlasted the retries.
	Unreachable
	// Unsupported is a request for something that this release of Nomad lacks.
	Unsupported
)

// Error is a failed request.
type Error struct {
	Kind    Kind
	Message string
	// Status is 0 if there was no answer.
	Status int
	Body   string
}

func (e *Error) Error() string { return e.Message }

// Code is the reason code under which the error is reported.
func (e *Error) Code() verdict.Code {
	switch e.Kind {
	case NotFound:
		return verdict.CodeNotFound
	case Denied:
		return verdict.CodeDenied
	case TokenRejected:
		return verdict.CodeTokenRejected
	case Unreachable, Passing:
		return verdict.CodeUnreachable
	case Unsupported:
		return verdict.CodeUnsupported
	default:
		return verdict.CodeAPIError
	}
}

// Is reports whether err is a failed request of one of the given kinds.
func Is(err error, kinds ...Kind) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && slices.Contains(kinds, failure.Kind)
}

// Says reports whether Nomad's answer to a failed request contains a phrase.
func Says(err error, phrase string) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && strings.Contains(strings.ToLower(failure.Body), strings.ToLower(phrase))
}

// Nomad answers 500 to any error that it has not classified, and 404 for a client
// that has yet to reconnect. These phrases, in lower case, tell them apart; the
// first match wins.
var knownPhrases = []struct {
	kind    Kind
	phrases []string
}{
	{Passing, []string{"no path to node", "no cluster leader", "leadership lost", "is not the leader", "not ready to serve"}},
	{TokenRejected, []string{"acl token expired", "acl token not found", "acl token is invalid", "acl token lookup failed",
		"failed to parse signed token", "invalid signature", "invalid claims", "failed to verify token", "allocation is terminal"}},
	// An allocation that the token may not read is "unknown"; an absent one is 404.
	{Denied, []string{"permission denied", "unknown allocation"}},
	{Conflict, []string{"enforcing job modify index", "enforcing version", "while it is draining"}},
	{NotFound, []string{"node not found", "no such file or directory", "cannot find the"}},
	{Refused, []string{
		"index error", "must be 36 characters", "no path to region", "error occurred", "errors occurred",
		"nonexistent namespace", "registration", "job_max_count", "acl support disabled",
	}},
}

var (
	noRoute = lazyPattern(`^[<{]|^not found\.?$|page not found|(^| )404( |$)`)
	// absence is how Nomad itself says that an object does not exist.
	absence = lazyPattern(
		`(?i)\b(node|alloc|allocation|job|job versions|eval|evaluation|deployment|variable|volume|plugin) not found`)
)

// lazyPattern compiles a pattern when it is first used, so that not every start pays for it.
func lazyPattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// classify turns what the api package returns into an Error.
func (c *Client) classify(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	answer, ok := errors.AsType[api.UnexpectedResponseError](err)
	if !ok {
		return &Error{Kind: transportKind(err), Message: c.scrub(transportMessage(err))}
	}
	failure := &Error{Status: answer.StatusCode(), Body: c.scrub(answer.Body())}
	failure.Message = fmt.Sprintf("HTTP %d: %s", failure.Status, failure.Body)
	body := strings.ToLower(failure.Body)
	for _, class := range knownPhrases {
		applies := class.kind == Passing || failure.Status == http.StatusInternalServerError || failure.Status == http.StatusForbidden
		if applies && slices.ContainsFunc(class.phrases, func(p string) bool { return strings.Contains(body, p) }) {
			failure.Kind = class.kind
			return failure
		}
	}
	status := failure.Status
	switch {
	case status == http.StatusNotFound && noRoute().MatchString(body):
		// That is a proxy with no route, and says nothing about the object.
		failure.Kind = Passing
	case status == http.StatusNotFound:
		failure.Kind = NotFound
	case status == http.StatusForbidden || status == http.StatusUnauthorized:
		failure.Kind = Denied
	case status == http.StatusConflict:
		failure.Kind = Conflict
	case status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		failure.Kind = Passing
	case status < http.StatusInternalServerError || status == http.StatusNotImplemented:
		failure.Kind = Refused
	}
	return failure
}

func transportKind(err error) Kind {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	text := err.Error()
	if badCertificate || errors.Is(err, errTooLarge) || errors.Is(err, http.ErrSchemeMismatch) ||
		(strings.Contains(text, "remote error: tls:") && strings.Contains(text, "certificate")) {
		return Refused
	}
	return Passing
}

// transportMessage drops the URL that net/http puts first, which can be long.
func transportMessage(err error) string {
	text := err.Error()
	if _, cause, found := strings.Cut(text, `": `); found && (strings.HasPrefix(text, `Get "`) || strings.HasPrefix(text, `Put "`)) {
		text = cause
	}
	switch {
	case strings.Contains(text, "context deadline exceeded"):
		return "no answer in time"
	case strings.HasPrefix(text, "invalid character"), strings.HasPrefix(text, "json:"):
		return "the answer is not Nomad's JSON: " + text
	default:
		return text
	}
}

// scrub makes somebody else's text fit for one line, without our token in it.
func (c *Client) scrub(text string) string {
	const maxLength = 300
	if c.config.Token != "" {
		text = strings.ReplaceAll(text, c.config.Token, "[token]")
	}
	text = strings.Join(strings.Fields(text), " ")
	if len(text) > maxLength {
		// The cause comes last, after a path that may be long.
		text = strings.ToValidUTF8(text[:maxLength/2]+"..."+text[len(text)-maxLength/2:], "")
	}
	return text
}
