package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// reportLag is how far the servers may be behind a client that is connected. From 1.6
	// it holds back a change in a task's state for up to a second.
	reportLag = 1250 * time.Millisecond
	// agentsPerRound bounds the agents that are asked again, since each may cost a whole deadline.
	agentsPerRound = 4
)

// agentRecord is the last word from one node's agent.
type agentRecord struct {
	answer cluster.AgentAnswer
	// epoch is the view's at askedAt.
	askedAt time.Time
	epoch   int
	// changed is when it fell quiet, or ceased to be. It is zero if it never was.
	changed time.Time
}

func (r *agentRecord) quiet() bool { return r.answer.Fault != "" && !r.answer.OutOfReach }

func (r *agentRecord) dueAt() time.Time {
	if r.quiet() {
		return r.askedAt.Add(rereadAfter)
	}
	return r.askedAt.Add(restAfter)
}

// readAgents asks each node's agent once: when it is first needed, to confirm an ending,
// and a few at a time in between.
func (o *Observer) readAgents(ctx context.Context, wants []judge.WantVitals) error {
	var unread, due []*model.Allocation
	seen := map[string]bool{}
	for _, want := range wants {
		a := want.Allocation
		r := o.vitals.agents[a.NodeID]
		switch {
		case seen[a.NodeID]:
		case r == nil, r.epoch != o.View.Epoch() && !r.quiet():
			unread = append(unread, a)
		case time.Now().After(r.dueAt()):
			due = append(due, a)
		}
		seen[a.NodeID] = true
	}
	slices.SortStableFunc(due, func(a, b *model.Allocation) int {
		return o.vitals.agents[a.NodeID].dueAt().Compare(o.vitals.agents[b.NodeID].dueAt())
	})
	unread = append(unread, due[:min(len(due), agentsPerRound)]...)
	answers, err := o.client.AskAgents(ctx, unread)
	if err != nil {
		return err
	}
	for i, a := range unread {
		last := cmp.Or(o.vitals.agents[a.NodeID], &agentRecord{})
		next := &agentRecord{answer: answers[i], askedAt: time.Now(), epoch: o.View.Epoch(), changed: last.changed}
		if next.quiet() != last.quiet() {
			next.changed = next.askedAt
		}
		o.vitals.agents[a.NodeID] = next
	}
	return nil
}

// agentReport tells of a node whose agent has been asked.
func (o *Observer) agentReport(nodeID string) judge.AgentReport {
	r := o.vitals.agents[nodeID]
	report := judge.AgentReport{Fault: r.answer.Fault}
	switch {
	case r.quiet():
		report.State = judge.AgentQuiet
		report.QuietFor = r.askedAt.Sub(r.changed)
	case o.Waits && min(o.client.Age(), time.Since(r.changed)) < reportLag:
		report.State = judge.AgentAhead
		o.View.WakeAt(time.Now().Add(reportLag - min(o.client.Age(), time.Since(r.changed))))
	case r.answer.OutOfReach:
		report.State = judge.AgentOutOfReach
	}
	return report
}

// clock is the time on the node, or zero if its agent has not told.
func (r *agentRecord) clock() time.Time {
	if r.answer.Clock.IsZero() {
		return time.Time{}
	}
	return r.answer.Clock.Add(time.Since(r.askedAt))
}
