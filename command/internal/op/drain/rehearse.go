package drain

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Rehearsal is how the drain of one node would begin.
type Rehearsal struct {
	// Node and Allocations are in full.
	Node        *model.Node
	Allocations []*model.Allocation
	// Verdict is done unless the drain would be refused.
	Verdict verdict.Verdict
}

// Rehearse takes the steps of Run up to its first write. It asks of the token only that it
// sees what those steps look at, since another may send the drain.
func Rehearse(ctx context.Context, s wait.Session, node *model.Node, options Options) (Rehearsal, error) {
	options.rehearsal = true
	d := &drainer{session: s, options: options, state: hold.State{Node: node}}
	if err := d.read(ctx); err != nil {
		return Rehearsal{}, err
	}
	rehearsal := Rehearsal{Node: d.state.Node, Allocations: d.allocations, Verdict: verdict.Passed()}
	var lacks []verdict.Reason
	if d.needsDrain() {
		forecast, err := d.foresee(ctx)
		if err != nil {
			return Rehearsal{}, err
		}
		rehearsal.Verdict = forecast.Admit(options)
		lacks, err = options.Lacks(ctx, s.Client, d.allocations)
		if err != nil {
			return Rehearsal{}, err
		}
	}
	if cluster.Is(d.state.Fault, cluster.Denied) {
		lacks = append(lacks, verdict.Because(verdict.CodeDenied, verdict.Subject{}, "The token may not read our records of lost disks",
			`Add to its policy, under namespace "default": variables { path "`+ledger.Root+`*" { capabilities = ["read"] } }`))
	} else if refusal := d.state.Refusal(); refusal != nil {
		lacks = append(lacks, wait.Cause(ctx, refusal))
	}
	for _, lack := range lacks {
		rehearsal.Verdict.Add(verdict.Part{Reason: lack, State: verdict.Failed})
	}
	return rehearsal, nil
}
