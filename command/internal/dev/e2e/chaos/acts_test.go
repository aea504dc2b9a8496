package chaos

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// verb is what a command asked of Nomad.
type verb string

const (
	stopAlloc    verb = "stop"
	restartAlloc verb = "restart"
	drainNode    verb = "drain"
	closeNode    verb = "close"
	openNode     verb = "open"
	scaleJob     verb = "scale"
)

// act is a write that a command sent, as its proxy saw it. The subject is an
// allocation's, a node's or a job's ID.
type act struct {
	at      time.Duration
	verb    verb
	subject string
}

func parseAct(request *http.Request) (act, bool) {
	parts := strings.Split(request.URL.Path, "/")
	if len(parts) < 5 {
		return act{}, false
	}
	done := act{at: uptime(), verb: verb(parts[len(parts)-1]), subject: parts[len(parts)-2]}
	body, _ := io.ReadAll(request.Body)
	request.Body = io.NopCloser(bytes.NewReader(body))
	var asked struct {
		DrainSpec   *api.DrainSpec
		Eligibility string
	}
	_ = json.Unmarshal(body, &asked)
	switch {
	case asked.Eligibility == api.NodeSchedulingEligible:
		done.verb = openNode
	case asked.Eligibility == api.NodeSchedulingIneligible, done.verb == drainNode && asked.DrainSpec == nil:
		done.verb = closeNode
	}
	return done, slices.Contains([]verb{stopAlloc, restartAlloc, drainNode, closeNode, openNode, scaleJob}, done.verb)
}

// overhear notes what an attempt asks of Nomad, and kills it at its nth write, if n is not 0.
func (r *run) overhear(a *attempt, kill fatalWrite) func(http.ResponseWriter, *http.Request) bool {
	return func(_ http.ResponseWriter, request *http.Request) bool {
		// Compression would only cost time.
		request.Header.Del("Accept-Encoding")
		path := request.URL.Path
		if strings.HasSuffix(path, "/plan") {
			a.planned.Store(true)
			return false
		}
		if request.Method == http.MethodGet || strings.HasSuffix(path, "/signal") {
			return false
		}
		if int(a.writes.Add(1)) == kill.nth {
			r.journal.note("killed at %s", path)
			a.killed.Store(true)
			if !kill.applied {
				_ = a.process.Process.Kill()
				return true
			}
			time.AfterFunc(20*time.Millisecond, func() { _ = a.process.Process.Kill() })
		}
		if done, matters := parseAct(request); matters {
			r.journal.note("%s asks to %s %s", a.name(), done.verb, r.nameOf(done.subject))
			a.mu.Lock()
			defer a.mu.Unlock()
			a.acts = append(a.acts, done)
		}
		return false
	}
}

func (r *run) nameOf(id string) string {
	for _, agent := range r.cluster.Clients {
		if agent.NodeID == id {
			return agent.Name
		}
	}
	if r.job(id) != nil {
		return id
	}
	return short(id)
}

// lastAct gives the attempt's latest act on a subject, up to a time.
func (a *attempt) lastAct(until time.Duration, subject string, verbs ...verb) (act, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, done := range slices.Backward(a.acts) {
		if done.at <= until && done.subject == subject && slices.Contains(verbs, done.verb) {
			return done, true
		}
	}
	return act{}, false
}

// stop is a main task that was told to stop because of an act.
type stop struct {
	// position is that of its line in the journal.
	position int
	instance *instance
	by       *attempt
	cause    act
}

// stops traces each stop in the journal to the act that caused it, and leaves out those
// that somebody else may have caused.
func (r *run) stops(s sight) []stop {
	var all []stop
	for position, l := range s.lines {
		if l.what != stopping || l.task != mainTask {
			continue
		}
		found := stop{position: position, instance: find(s.instances, l.alloc)}
		trace := func(subject string, verbs ...verb) {
			for _, a := range r.launched() {
				if done, did := a.lastAct(l.at, subject, verbs...); did && done.at > found.cause.at {
					found.by = a
					found.cause = done
				}
			}
		}
		trace(l.alloc, stopAlloc, restartAlloc)
		if found.by == nil && !r.othersStop(s, l.job) {
			trace(l.job, scaleJob)
			trace(r.agent(l.node).NodeID, drainNode)
		}
		if found.by != nil && !r.roundBegan(found.cause.at, l.at) {
			all = append(all, found)
		}
	}
	return all
}

// roundBegan reports whether the cluster came to rest between two times, so that what was
// asked at the first had no more effect at the second.
func (r *run) roundBegan(after, before time.Duration) bool {
	return slices.ContainsFunc(r.launched(), func(a *attempt) bool { return after < a.round && a.round <= before })
}

func (r *run) othersStop(s sight, jobID string) bool {
	return r.scenario.drain.attach ||
		s.saw(0, jobID, newVersion, brokenVersion, jobStopped, jobPurged, nodeDrained, spareDrained, disconnects)
}
