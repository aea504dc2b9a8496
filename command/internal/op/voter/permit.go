package voter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Terms are what a run knows about the servers, and a single command does not.
type Terms struct {
	// Recorded is how many there were when the run began.
	Recorded int
	// Done names those that it has finished, which are the first choice to lead.
	Done []string
	// Patience is how long they may be too few, if longer than usual.
	Patience time.Duration
	// Prover, if set, has just counted them, for a host that goes at once. Each new proof takes 2 s.
	Prover *Prover
}

// Permit is a host's leave to take its servers away. It must be kept or released.
// That of a plain client does nothing.
type Permit struct {
	session   wait.Session
	holder    model.Holder
	terms     Terms
	departure quorum.Departure
	watcher   *lease.Watcher[model.ServerAbsence]
	// held is nil until the host has a place, and if it needs none.
	held *lease.Held[model.ServerAbsence]
	// count is the last look at the servers.
	count quorum.Count
	// inherited is set once its place stands for one that an earlier process kept.
	inherited bool
}

// ForNode waits until the servers on a node's host, if any, can be spared. A refusal comes
// after no write but the barrier. The result is nil unless the verdict is done.
func ForNode(ctx context.Context, s wait.Session, node *model.Node, holder model.Holder, terms Terms) (*Permit, verdict.Verdict) {
	members, err := s.Client.Members(ctx)
	if err != nil {
		return nil, wait.Failed(ctx, err)
	}
	departure := quorum.Departure{Servers: quorum.Names(quorum.OnHost(members, node)), NodeID: node.ID}
	return (&Permit{session: s, holder: holder, terms: terms, departure: departure}).ask(ctx, members)
}

// ForServer is ForNode for one server, whose name then owns the place.
func ForServer(ctx context.Context, s wait.Session, name string, holder model.Holder, terms Terms) (*Permit, verdict.Verdict) {
	members, err := s.Client.Members(ctx)
	if err != nil {
		return nil, wait.Failed(ctx, err)
	}
	departure := quorum.Departure{Servers: []string{name}}
	return (&Permit{session: s, holder: holder, terms: terms, departure: departure}).ask(ctx, members)
}

func (p *Permit) owner() string { return cmp.Or(p.departure.NodeID, p.departure.Servers[0]) }

func (p *Permit) prover() *Prover { return cmp.Or(p.terms.Prover, &Prover{Client: p.session.Client}) }

func (p *Permit) ask(ctx context.Context, members []model.Server) (*Permit, verdict.Verdict) {
	if len(p.departure.Servers) == 0 {
		return p, verdict.Passed()
	}
	servers, err := p.session.Client.Servers(ctx)
	blind := cluster.Is(err, cluster.Denied)
	if blind {
		servers = members
	} else if err != nil {
		return nil, wait.Failed(ctx, err)
	}
	p.watcher = places.Watch(p.session.Client)
	count := quorum.Count{Servers: servers, Recorded: p.terms.Recorded}
	if count.TooFew() {
		all, err := p.watcher.Look(ctx, observe.New(p.session.Client))
		if err != nil && !ledger.Unavailable(err) && !ledger.Unreadable(err) {
			return nil, wait.Failed(ctx, err)
		}
		count = withAbsent(count, all)
	}
	if count.TooFew() {
		p.session.Monitor.Warn(quorum.Unprotected(count, p.departure))
		return p, verdict.Passed()
	}
	if blind {
		return nil, verdict.Of(verdict.Failed, unseen(p.departure))
	}
	p.session.Monitor = p.session.Monitor.Aside()
	p.departure.Patience = p.terms.Patience
	prover := p.prover()
	v := p.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		return p.advance(ctx, o, prover)
	})
	if v.Outcome() != verdict.Done {
		p.Release(ctx)
		return nil, v
	}
	p.departure.Granted = true
	return p, v
}

// unseen refuses a token that cannot see which servers vote.
func unseen(d quorum.Departure) verdict.Reason {
	return verdict.Because(verdict.CodeDenied, verdict.Subject{NodeID: d.NodeID, Server: d.Servers[0]},
		fmt.Sprintf("%s would stop too, and the token cannot see whether the others keep quorum", quorum.Named(d.Servers)),
		`Add this to its policy: operator { policy = "read" }`)
}

// advance judges, and brings the host's place into line with the verdict. It judges again
// after each write, so that of two hosts that write at once, at least one sees the other.
func (p *Permit) advance(ctx context.Context, o *observe.Observer, prover *Prover) (verdict.Verdict, error) {
	for {
		v, err := p.judge(ctx, o, prover)
		if err != nil {
			return v, err
		}
		granted := v.Outcome() == verdict.Done
		switch {
		case p.held == nil && (granted || v.Has(verdict.CodeQuorumTurn)):
			note := model.ServerAbsence{
				Servers: p.departure.Servers, NodeID: p.departure.NodeID, Expected: p.count.Expected(), Granted: granted,
			}
			p.held, err = places.Enter(ctx, p.watcher, place{Owner: p.owner(), Holder: p.holder, Note: note})
		case p.held != nil && p.held.Place().Note.Granted != granted:
			err = p.held.Change(ctx, func(own *place) { own.Note.Granted = granted })
		default:
			return v, nil
		}
		if err != nil {
			return v, err
		}
		o.View.Expire()
	}
}

func (p *Permit) judge(ctx context.Context, o *observe.Observer, prover *Prover) (v verdict.Verdict, err error) {
	session := ""
	if p.held != nil {
		session = p.held.Place().Session
		if err := p.held.Prove(ctx); err != nil {
			return v, err
		}
	}
	p.count, err = prover.Count(ctx)
	if err != nil {
		return v, err
	}
	all, err := p.watcher.Look(ctx, o)
	p.count.Recorded = p.terms.Recorded
	p.count = withAbsent(p.count, all)
	p.departure.Others = others(all, p.owner(), session)
	return quorum.MayGo(p.count, p.departure), err
}

// Placed reports whether the host has a place. A nil permit has none, and may be used like any other.
func (p *Permit) Placed() bool { return p != nil && p.held != nil }

// Confirm is for just before the host goes, which may be long after it asked. It proves anew
// that the others keep quorum, hands leadership over, and makes the place outlast this process.
func (p *Permit) Confirm(ctx context.Context) verdict.Verdict {
	if !p.Placed() {
		return verdict.Passed()
	}
	var proof wait.Proof
	for {
		v := p.prove(ctx)
		if v.Outcome() == verdict.Done && p.count.Leads(p.departure.Servers) && p.handOver(ctx) {
			v = p.prove(ctx)
		}
		if v.Outcome() != verdict.Done {
			return v
		}
		proof.Renew()
		if err := p.keep(ctx); err != nil {
			return wait.Failed(ctx, err)
		}
		if !proof.Lapsed() {
			return v
		}
	}
}

func (p *Permit) prove(ctx context.Context) verdict.Verdict {
	prover := p.prover()
	return p.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		v, err := p.judge(ctx, o, prover)
		if v.Outcome() == verdict.Done {
			// That has been said.
			v = verdict.Passed()
		}
		return v, err
	})
}

// handOver reports whether leadership has moved. Where it cannot, the cost is some seconds
// without a leader, which is no reason to refuse.
func (p *Permit) handOver(ctx context.Context) bool {
	heir, found := p.count.Heir(p.departure, p.terms.Done)
	if !found {
		return false
	}
	err := p.session.Client.Write().TransferLeadership(ctx, heir)
	if err == nil {
		p.session.Monitor.Tell(monitor.LeadershipMoved(heir.Name))
	} else if ctx.Err() == nil {
		p.session.Monitor.Warn(Election(p.departure.Servers[0], err.Error()))
	}
	// An answer that was lost may hide a change of leader.
	return !cluster.Is(err, cluster.Denied, cluster.Unsupported)
}

// Election is the warning for a leader that stops without having handed over.
func Election(server, why string) verdict.Reason {
	return verdict.Because(verdict.CodeElection, verdict.Subject{Server: server},
		fmt.Sprintf("Server %q leads, so there will be an election when it stops, and some seconds without writes", server), why)
}

// keep replaces any place that an earlier process kept for the host.
func (p *Permit) keep(ctx context.Context) error {
	if err := p.held.Change(ctx, func(own *place) { own.Kept = true }); err != nil {
		return err
	}
	return places.Amend(ctx, p.session.Client, func(stored []place) []place {
		return slices.DeleteFunc(stored, func(other place) bool {
			earlier := other.Owner == p.owner() && other.Kept && (other.Session == "" || host.Of(ctx).Exited(other.Holder))
			p.inherited = p.inherited || earlier
			return earlier
		})
	})
}

// Leave ends this process's part. After Confirm the place stays the host's.
func (p *Permit) Leave(ctx context.Context) { p.end(ctx, (*lease.Held[model.ServerAbsence]).Leave) }

// Release gives the place back, for a host that does not go after all or is back.
func (p *Permit) Release(ctx context.Context) {
	if p.Placed() && p.inherited && p.departure.NodeID != "" {
		// An earlier drain has called the node safe. The place ends once that takes work.
		p.Leave(ctx)
		return
	}
	p.end(ctx, (*lease.Held[model.ServerAbsence]).Release)
}

// end needs no answer from Nomad: a place that is not kept lapses with its process, and one
// that is says how to end it.
func (p *Permit) end(ctx context.Context, giveUp func(*lease.Held[model.ServerAbsence], context.Context) error) {
	if !p.Placed() {
		return
	}
	ctx, cancel := wait.Tidy(ctx, quorum.Silence/3)
	defer cancel()
	_ = giveUp(p.held, ctx)
}
