package quorum

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// Silence is how long a server may fail to store a write before it counts as down.
	// One that is up takes 3 s at most to show it.
	Silence = 15 * time.Second
	// Promotion is how long one that is up may be without a vote. It takes 10 to 20 s.
	Promotion = 90 * time.Second
)

// Departure is a host that wants to go.
type Departure struct {
	// Servers names those on it.
	Servers []string
	NodeID  string
	// Others are the hosts that may go already, and those that asked before it, in their order.
	Others []Other
	// Granted is set if it was told before that it may go. It then waits for no other host,
	// since that may be waiting for it.
	Granted bool
	// Patience, if it is longer than Silence, is how long the servers may be too few.
	Patience time.Duration
}

// Other is another host that may take servers away.
type Other struct {
	model.ServerAbsence
	// Why says what it is waiting for, as a sentence.
	Why string
}

func (d Departure) subject() verdict.Subject {
	return verdict.Subject{NodeID: d.NodeID, Server: d.Servers[0]}
}

// Named words some servers at the start of a sentence.
func Named(servers []string) string {
	quoted := make([]string, len(servers))
	for i, name := range servers {
		quoted[i] = strconv.Quote(name)
	}
	if len(servers) == 1 {
		return "Server " + quoted[0]
	}
	return "Servers " + strings.Join(quoted, ", ")
}

// MayGo judges whether the other voters are a majority without a host, and without those
// that go before it.
func MayGo(c Count, d Departure) verdict.Verdict {
	before, why := c.before(d.Others)
	away := slices.Concat(d.Servers, before)
	if c.Allows(away) {
		return verdict.Of(verdict.Done, verdict.Reason{Subject: d.subject(), Message: fmt.Sprintf(
			"%s can be spared: %d of %d servers stay", Named(d.Servers), c.staying(away, c.Votes), c.Expected())})
	}

	votesOrReturns := func(server model.Server) bool { return c.Votes(server) || slices.Contains(before, server.Name) }
	if c.staying(d.Servers, votesOrReturns) >= c.Majority() && !d.Granted {
		turn := verdict.Because(verdict.CodeQuorumTurn, d.subject(), Named(d.Servers)+" cannot be spared until another is back", why...)
		return verdict.Verdict{Parts: []verdict.Part{verdict.Part{Reason: turn}.AsNotable().Polled()}}
	}

	grace := max(Silence, d.Patience)
	if c.staying(away, c.up) >= c.Majority() {
		grace = max(grace, Promotion)
	}
	message := fmt.Sprintf("%s may go once %d others are seen to vote", Named(d.Servers), c.Majority())
	pending := verdict.Because(verdict.CodeQuorumPending, d.subject(), message, slices.Concat(c.troubles(d.Servers), why)...)
	part := verdict.Part{Reason: pending, Quiet: true, Poll: true}
	part = part.Lapses(grace, verdict.Failed, verdict.CodeQuorumShort, c.shortage(d, away))
	return verdict.Verdict{Parts: []verdict.Part{part}}
}

// before gives the servers of the hosts that go first. One that is still waiting counts
// only if it could go now: otherwise it could keep out the very host that must be mended.
func (c Count) before(others []Other) (away, why []string) {
	for _, granted := range []bool{true, false} {
		for _, other := range others {
			with := slices.Concat(away, other.Servers)
			if other.Granted == granted && (granted || c.Allows(with)) {
				away = with
				why = append(why, other.Why)
			}
		}
	}
	return away, why
}

func (c Count) shortage(d Departure, away []string) string {
	return fmt.Sprintf("%s cannot be spared: %d of %d servers would be left, and quorum takes %d",
		Named(d.Servers), c.staying(away, c.Votes), c.Expected(), c.Majority())
}

// Foresee gives what MayGo would end with if nothing changed, by autopilot's word.
// A wait for another host is a warning.
func Foresee(c Count, d Departure) verdict.Verdict {
	c.Forecast = true
	v := verdict.Passed()
	if c.TooFew() {
		v.Warnings = []verdict.Reason{Unprotected(c, d)}
		return v
	}
	part := MayGo(c, d).Parts[0]
	switch {
	case part.State == verdict.Done:
	case part.Lapse == nil:
		part.Message = "Forecast: " + part.Message
		v.Warnings = []verdict.Reason{part.Reason}
	default:
		return verdict.Of(verdict.Failed,
			verdict.Because(part.Lapse.Code, part.Subject, "Forecast: "+part.Lapse.Message, part.Details...))
	}
	return v
}

// Unprotected is the warning for a host that goes although the servers are too few.
func Unprotected(c Count, d Departure) verdict.Reason {
	return verdict.Because(verdict.CodeQuorumUnprotected, d.subject(),
		fmt.Sprintf("%s cannot stop without the loss of quorum, as the region has only %s",
			Named(d.Servers), verdict.Plural(c.Expected(), "server")),
		"Until it is back, Nomad schedules nothing and does not answer. Running work goes on.")
}

// Back judges whether a server is up, has caught up and votes.
func Back(c Count, name string) verdict.Part {
	subject := verdict.Subject{Server: name}
	server, known := c.Find(name)
	trouble := c.trouble(server)
	switch {
	case !known:
		trouble = "is not known to the others"
	case trouble == "" && (server.Status != model.MemberAlive || !c.Healthy(server)):
		trouble = "is not healthy yet"
	case trouble == "":
		return verdict.Part{State: verdict.Done, Reason: verdict.Reason{Subject: subject}}
	}
	pending := verdict.Because(verdict.CodeVotePending, subject, fmt.Sprintf("Server %q %s", name, trouble))
	return verdict.Part{Reason: pending}.Polled()
}

// Returned is Back, with a word when it is done.
func Returned(c Count, name string) verdict.Part {
	part := Back(c, name)
	if part.State == verdict.Done {
		server, _ := c.Find(name)
		part.Message = fmt.Sprintf("Server %q has caught up and votes, on Nomad %s", name, server.Version)
	}
	return part
}

// Sound is Back for a server that has no cause to be away, and fails if it stays so.
func Sound(c Count, name string) verdict.Part {
	part := Back(c, name)
	if part.State == verdict.Done {
		return part
	}
	grace := Silence
	if server, _ := c.Find(name); c.up(server) {
		grace = Promotion
	}
	return part.QuietIf(true).Lapses(grace, verdict.Failed, verdict.CodeServerDown, part.Message)
}
