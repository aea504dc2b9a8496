package serverroll

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// forecaster is the crew of a rehearsal. It goes by autopilot's word.
type forecaster struct {
	Work
	outlook voter.Outlook
	// finished are the targets that an earlier process finished.
	finished []model.Target
	rows     [][]string
	found    verdict.Verdict
}

// Preview implements run.Work.
func (w Work) Preview(ctx context.Context, r *run.Run) (verdict.Verdict, error) {
	open := r.Targets(func(t model.Target) bool { return !t.Over() })
	if err := w.checkAgent(ctx, open); err != nil {
		return verdict.Verdict{}, err
	}
	outlook, err := voter.LookAtAll(ctx, w.Session.Client)
	if err != nil {
		return verdict.Verdict{}, err
	}
	outlook.Recorded = max(outlook.Recorded, r.Servers())
	atRest := r.AtRest()
	f := &forecaster{Work: w, outlook: outlook, finished: r.Watched(), found: verdict.Passed()}
	f.rows = [][]string{{"Server", "ID", "Address", "Version", "Role", "Forecast"}}
	v := r.Drive(ctx, f).Join(f.found)

	mon := w.Session.Monitor
	mon.Table(f.rows)
	if left := len(r.Targets(model.Target.Pending)); left > 0 && v.Outcome() == verdict.Done {
		mon.Tell(monitor.LimitLeaves(left, Noun))
	}
	mon.Warn(v.Warnings...)
	if err := f.warn(ctx, open); err != nil || w.Options.DryRun || !atRest {
		return v, err
	}
	var hosts []quorum.Departure
	for _, target := range open {
		hosts = append(hosts, quorum.Departure{Servers: []string{target.Name}})
	}
	return v, run.Refusal(outlook.EachSpared(ctx, w.Session, hosts))
}

// checkAgent refuses an agent, or a token, with which no server could be seen to stop.
func (w Work) checkAgent(ctx context.Context, open []model.Target) error {
	if err := w.Session.Client.CheckIsServer(ctx); err != nil || len(open) == 0 {
		return err
	}
	lifeline, err := w.Session.Client.OpenLifeline(ctx, open[0].Name)
	if err == nil {
		lifeline.Close()
	}
	return err
}

// warn tells of servers that are missing, and of those whose hosts run work.
func (f *forecaster) warn(ctx context.Context, open []model.Target) error {
	mon := f.Session.Monitor
	present := quorum.Present(f.outlook.Servers)
	if len(present) < f.outlook.Expected() {
		mon.Warn(verdict.Because(verdict.CodeServerDown, verdict.Subject{}, fmt.Sprintf(
			"Only %d of %d servers are there; the others are not rolled", len(present), f.outlook.Expected())))
	}
	nodes, err := f.Session.Client.Nodes(ctx)
	for _, node := range nodes {
		for _, server := range quorum.OnHost(present, node) {
			if !node.Unreachable() && slices.ContainsFunc(open, func(t model.Target) bool { return t.Name == server.Name }) {
				mon.Warn(verdict.Because(verdict.CodeServerRunsWork, verdict.Subject{Server: server.Name, NodeID: node.ID},
					fmt.Sprintf("Server %q also runs work, as node %q, which is not drained; for a hook that reboots, use node-roll",
						server.Name, node.Name)))
			}
		}
	}
	return err
}

func (f *forecaster) Choose(_ context.Context, candidates []model.Target, _ int) ([]model.Target, error) {
	return followerOf(f.outlook.Count, candidates), nil
}

func (f *forecaster) Watch(context.Context, bool) (map[string]verdict.Verdict, error) {
	return relapses(outright(sound(f.outlook.Count, f.finished)), f.finished)
}

// outright gives what a wait would end with if nothing changed.
func outright(now verdict.Verdict) verdict.Verdict {
	return now.Ripen(func(verdict.Key) time.Duration { return quorum.Promotion })
}

func (f *forecaster) Take(turn *run.Turn) run.Passage {
	server, _ := f.outlook.Find(turn.Before.Name)
	role := "follower"
	if server.Leader {
		role = "leader"
	}
	row := []string{server.Name, f.Session.Monitor.Names().ID(turn.Before.ID), server.Address, server.Version, role, ""}
	f.rows = append(f.rows, row)
	start := func(_ context.Context, phase model.Phase) (string, verdict.Verdict) {
		if phase != model.PhaseYielding {
			return "", verdict.Passed()
		}
		return f.foresee(server, turn.Before), verdict.Passed()
	}
	return &run.Foreseen{Turn: turn, Summary: &row[len(row)-1], Start: start}
}

// foresee notes what stands in a server's way, and gives that in a few words.
func (f *forecaster) foresee(server model.Server, target model.Target) string {
	v := f.outlook.ForServer(server.Name)
	if target.Pending() {
		v = v.Join(outright(sound(f.outlook.Count, []model.Target{target})))
	}
	f.found = f.found.Join(v)
	switch {
	case v.Outcome() != verdict.Done:
		return "fails: " + string(run.FirstCode(v))
	case f.outlook.TooFew():
		return "ends quorum until it is back"
	case server.Leader && !quorum.CanHandOver(server.Version):
		f.found.Warnings = append(f.found.Warnings, voter.Election(server.Name, "Nomad can hand leadership over only from 1.7"))
		return "can be spared, at the cost of an election"
	default:
		return "can be spared"
	}
}
