package roll

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// maxPreviewed bounds the plans that are made before a run.
const maxPreviewed = 100

// forecaster is the crew of a rehearsal, against the cluster as it is now.
type forecaster struct {
	chooser
	loads map[string]load
	// finished are the nodes that an earlier process finished, until they have been judged.
	finished []model.Target
	// batches are those of untouched nodes, and rows has a row of the table by node ID.
	batches [][]load
	table   [][]string
	rows    map[string][]string
	number  int
	// returning is set if a node that is out of service now would be back by the time that
	// the untouched ones are drained.
	returning bool
	// plans is what the plans have found, and obstacles what else would refuse a node.
	plans, obstacles verdict.Verdict
}

// Preview implements run.Work.
func (w *Work) Preview(ctx context.Context, r *run.Run) (verdict.Verdict, error) {
	f := &forecaster{
		chooser: chooser{Work: w, run: r, observer: observe.New(w.session.Client)}, rows: map[string][]string{},
		table:    [][]string{{"Batch", "Node", "ID", "Allocations", "Afterwards", "Plan"}},
		finished: r.Watched(), plans: verdict.Passed(), obstacles: verdict.Passed(),
	}
	atRest := r.AtRest()
	if err := f.read(ctx); err != nil {
		return verdict.Verdict{}, err
	}
	v := r.Drive(ctx, f)
	if err := f.planAll(ctx); err != nil {
		return v, err
	}
	left := r.Targets(model.Target.Pending)
	if v.Outcome() != verdict.Done {
		for _, target := range left {
			f.addRow(target, "")[planColumn] = "not reached"
		}
	}
	mon := w.session.Monitor
	mon.Table(f.table)
	if v.Outcome() == verdict.Done && len(left) > 0 {
		mon.Tell(monitor.LimitLeaves(len(left), Noun))
	}
	nodes := nodesOf(slices.Concat(f.batches...))
	mon.Warn(costOf(w.options, len(left)+len(nodes))...)
	if w.options.DryRun {
		return v.Join(f.plans).Join(f.obstacles).Join(f.servers.EachForeseen(nodes)), ctx.Err()
	}

	// A real run only warns of a plan, since it plans again at each turn. And it must not leave
	// a node that it has begun out of service for another's sake.
	mon.Warn(fit.Risks(f.plans)...)
	if !atRest {
		return v, ctx.Err()
	}
	if f.obstacles.Outcome() != verdict.Done {
		return v, run.Refusal(f.obstacles)
	}
	return v, run.Refusal(f.servers.EachProved(ctx, w.session, nodes))
}

// read reads the nodes that are still to do, and refuses what would fail at any node's turn.
func (f *forecaster) read(ctx context.Context) error {
	client := f.session.Client
	o := &f.options.Drain
	if err := hold.CheckReadable(ctx, client, hold.AnyNode); cluster.Is(err, cluster.Denied) {
		return hold.Denial()
	}
	open := f.run.Targets(func(t model.Target) bool { return !t.Over() || t.Failure != "" })
	f.loads = f.selected
	if f.loads == nil {
		loads, err := f.loadsOf(ctx, open)
		if err != nil {
			return err
		}
		f.loads = map[string]load{}
		for _, l := range loads {
			f.loads[l.node.ID] = l
		}
	}
	loads := f.known(open)
	for _, l := range loads {
		if err := drain.RefuseFromInside(ctx, l.node, l.allocations, o.DrainGoal()); err != nil {
			return err
		}
	}
	err := access.CheckNames(ctx, client, o.Consent)
	if err == nil {
		f.servers, err = voter.Look(ctx, client, nodesOf(loads))
		f.servers.Recorded = f.run.Servers()
	}
	if err == nil && len(o.AcceptedDisks) > 0 {
		// The same command may name a disk of a node that is done by now.
		nodes := nodesOf(loads)
		for _, target := range f.run.Targets(model.Target.Over) {
			nodes = append(nodes, &model.Node{ID: target.ID, Name: target.Name})
		}
		o.AcceptedDisks, err = disk.ResolveAccepted(ctx, client, nodes, o.AcceptedDisks)
	}
	// Asking about the token takes a request that looks like a write, which a dry run spares.
	if err != nil || f.options.DryRun {
		return err
	}
	lacks, err := o.Lacks(ctx, client, allocationsOf(loads))
	refusal := verdict.Passed()
	for _, lack := range lacks {
		refusal.Add(verdict.Part{Reason: lack, State: verdict.Failed})
	}
	return cmp.Or(err, run.Refusal(refusal))
}

func (f *forecaster) known(targets []model.Target) (loads []load) {
	for _, target := range targets {
		loads = append(loads, f.loads[target.ID])
	}
	return loads
}

func (f *forecaster) Choose(ctx context.Context, candidates []model.Target, size int) ([]model.Target, error) {
	batch, err := f.pick(ctx, f.known(candidates), size)
	if len(batch) > 0 {
		f.number++
	}
	if len(batch) > 0 && candidates[0].Pending() {
		f.batches = append(f.batches, batch)
	}
	return targetsOf(f.run, batch), err
}

func (f *forecaster) Watch(ctx context.Context, _ bool) (map[string]verdict.Verdict, error) {
	finished := f.finished
	f.finished = nil
	if !f.options.DryRun || f.options.Drain.Retire {
		return nil, nil
	}
	return f.judgeFinished(ctx, finished, func(ctx context.Context, _ model.Target, step observe.Step) verdict.Verdict {
		now, err := f.session.Once(ctx, step)
		return fleet.Prospects(now).Join(wait.FailedIf(ctx, err))
	})
}

const (
	afterwardsColumn = 4
	planColumn       = 5
)

func (f *forecaster) addRow(target model.Target, batch string) []string {
	l := f.loads[target.ID]
	row := []string{batch, target.Name, f.session.Monitor.Names().ID(target.ID), strconv.Itoa(len(l.services)), "in service", ""}
	switch {
	case l.gone || f.options.Drain.Retire:
		row[afterwardsColumn] = "purged"
	case !l.node.Eligible():
		row[afterwardsColumn] = "ineligible"
	}
	f.table = append(f.table, row)
	f.rows[target.ID] = row
	return row
}

func (f *forecaster) Take(turn *run.Turn) run.Passage {
	target := turn.Before
	row := f.addRow(target, strconv.Itoa(f.number))
	return &run.Foreseen{
		Turn: turn, Summary: &row[planColumn], Real: &passage{crew: &crew{Work: f.Work, run: f.run}, turn: turn},
		Start: func(ctx context.Context, phase model.Phase) (string, verdict.Verdict) {
			v, err := f.start(ctx, f.loads[target.ID], phase)
			return "not planned yet", v.Join(wait.FailedIf(ctx, err))
		},
	}
}

// start foresees how a node goes on from a phase. An untouched one is planned later, with its batch.
func (f *forecaster) start(ctx context.Context, l load, phase model.Phase) (verdict.Verdict, error) {
	v := verdict.Passed()
	target := f.run.Target(l.node.ID)
	if successor, err := f.reinstalled(ctx, target); err != nil || successor != nil {
		return v, err
	}
	switch {
	case l.gone && (phase == model.PhasePurging || phase == model.PhaseRestarting):
		return v, nil
	case l.gone:
		return v, removed(target)
	case l.node.Eligible() && f.planned(l):
		return v, nil
	}
	state, err := hold.Read(ctx, f.session.Client, l.node.ID)
	if err != nil || state.Node == nil {
		return v, err
	}
	others := func(held model.Hold) bool { return held.Purpose != model.ForRun }
	ours := target.Cordoned || (state.Standing.Returns() && !slices.ContainsFunc(state.Standing.Holds(), others))
	if ours && !l.node.Eligible() && !f.options.Drain.Retire {
		f.returning = true
		f.rows[target.ID][afterwardsColumn] = "in service"
	}
	if phase != model.PhaseDraining || f.planned(l) || !f.options.DryRun {
		return v, nil
	}
	return f.drainAgain(ctx, l, state)
}

// planned reports whether a node is in the last batch of untouched ones.
func (f *forecaster) planned(l load) bool {
	return len(f.batches) > 0 && slices.Contains(nodesOf(f.batches[len(f.batches)-1]), l.node)
}

// drainAgain foresees a drain that was begun: from what has left the node, and from a plan of
// what is still there.
func (f *forecaster) drainAgain(ctx context.Context, l load, state hold.State) (verdict.Verdict, error) {
	if !l.node.Eligible() {
		moves := observe.NewDrain(l.node.ID, f.options.Drain.DrainGoal())
		moves.Begin(state.Spell())
		moves.Recall(l.node, state.Owed())
		now, err := f.session.Once(ctx, moves.Step)
		if v := fleet.Prospects(now); err != nil || v.Outcome() != verdict.Done {
			return v, err
		}
	}
	forecast, err := f.foresee(ctx, []load{l})
	return forecast.Admit(f.options.Drain), err
}
