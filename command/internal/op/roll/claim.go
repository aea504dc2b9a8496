package roll

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	claimPath = "nomad-ext/roll/claim"
	// A holder rewrites its claim this often, and one that stays unchanged for
	// lapseAfter is dead. Each side times that on its own clock.
	renewEvery = 3 * time.Second
	lapseAfter = 15 * time.Second
)

// claim is the right to roll the cluster: one variable, written by check-and-set.
// Nomad's variable locks are not used, because before 1.7 it grants every request.
type claim struct {
	client *cluster.Client
	runID  string
	// session tells this process from another with the same run ID.
	session string
	// inherited is set if the claim was taken over from a dead process.
	inherited bool
	// lose ends the run.
	lose context.CancelCauseFunc

	mu    sync.Mutex
	index uint64
	beat  int
	lost  error
}

func held(variable *cluster.Variable) verdict.Reason {
	id := variable.Items["run"]
	return verdict.Because(verdict.CodeRollHeld, verdict.Subject{},
		fmt.Sprintf("Run %q holds the cluster, from %s", id, variable.Items["holder"]),
		fmt.Sprintf("If that process is dead, resume it with -run-id=%s, or undo it with -abort -run-id=%s", id, id))
}

// acquire takes the claim, and keeps it until the result is released. The context
// that it gives ends if the claim is lost.
func acquire(ctx context.Context, s wait.Session, runID string) (context.Context, *claim, error) {
	index, err := awaitLapse(ctx, s, runID)
	if err != nil {
		return nil, nil, err
	}
	c := &claim{client: s.Client, runID: runID, session: rand.Text(), index: index, inherited: index > 0}
	if err := c.put(ctx); cluster.Is(err, cluster.Conflict) {
		if winner, _ := s.Client.Variable(ctx, claimPath); winner != nil {
			return nil, nil, held(winner)
		}
		return nil, nil, verdict.Because(verdict.CodeRollHeld, verdict.Subject{}, "Another run took the cluster at the same moment")
	} else if err != nil {
		return nil, nil, err
	}
	ctx, c.lose = context.WithCancelCause(ctx)
	crash.Go(func() {
		for cluster.Sleep(ctx, renewEvery) == nil {
			if err := c.renew(ctx); err != nil {
				c.lose(err)
			}
		}
	})
	return ctx, c, nil
}

// awaitLapse gives the index at which the claim may be taken: at once if it is
// free, or once the same run's last holder has been silent for long enough.
func awaitLapse(ctx context.Context, s wait.Session, runID string) (uint64, error) {
	first, err := s.Client.Variable(ctx, claimPath)
	if err != nil || first == nil {
		return 0, err
	}
	if err := checkFormat(first); err != nil {
		return 0, err
	}
	if first.Items["run"] != runID {
		return 0, held(first)
	}
	index := first.ModifyIndex
	v := s.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		now, err := o.View.WatchVariable(ctx, claimPath)
		switch {
		case err != nil:
			return verdict.Verdict{}, err
		case now == nil:
			index = 0
			return verdict.Passed(), nil
		case now.ModifyIndex != first.ModifyIndex:
			return verdict.Verdict{}, held(now)
		}
		v := verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeRollHeld, verdict.Subject{},
			fmt.Sprintf("Waiting %s for the claim of %s to lapse", lapseAfter, first.Items["holder"])))
		v.Parts[0].Lapse = &verdict.Lapse{After: lapseAfter, State: verdict.Done, Message: "The claim has lapsed"}
		return v, nil
	})
	if v.Outcome() != verdict.Done {
		return 0, v.Reasons()[0]
	}
	return index, nil
}

func (c *claim) put(ctx context.Context) error {
	host, _ := os.Hostname()
	c.beat++
	index, err := c.client.Write().PutVariable(ctx, cluster.Variable{Path: claimPath, ModifyIndex: c.index, Items: map[string]string{
		"version": formatVersion, "run": c.runID, "session": c.session, "beat": strconv.Itoa(c.beat),
		"holder": fmt.Sprintf("process %d on %s", os.Getpid(), host),
	}})
	if err == nil {
		c.index = index
	}
	return err
}

// renew proves that the claim is still ours, and ends the run if it is not.
func (c *claim) renew(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lost != nil {
		return c.lost
	}
	err := c.put(ctx)
	if !cluster.Is(err, cluster.Conflict) {
		return err
	}
	// A renewal that a signal cut short may have been applied all the same.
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

// release gives the claim up, unless it was lost.
func (c *claim) release(ctx context.Context) error {
	c.lose(nil)
	err := c.renew(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		return err
	}
	c.lost = context.Canceled
	return c.client.Write().DeleteVariable(ctx, claimPath, c.index)
}
