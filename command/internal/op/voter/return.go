package voter

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// AwaitVotes waits until the servers on a node's host, if any, vote again. A node is ready
// 10 to 20 s before that.
func AwaitVotes(ctx context.Context, s wait.Session, node *model.Node) verdict.Verdict {
	names, err := expectedBack(ctx, s.Client, node)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if len(names) == 0 {
		return verdict.Passed()
	}
	s.Monitor = s.Monitor.Aside()
	prover := &Prover{Client: s.Client}
	var blind error
	v := s.Until(ctx, func(ctx context.Context, _ *observe.Observer) (v verdict.Verdict, err error) {
		count, err := prover.Count(ctx)
		if ledger.Unavailable(err) {
			blind = err
			return verdict.Passed(), nil
		}
		for _, name := range names {
			v.Add(quorum.Returned(count, name))
		}
		return v, err
	})
	if blind != nil {
		// Whoever goes next proves the servers for itself, so a weak token need not keep a node out.
		s.Monitor.Warn(verdict.Because(verdict.CodeVotePending, verdict.Subject{NodeID: node.ID, Server: names[0]},
			quorum.Named(names)+" may not vote yet", blind.Error()))
	}
	return v
}

// Beside names the servers that run on a node's host, if there are enough for their votes to matter.
func Beside(ctx context.Context, client *cluster.Client, node *model.Node) ([]string, error) {
	members, err := client.Members(ctx)
	if err != nil || (quorum.Count{Servers: members}).TooFew() {
		return nil, err
	}
	return aliveOn(members, node), nil
}

func aliveOn(members []model.Server, node *model.Node) (names []string) {
	for _, server := range quorum.OnHost(members, node) {
		if server.Status == model.MemberAlive {
			names = append(names, server.Name)
		}
	}
	return names
}

// StillVote proves that some servers, which have no cause to be away, are up and vote.
func StillVote(ctx context.Context, s wait.Session, names []string) verdict.Verdict {
	s.Monitor = s.Monitor.Aside()
	s.FailFast = true
	prover := &Prover{Client: s.Client}
	return s.Until(ctx, func(ctx context.Context, _ *observe.Observer) (v verdict.Verdict, err error) {
		count, err := prover.Count(ctx)
		for _, name := range names {
			v.Add(quorum.Sound(count, name))
		}
		return v, err
	})
}

// expectedBack names the servers that went with a node, or that run beside it now. One that
// was away for long is listed as having left, and is known only from its place.
func expectedBack(ctx context.Context, client *cluster.Client, node *model.Node) ([]string, error) {
	members, err := client.Members(ctx)
	if err != nil {
		return nil, err
	}
	names, err := keptFor(ctx, client, node.ID)
	if err != nil && !ledger.Unavailable(err) && !ledger.Unreadable(err) {
		return nil, err
	}
	if len(names) == 0 && (quorum.Count{Servers: members}).TooFew() {
		return nil, nil
	}
	names = append(names, aliveOn(members, node)...)
	slices.Sort(names)
	return slices.Compact(names), nil
}
