package cluster

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// agentDeadline bounds a request that a server hands to a client. It is tried once:
	// callers poll, and one dead client must not hold up the rest.
	agentDeadline = 5 * time.Second
	// tooManyToDie ready nodes do not all fall silent together while none answers.
	tooManyToDie = 5
	// outOfReachFor is how long agents are left alone once none can be reached.
	outOfReachFor = 5 * time.Minute
	// nobody is the ID of no node or allocation.
	nobody = "00000000-0000-0000-0000-000000000000"
)

// AgentAnswer is the outcome of asking a node's agent whether it is there.
type AgentAnswer struct {
	// Fault is why it did not answer, and empty if it did.
	Fault string
	// OutOfReach is set if the fault lies on our side, and says nothing of the agent.
	OutOfReach bool
	// Clock is the time on its node. It is zero for a token without node:read.
	Clock time.Time
}

// agentReach is what a process has learnt about its way to the agents.
type agentReach struct {
	// answered is set once any has, and hostsDenied once the token was refused node:read.
	answered, hostsDenied atomic.Bool
	closed                atomic.Pointer[closure]
}

// closure says that no agent could be reached at one time.
type closure struct {
	cause  string
	at     time.Time
	cutOff time.Duration
}

// AskAgents asks the agent of each allocation's node, through the servers. A dead host
// reads "ready" until its heartbeat lapses, and this is the earliest sign of it.
func (c *Client) AskAgents(ctx context.Context, allocations []*model.Allocation) ([]AgentAnswer, error) {
	answers := make([]AgentAnswer, len(allocations))
	ask := func(from, to int) error {
		return Each(ctx, allocations[from:to], func(ctx context.Context, i int, a *model.Allocation) error {
			answers[from+i], _ = c.probeAgent(ctx, a.NodeID, a.ID)
			return ctx.Err()
		})
	}
	asked := 0
	if !c.agents.answered.Load() && c.whyOutOfReach() == "" {
		asked = min(len(allocations), tooManyToDie)
		if err := ask(0, asked); err != nil {
			return nil, err
		}
		c.tryReach(ctx, allocations[:asked])
	}
	cause := c.whyOutOfReach()
	if cause == "" {
		return answers, ask(asked, len(allocations))
	}
	for i := range answers {
		answers[i] = AgentAnswer{Fault: cause, OutOfReach: true}
	}
	return answers, ctx.Err()
}

// probeAgent asks for the host's statistics, which carry its clock. A token without
// node:read asks for those of no task of an allocation, which takes only read-job.
func (c *Client) probeAgent(ctx context.Context, nodeID, allocID string) (AgentAnswer, *Error) {
	ctx, cancel := context.WithTimeout(ctx, agentDeadline)
	defer cancel()
	ofHost := !c.agents.hostsDenied.Load()
	q := query[model.HostStats]{path: withParams("/v1/client/stats", "node_id", nodeID), small: true}
	if !ofHost {
		q.path = withParams("/v1/client/allocation/"+url.PathEscape(allocID)+"/stats", "task", noSuchTask)
	}
	stats, err := q.once(ctx, c, api.QueryOptions{})
	if err == nil {
		c.agents.answered.Store(true)
		if stats.value.Timestamp == 0 {
			return AgentAnswer{}, nil
		}
		return AgentAnswer{Clock: time.Unix(0, stats.value.Timestamp)}, nil
	}
	failure := c.classify(err)
	if failure.Kind == Denied && ofHost {
		c.agents.hostsDenied.Store(true)
		return c.probeAgent(ctx, nodeID, allocID)
	}
	return AgentAnswer{Fault: failure.Message, OutOfReach: failure.Status == http.StatusForbidden}, failure
}

// tryReach finds out whether some agents that gave no answer are silent, or out of reach.
func (c *Client) tryReach(ctx context.Context, silent []*model.Allocation) {
	if c.agents.answered.Load() || len(silent) == 0 {
		return
	}
	cause := ""
	// A server answers this itself, unless something in between keeps such requests from it.
	_, failure := c.probeAgent(ctx, nobody, nobody)
	switch {
	case failure == nil:
	case !Says(failure, "unknown node") && !Says(failure, "unknown allocation"):
		cause = failure.Message
	case c.countSilent(ctx, silent) >= tooManyToDie:
		cause = "the servers have a connection to none of those that were tried"
	}
	if cause != "" && ctx.Err() == nil {
		c.agents.closed.Store(&closure{cause: cause, at: time.Now(), cutOff: c.CutOff()})
	}
}

// countSilent asks a few more ready nodes, if the token may list them. It gives 0 if any answers.
func (c *Client) countSilent(ctx context.Context, silent []*model.Allocation) int {
	ids := map[string]bool{}
	for _, a := range silent {
		ids[a.NodeID] = true
	}
	others, _ := nodesQuery("filter", `Status == "ready"`, "per_page", strconv.Itoa(tooManyToDie)).get(ctx, c)
	others = slices.DeleteFunc(others[:min(len(others), tooManyToDie)], func(node *model.Node) bool { return ids[node.ID] })
	_ = Each(ctx, others, func(ctx context.Context, _ int, node *model.Node) error {
		_, _ = c.probeAgent(ctx, node.ID, nobody)
		return nil
	})
	if c.agents.answered.Load() {
		return 0
	}
	return len(ids) + len(others)
}

// whyOutOfReach is empty unless no agent can be reached from here. A finding from
// around an outage of Nomad itself does not count.
func (c *Client) whyOutOfReach() string {
	closed := c.agents.closed.Load()
	if closed == nil || c.agents.answered.Load() || time.Since(closed.at) > outOfReachFor || closed.cutOff != c.CutOff() {
		return ""
	}
	return closed.cause
}

// Age is how long ago the client was made, which is when its command began.
func (c *Client) Age() time.Duration { return time.Since(c.began) }
