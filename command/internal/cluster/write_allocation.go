package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func lifecycleCall(verb string, a *model.Allocation) call {
	return call{
		what:  fmt.Sprintf("%s allocation %q", verb, model.Short(a.ID)),
		needs: fmt.Sprintf("alloc-lifecycle in namespace %q", a.Namespace),
	}
}

// StopAllocation marks an allocation as Nomad's drainer would, so that the
// scheduler stops it and places a linked replacement. One that is gone is no error.
func (w Writer) StopAllocation(ctx context.Context, a *model.Allocation) error {
	err := w.write(ctx, lifecycleCall("stop", a), func(options *api.WriteOptions) error {
		_, err := w.client.api.Raw().Write("/v1/allocation/"+url.PathEscape(a.ID)+"/stop", nil, &api.AllocStopResponse{}, options)
		return err
	}, func(ctx context.Context) (bool, error) {
		now, err := allocationQuery(a.ID).once(ctx, w.client, api.QueryOptions{})
		return err == nil && (now.value == nil || now.value.DesiredTransition.Migrate || !now.value.Live()), err
	})
	if Is(err, NotFound) {
		return nil
	}
	return err
}

// RestartAllocation restarts some tasks of a full allocation in place, and returns once
// their processes have ended. It is sent once, since no read could tell in time whether an
// unanswered request has worked. That case gives Unreachable.
func (w Writer) RestartAllocation(ctx context.Context, a *model.Allocation, task string, allTasks bool) error {
	tasks := api.AllocationRestartRequest{TaskName: task, AllTasks: allTasks}
	request := lifecycleCall("restart", a)
	request.work = a.Group().ShutdownTime()
	return w.do(ctx, request, func(ctx context.Context) error {
		_, err := w.client.api.Raw().Write("/v1/client/allocation/"+url.PathEscape(a.ID)+"/restart", tasks, nil,
			new(api.WriteOptions).WithContext(ctx))
		if err == nil {
			return nil
		}
		switch failure := w.client.classify(err); {
		case Says(failure, "task not running"):
			// It is about to start by itself.
			return nil
		case Is(failure, Passing, NotFound) || DirectoryGone(failure):
			return &Error{Kind: Unreachable, Message: failure.Message}
		default:
			return failure
		}
	})
}

// noSuchTask cannot be a task's name, which never holds a slash.
const noSuchTask = "nomad-ext/permission-check"

// MayStop reports whether the token may stop the allocations of a's namespace.
// It changes nothing. Nomad has no request that tests a capability, and not every
// token can read its own policies. But a signal takes the same capability as a
// stop, and Nomad checks that before it looks for the task.
func (c *Client) MayStop(ctx context.Context, a *model.Allocation) (bool, error) {
	if c.Rights(ctx) != Restricted {
		return true, nil
	}
	err := c.do(ctx, lifecycleCall("ask for the right to stop", a), func(ctx context.Context) error {
		signal := api.AllocSignalRequest{Task: noSuchTask, Signal: "none"}
		_, err := c.api.Raw().Write("/v1/client/allocation/"+url.PathEscape(a.ID)+"/signal", signal, nil,
			new(api.WriteOptions).WithContext(ctx))
		if err == nil {
			return nil
		}
		failure := c.classify(err)
		answered := failure.Status == http.StatusInternalServerError || failure.Status == http.StatusNotFound
		if answered && !Is(failure, Denied, TokenRejected) {
			return nil
		}
		return failure
	})
	if Is(err, Denied) {
		return false, nil
	}
	return err == nil, err
}
