package hold

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// ticket is a process's place in a group's queue: a variable of its own, ordered
// by when it was made. Each waiter watches only the one before it, so the cost
// grows with the queue and not with its square.
type ticket struct {
	client   *cluster.Client
	group    string
	path     string
	waiter   Waiter
	renewals *heartbeat

	mu   sync.Mutex
	beat int
}

// Waiter is a process in a queue.
type Waiter struct {
	NodeID, NodeName string
	Holder           model.Holder
}

func waiterOf(variable *cluster.Variable) (Waiter, error) {
	var waiter Waiter
	if err := checkFormat(variable); err != nil {
		return waiter, err
	}
	if json.Unmarshal([]byte(variable.Items["waiter"]), &waiter) != nil {
		return waiter, unreadable(variable, "it is damaged")
	}
	return waiter, nil
}

// join takes a place at the back of a group's queue.
func join(ctx context.Context, client *cluster.Client, group string, waiter Waiter, lost func(error)) (*ticket, error) {
	t := &ticket{client: client, group: group, path: queuesPath + group + "/" + rand.Text()[:12], waiter: waiter}
	if err := t.renew(ctx); err != nil {
		return nil, err
	}
	t.renewals = startHeartbeat(ctx, turnRenewal, t.renew, lost)
	return t, nil
}

// renew rewrites the ticket. One that was removed as dead comes back at the end.
func (t *ticket) renew(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	text, err := json.Marshal(t.waiter)
	if err != nil {
		return err
	}
	t.beat++
	return t.client.Write().SetVariable(ctx, t.path, map[string]string{"version": variableFormat, "waiter": string(text), "beat": strconv.Itoa(t.beat)})
}

// leave gives the place up. If that fails, the next in line removes it.
func (t *ticket) leave(ctx context.Context) {
	t.renewals.stop()
	ctx, cancel := wait.Tidy(ctx, 2*time.Second)
	defer cancel()
	_ = t.client.Write().RemoveVariable(ctx, t.path)
}

// listQueue lists tickets in their order.
func listQueue(ctx context.Context, client *cluster.Client, prefix string) ([]*cluster.Variable, error) {
	tickets, err := client.Variables(ctx, prefix)
	slices.SortFunc(tickets, func(a, b *cluster.Variable) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	return tickets, err
}

// awaitFront waits until nobody is ahead, and removes those who have died there. It
// ends early if the node is served meanwhile.
func (t *ticket) awaitFront(ctx context.Context, s wait.Session) verdict.Verdict {
	for {
		queue, err := listQueue(ctx, t.client, queuesPath+t.group+"/")
		if err != nil {
			return wait.Failed(ctx, err)
		}
		place := slices.IndexFunc(queue, func(v *cluster.Variable) bool { return v.Path == t.path })
		v := verdict.Passed()
		served := false
		switch {
		case place == 0:
			return v
		case place > 0:
			served, v = t.awaitDeparture(ctx, s, queue[place-1].Path, place)
		default:
			err = errors.Join(t.renew(ctx), cluster.Sleep(ctx, time.Second))
		}
		if err != nil {
			return wait.Failed(ctx, err)
		}
		if served || v.Outcome() != verdict.Done {
			return v
		}
	}
}

// awaitDeparture waits until the ticket before ours is gone, or the node is served.
func (t *ticket) awaitDeparture(ctx context.Context, s wait.Session, path string, place int) (served bool, v verdict.Verdict) {
	turns, err := readTurns(ctx, t.client, t.group)
	if err != nil {
		return false, wait.Failed(ctx, err)
	}
	var details []string
	for _, turn := range turns.turns {
		details = append(details, fmt.Sprintf(`Node %[1]q has a turn; if it is never to come back, "nomad-ext node-restore -release-turn %[1]s" frees it`, turn.NodeName))
	}
	quiet := silence{client: t.client}
	var dead *cluster.Variable
	v = s.Until(ctx, func(ctx context.Context, o *observe.Observer) (_ verdict.Verdict, err error) {
		dead = nil
		served, err = watchServed(ctx, o, t.group, t.waiter.NodeID)
		if err != nil || served {
			return verdict.Passed(), err
		}
		variable, err := o.View.WatchVariable(ctx, path)
		if err != nil || variable == nil {
			return verdict.Passed(), err
		}
		ahead, err := waiterOf(variable)
		if err == nil && quiet.dead(ahead.Holder, fmt.Sprint(variable.ModifyIndex), turnLapse) {
			dead = variable
			return verdict.Passed(), nil
		}
		message := fmt.Sprintf("Waiting for a turn, as number %d in the queue, behind node %q", place+1, ahead.NodeName)
		return pending(verdict.Because(verdict.CodeTurnPending, verdict.Subject{}, message, details...)), err
	})
	if dead != nil {
		if err := t.client.Write().DeleteVariable(ctx, path, dead.ModifyIndex); err != nil && !cluster.Is(err, cluster.Conflict) {
			return false, wait.Failed(ctx, err)
		}
	}
	return served, v
}
