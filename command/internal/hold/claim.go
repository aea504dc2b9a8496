package hold

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	claimPath = "nomad-ext/roll/claim"
	// variableFormat is the format of the claim, the turns and their queues.
	variableFormat = "1"
	// A roll rewrites its claim this often, and one that stays unchanged for
	// claimLapse is dead.
	claimRenewal = 3 * time.Second
	claimLapse   = 15 * time.Second
)

// Claim is the right to roll the cluster: one variable, written by check-and-set.
// Nomad's variable locks are not used, because before 1.7 it grants every request.
type Claim struct {
	// Inherited is set if the claim was taken over from a dead process.
	Inherited bool

	client *cluster.Client
	holder model.Holder
	// session tells this process from another with the same run ID.
	session   string
	heartbeat *heartbeat
	// lose ends the run.
	lose context.CancelCauseFunc

	mu    sync.Mutex
	index uint64
	beat  int
	lost  error
}

// Claimant is the roll that has the claim.
type Claimant struct {
	RunID string
	// Description names its process and machine.
	Description string
	// Live is whether its process was heard from lately, by the servers' clock.
	Live bool

	holder model.Holder
	index  uint64
}

// ReadClaim gives the roll that has the claim, or nil.
func ReadClaim(ctx context.Context, client *cluster.Client) (*Claimant, error) {
	variable, err := client.Variable(ctx, claimPath)
	if err != nil {
		return nil, err
	}
	return claimantOf(client, variable)
}

func claimantOf(client *cluster.Client, variable *cluster.Variable) (*Claimant, error) {
	if variable == nil {
		return nil, nil
	}
	if err := checkFormat(variable); err != nil {
		return nil, err
	}
	c := &Claimant{RunID: variable.Items["run"], Description: variable.Items["holder"], index: variable.ModifyIndex}
	// The first release did not write these.
	c.holder.PID, _ = strconv.Atoi(variable.Items["pid"])
	c.holder.Process = variable.Items["process"]
	c.Live = !host.Exited(c.holder) && client.Now().Sub(time.Unix(0, variable.ModifyTime)) < claimLapse
	return c, nil
}

func checkFormat(variable *cluster.Variable) error {
	if version := variable.Items["version"]; version != variableFormat {
		return unreadable(variable, fmt.Sprintf("it has format %q, and this release reads format %s", version, variableFormat))
	}
	return nil
}

func unreadable(variable *cluster.Variable, why string) error {
	return verdict.Because(verdict.CodeUnsupported, verdict.Subject{}, fmt.Sprintf("Variable %q cannot be used: %s", variable.Path, why))
}

func (c *Claimant) reason() verdict.Reason {
	return verdict.Because(verdict.CodeRollHeld, verdict.Subject{}, fmt.Sprintf("Run %q holds the cluster, from %s", c.RunID, c.Description),
		fmt.Sprintf("If that process is dead, repeat its command with -run-id=%[1]s, or undo it with node-roll -abort -run-id=%[1]s", c.RunID))
}

// AcquireClaim takes the claim for a roll, and keeps it until the result is
// released. The context that it gives ends if the claim is lost.
func AcquireClaim(ctx context.Context, s wait.Session, holder model.Holder) (context.Context, *Claim, error) {
	index, err := awaitLapse(ctx, s, holder.RunID)
	if err != nil {
		return nil, nil, err
	}
	c := &Claim{Inherited: index > 0, client: s.Client, holder: holder, session: rand.Text(), index: index}
	err = c.put(ctx)
	if cluster.Is(err, cluster.Conflict) {
		if winner, _ := ReadClaim(ctx, s.Client); winner != nil {
			return nil, nil, winner.reason()
		}
		return nil, nil, verdict.Because(verdict.CodeRollHeld, verdict.Subject{}, "Another run took the cluster at the same moment")
	}
	if err != nil {
		return nil, nil, err
	}
	ctx, c.lose = context.WithCancelCause(ctx)
	c.heartbeat = startHeartbeat(ctx, claimRenewal, c.Renew, c.lose)
	return ctx, c, nil
}

// awaitLapse gives the index at which the claim may be taken: at once if it is
// free, or once the same run's last process is dead.
func awaitLapse(ctx context.Context, s wait.Session, runID string) (uint64, error) {
	first, err := ReadClaim(ctx, s.Client)
	if err != nil || first == nil {
		return 0, err
	}
	if first.RunID != runID {
		return 0, first.reason()
	}
	index := first.index
	quiet := silence{client: s.Client}
	v := s.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		now, err := watchClaim(ctx, s.Client, o)
		switch {
		case err != nil:
			return verdict.Verdict{}, err
		case now == nil:
			index = 0
			return verdict.Passed(), nil
		case now.index != first.index:
			return verdict.Verdict{}, now.reason()
		case quiet.dead(first.holder, fmt.Sprint(first.index), claimLapse):
			return verdict.Of(verdict.Done, verdict.Reason{Message: fmt.Sprintf("The claim of %s has lapsed, so this run takes over", first.Description)}), nil
		}
		return pending(verdict.Because(verdict.CodeRollHeld, verdict.Subject{}, fmt.Sprintf("Waiting up to %s to see whether %s lives", claimLapse, first.Description))), nil
	})
	return index, v.Err()
}

func watchClaim(ctx context.Context, client *cluster.Client, o *observe.Observer) (*Claimant, error) {
	variable, err := o.View.WatchVariable(ctx, claimPath)
	if err != nil {
		return nil, err
	}
	return claimantOf(client, variable)
}

func (c *Claim) put(ctx context.Context) error {
	c.beat++
	index, err := c.client.Write().PutVariable(ctx, cluster.Variable{Path: claimPath, ModifyIndex: c.index, Items: map[string]string{
		"version": variableFormat, "run": c.holder.RunID, "session": c.session, "beat": strconv.Itoa(c.beat),
		"holder": fmt.Sprintf("process %d on %s", c.holder.PID, c.holder.Host), "pid": strconv.Itoa(c.holder.PID), "process": c.holder.Process,
	}})
	if err == nil {
		c.index = index
	}
	return err
}

// Renew proves that the claim is still ours, and ends the run if it is not.
func (c *Claim) Renew(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lost != nil {
		return c.lost
	}
	err := c.put(ctx)
	if !cluster.Is(err, cluster.Conflict) {
		return err
	}
	// A renewal that was cut short may have been applied all the same.
	now, err := c.client.Variable(ctx, claimPath)
	if err != nil {
		return err
	}
	if now != nil && now.Items["session"] == c.session {
		c.index = now.ModifyIndex
		return c.put(ctx)
	}
	c.lost = verdict.Because(verdict.CodeClaimLost, verdict.Subject{},
		"This run no longer holds the cluster, so it stops and changes nothing more; its claim was taken over or deleted")
	c.lose(c.lost)
	return c.lost
}

// Release gives the claim up, unless it was lost.
func (c *Claim) Release(ctx context.Context) error {
	c.heartbeat.stop()
	defer c.lose(nil)
	if err := c.Renew(ctx); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost = context.Canceled
	return c.client.Write().DeleteVariable(ctx, claimPath, c.index)
}
