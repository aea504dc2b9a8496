package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func isMissing(err error) bool {
	reason, _ := errors.AsType[verdict.Reason](err)
	return reason.Code == verdict.CodeNotFound
}

// FindJob is ResolveJob for what a user typed, which may be job@namespace. A job's
// ID may hold an "@" too, and a namespace may not, so the whole text is tried first.
func (c *Client) FindJob(ctx context.Context, text, namespace string) (*model.Job, error) {
	job, err := c.ResolveJob(ctx, text, namespace)
	at := strings.LastIndexByte(text, '@')
	scoped := at > 0 && at < len(text)-1
	if scoped && (isMissing(err) || Is(err, Denied)) {
		return c.ResolveJob(ctx, text[:at], text[at+1:])
	}
	return job, err
}

// FindDispatchedJob finds a job by an ID that Nomad made up, and which is therefore
// in one namespace at most. Without a namespace it looks in every readable one,
// which unlike a list of jobs needs only read-job.
func (c *Client) FindDispatchedJob(ctx context.Context, id, namespace string) (*model.Job, error) {
	if namespace != "" && namespace != AllNamespaces {
		return c.ResolveJob(ctx, id, namespace)
	}
	namespaces, err := c.Namespaces(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range namespaces {
		job, err := c.Job(ctx, model.JobKey{Namespace: name, ID: id})
		if job != nil || (err != nil && !Is(err, Denied)) {
			return job, err
		}
	}
	return nil, notFound(fmt.Sprintf("No job in any namespace that the token can read has the ID %q", id))
}
