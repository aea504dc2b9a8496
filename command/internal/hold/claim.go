package hold

import (
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger/legacy"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// claims is the lease on the right to run through the cluster. Its one place belongs to a
// run, and so keeps hosts waiting until a run whose process has died is resumed or aborted.
var claims = lease.Lease[model.Claim]{
	Kind: ledger.Kind[lease.Places[model.Claim]]{Prefix: ledger.Root + "roll/", Format: 2, Upgrade: legacy.Claim},
	Name: "claim", Renewal: 3 * time.Second,
	Waiting: verdict.Because(verdict.CodeRollHeld, verdict.Subject{}, "Waiting for the cluster"),
	Lost: verdict.Because(verdict.CodeClaimLost, verdict.Subject{},
		"This run no longer holds the cluster, so it stops and changes nothing more; its claim was taken over or deleted"),
}

// Claim is the claim, while this process has it.
type Claim struct {
	*lease.Held[model.Claim]
	client *cluster.Client
}

// Claimant is the run that has the claim.
type Claimant struct {
	RunID string
	// Description names its process and machine.
	Description string
	// Live is whether its process seems to have been heard from lately. It is for display.
	Live bool
}

func claimantOf(place model.Place[model.Claim]) *Claimant {
	return &Claimant{RunID: place.Owner, Description: fmt.Sprintf("process %d on %s", place.Holder.PID, place.Holder.Host)}
}

// ReadClaim gives the run that has the claim, or nil.
func ReadClaim(ctx context.Context, client *cluster.Client) (*Claimant, error) {
	record, err := claims.Read(ctx, client)
	if err != nil || len(record.Value) == 0 {
		return nil, err
	}
	claimant := claimantOf(record.Value[0])
	claimant.Live = claims.SeemsLive(ctx, client, record.Value[0], record.Written)
	return claimant, nil
}

func (c *Claimant) reason() verdict.Reason {
	return verdict.Because(verdict.CodeRollHeld, verdict.Subject{},
		fmt.Sprintf("Run %q holds the cluster, from %s", c.RunID, c.Description),
		fmt.Sprintf("If that process is dead, repeat its command with -run-id=%[1]s, or undo it with -abort -run-id=%[1]s", c.RunID))
}

// AcquireClaim takes the claim for a run, and keeps it until the result is released. It
// takes over from the same run's last process once that is dead, and is refused otherwise.
func AcquireClaim(ctx context.Context, s wait.Session, holder model.Holder) (*Claim, error) {
	refusing := claims
	refusing.Judge = func(
		_ context.Context, _ *observe.Observer, place model.Place[model.Claim], life lease.Life,
	) (lease.Standing, error) {
		claimant := claimantOf(place)
		if place.Owner != holder.RunID || life == lease.Alive {
			return lease.Standing{}, claimant.reason()
		}
		return lease.Standing{Why: "it takes some seconds to see whether " + claimant.Description + " lives"}, nil
	}
	place := model.Place[model.Claim]{Owner: holder.RunID, Name: holder.RunID, Kept: true, Holder: holder}
	held, v := refusing.Acquire(ctx, s, lease.Request[model.Claim]{Place: place, Limit: 1})
	if held == nil {
		return nil, v.Err()
	}
	claim := &Claim{Held: held, client: s.Client}
	legacy.ForgetStop(ctx, s.Client)
	if held.Place().Note.StopBy == "" {
		return claim, nil
	}
	// That request was for the process that has died.
	return claim, held.Change(ctx, func(place *model.Place[model.Claim]) { place.Note.StopBy = "" })
}

// noRun is done while no run has the claim.
func noRun(client *cluster.Client) observe.Step {
	watcher := claims.Watch(client)
	return func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		places, err := watcher.Look(ctx, o)
		if err != nil || len(places) == 0 {
			return verdict.Passed(), err
		}
		run := claimantOf(places[0].Place)
		reason := run.reason()
		reason.Message = fmt.Sprintf("Waiting for a turn: %s run %q is under way, from %s",
			places[0].Holder.Command, run.RunID, run.Description)
		return verdict.Of(verdict.Waiting, reason), nil
	}
}

// AwaitStop blocks until somebody asks this process to stop, and says who.
func (c *Claim) AwaitStop(ctx context.Context) (by string, err error) {
	view := c.client.NewView()
	for {
		record, err := claims.Kind.Watch(ctx, c.client, view, claims.Name)
		if err != nil {
			return "", err
		}
		for _, place := range record.Value {
			if place.Session == c.Place().Session && place.Note.StopBy != "" {
				return place.Note.StopBy, nil
			}
		}
		if err := view.Wait(ctx, cluster.Interest{}); err != nil {
			return "", err
		}
	}
}

// StopRoll asks the process that has the claim for a run to end, and waits until it has.
func StopRoll(ctx context.Context, s wait.Session, runID string, by model.Holder) verdict.Verdict {
	var asked *model.Place[model.Claim]
	err := claims.Amend(ctx, s.Client, func(places lease.Places[model.Claim]) lease.Places[model.Claim] {
		asked = nil
		if len(places) > 0 && places[0].Owner == runID {
			asked = &places[0]
		}
		if asked != nil && !asked.Inherited {
			asked.Note.StopBy = by.User + "@" + by.Host
		}
		return places
	})
	switch {
	case err != nil:
		return wait.Failed(ctx, err)
	case asked == nil:
		return verdict.Passed()
	case asked.Inherited:
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeUnsupported, verdict.Subject{}, fmt.Sprintf(
			"Run %q is an older nomad-ext, which cannot be asked to stop; send SIGINT to %s", runID, claimantOf(*asked).Description)))
	}

	watcher := claims.Watch(s.Client)
	return s.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		places, err := watcher.Look(ctx, o)
		if err != nil || len(places) == 0 || places[0].Session != asked.Session {
			return verdict.Passed(), err
		}
		if places[0].Life == lease.Gone {
			return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeRollDead, verdict.Subject{},
				fmt.Sprintf("Run %q cannot finish its nodes, because %s is dead", runID, claimantOf(*asked).Description),
				fmt.Sprintf("Repeat its command with -run-id=%[1]s, or undo it with -abort -run-id=%[1]s", runID))), nil
		}
		return lease.Pending(verdict.Because(verdict.CodeRollHeld, verdict.Subject{},
			fmt.Sprintf("Run %q was asked to stop, and is finishing the nodes in hand", runID))), nil
	})
}
