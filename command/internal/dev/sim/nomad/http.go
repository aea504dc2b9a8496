package nomad

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// Request is one call of the HTTP API.
type Request struct {
	// Agent is the node whose agent is asked, or nil for a server.
	Agent  *Node
	Method string
	URL    *url.URL
	Token  string
	Body   []byte
}

// Response is the answer to a Request.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
	// Lasts is set for a stream, which repeats its body each second for as long as that holds.
	Lasts func() bool
}

// request is a Request as handlers see it.
type request struct {
	Request
	// id is what stands for the route's star.
	id     string
	params url.Values
	// probing is set when only the reply's indexes are wanted.
	probing bool
}

func (r *request) namespace() string { return cmp.Or(r.params.Get("namespace"), api.DefaultNamespace) }

func (r *request) covers(namespace string) bool {
	return r.namespace() == api.AllNamespacesNamespace || r.namespace() == namespace
}

// reply is a handler's answer.
type reply struct {
	// status is 0 for 200.
	status int
	// text is an error's. Without it, value is sent as JSON.
	text  string
	value any
	index uint64
	// rows changes with what was read. A blocking query sleeps until it does.
	rows uint64
	next string
	// takes is how long the answer is held back, and never that it does not come.
	takes time.Duration
	never bool
	lasts func() bool
}

func refuse(status int, format string, values ...any) reply {
	return reply{status: status, text: fmt.Sprintf(format, values...)}
}

// fail is Nomad's answer to any error that it has not classified.
func fail(format string, values ...any) reply {
	return refuse(http.StatusInternalServerError, format, values...)
}

// missing is the answer for an object that does not exist, on which a query can block.
func (c *Cluster) missing(noun string, t table) reply {
	return reply{status: http.StatusNotFound, text: noun + " not found", index: c.tables[t]}
}

// gap refuses something that Nomad has and the simulation lacks.
func (c *Cluster) gap(what string) reply {
	c.Gaps = append(c.Gaps, what)
	return refuse(http.StatusNotImplemented, "not simulated: %s", what)
}

type handler func(*Cluster, *request) reply

// withBody makes a handler of a function that takes the decoded body.
func withBody[T any](handle func(*Cluster, *request, *T) reply) handler {
	return func(c *Cluster, r *request) reply {
		body := new(T)
		if err := json.Unmarshal(r.Body, body); err != nil {
			return refuse(http.StatusBadRequest, "%v", err)
		}
		return handle(c, r, body)
	}
}

// Serve takes in a request, and calls answer at once, in a later event, or never.
func (c *Cluster) Serve(raw Request, answer func(Response)) {
	r := &request{Request: raw, params: raw.URL.Query()}
	if refusal, refused := c.needsLeader(r); refused {
		c.send(r, refusal, answer)
		return
	}
	handle := c.route(r)
	after, _ := strconv.ParseUint(r.params.Get("index"), 10, 64)
	if r.Method == http.MethodGet && after > 0 {
		if now := c.probe(handle, r); now.index <= after && (now.status == 0 || now.status == http.StatusNotFound) {
			c.park(&parkedQuery{request: r, handle: handle, answer: answer, after: after, rows: now.rows})
			return
		}
	}
	c.send(r, handle(c, r), answer)
}

func (c *Cluster) send(r *request, re reply, answer func(Response)) {
	if re.never {
		return
	}
	clock := c.DateClock
	if r.Agent != nil {
		clock = r.Agent.Clock
	}
	response := Response{Status: cmp.Or(re.status, http.StatusOK), Body: []byte(re.text), Header: http.Header{
		"Date":                {time.Now().Add(clock + re.takes).UTC().Format(http.TimeFormat)},
		"X-Nomad-Index":       {strconv.FormatUint(re.index, 10)},
		"X-Nomad-Lastcontact": {"0"},
		"X-Nomad-Knownleader": {"true"},
	}}
	response.Lasts = re.lasts
	if re.next != "" {
		response.Header.Set("X-Nomad-NextToken", re.next)
	}
	if re.value != nil {
		response.Body = encode(re.value)
	}
	if re.takes > 0 {
		c.After(re.takes, func() { answer(response) })
		return
	}
	answer(response)
}

// encoder writes a value's JSON when that is wanted, and faster than package json would.
type encoder func() []byte

func encode(value any) []byte {
	if own, ok := value.(encoder); ok {
		return own()
	}
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

// parkedQuery is a blocking query that waits.
type parkedQuery struct {
	request     *request
	handle      handler
	answer      func(Response)
	after, rows uint64
	// probed is the index of the state that it was last held against.
	probed uint64
	ended  bool
}

func (c *Cluster) probe(handle handler, r *request) reply {
	probing := *r
	probing.probing = true
	return handle(c, &probing)
}

func (c *Cluster) park(q *parkedQuery) {
	wait, _ := time.ParseDuration(q.request.params.Get("wait"))
	wait = min(cmp.Or(wait, 5*time.Minute), 5*time.Minute)
	jitter := time.Duration(c.Chance(uint64(time.Now().UnixNano()), 0) % uint64(wait/16+1))
	q.probed = c.index
	c.parked = append(c.parked, q)
	c.After(wait+jitter, func() { c.unpark(q) })
}

func (c *Cluster) unpark(q *parkedQuery) {
	if !q.ended {
		q.ended = true
		c.send(q.request, q.handle(c, q.request), q.answer)
	}
}

// wake ends the blocking queries whose rows have changed, each in an event of its own.
func (c *Cluster) wake() {
	c.parked = slices.DeleteFunc(c.parked, func(q *parkedQuery) bool {
		if q.ended || q.probed == c.index {
			return q.ended
		}
		q.probed = c.index
		now := c.probe(q.handle, q.request)
		woken := now.rows != q.rows && now.index > q.after
		if woken {
			c.After(0, func() { c.unpark(q) })
		}
		return woken
	})
}

// route finds a request's handler, and fills in its ID.
func (c *Cluster) route(r *request) handler {
	method := r.Method
	if method == http.MethodPost {
		method = http.MethodPut
	}
	path := strings.TrimPrefix(r.URL.Path, "/v1/")
	for _, candidate := range routes {
		if candidate.method != method {
			continue
		}
		prefix, suffix, starred := strings.Cut(candidate.path, "*")
		rest, begins := strings.CutPrefix(path, prefix)
		id, ends := strings.CutSuffix(rest, suffix)
		if begins && ends && starred == (id != "") {
			r.id = id
			return guarded(candidate.needs, candidate.handle)
		}
	}
	return func(c *Cluster, r *request) reply { return c.gap(r.Method + " " + r.URL.Path) }
}
