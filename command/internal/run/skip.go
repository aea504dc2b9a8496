package run

import (
	"context"
	"fmt"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// skipNamed looks the names of -skip up among the run's targets, which need not exist any more.
func (r *Run) skipNamed() error {
	e := r.engine
	var known []*model.Node
	for _, target := range r.state.Targets {
		known = append(known, &model.Node{ID: target.ID, Name: target.Name})
	}
	for _, name := range e.options.Skip {
		picked, err := cluster.PickNode(known, strings.TrimSpace(name))
		if cluster.Is(err, cluster.NotFound) {
			return verdict.Because(verdict.CodeNotFound, verdict.Subject{},
				fmt.Sprintf("-skip names %q, which is no %s of this run", name, e.work.Noun()))
		}
		if err != nil {
			return err
		}
		switch target := &r.state.Targets[r.places[picked.ID]]; {
		case target.Phase == model.PhaseSkipped:
			target.Excluded = true
		case Finished(*target) && target.Failure == "":
			if e.claim == nil {
				e.session.Monitor.Tell(monitor.SkipChangesNothing(r.capitalNamed(*target)))
			}
		default:
			if target.Begun() {
				// That tells it from one that was never touched.
				spend(target, 0)
			}
			target.Phase = model.PhaseSkipped
			target.Failure = ""
			target.Excluded = true
		}
	}
	return nil
}

// SkipDown passes over a target that is down or gone at its turn.
func (r *Run) SkipDown(ctx context.Context, id string) error {
	err := r.Update(ctx, func(target *model.Target) {
		target.Phase = model.PhaseSkipped
		target.Failure = ""
	}, id)
	r.warnSkipped(r.Target(id))
	return err
}

func (r *Run) warnOfSkipped() {
	for _, target := range r.Targets(func(t model.Target) bool { return t.Phase == model.PhaseSkipped }) {
		r.warnSkipped(target)
	}
}

func (r *Run) warnSkipped(target model.Target) {
	why := "it was down or gone when the roll reached it"
	if target.Excluded {
		why = "-skip leaves it as it is"
	}
	mon := r.engine.session.Monitor
	mon.Warn(verdict.Because(verdict.CodeNodeSkipped, r.engine.work.Subject(target),
		fmt.Sprintf("%s (%s) is skipped: %s", r.capitalNamed(target), mon.Names().ID(target.ID), why)))
}
