package cluster

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// writeJob is write for a change that makes a new version of a job, as last read.
func (w Writer) writeJob(ctx context.Context, what string, job *model.Job, send func(*api.WriteOptions) error) error {
	request := submitJob(what, job.Key())
	inNamespace := func(options *api.WriteOptions) error {
		options.Namespace = job.Namespace
		return send(options)
	}
	return w.write(ctx, request, inNamespace, func(ctx context.Context) (bool, error) {
		// The new version may be somebody else's; callers look at what it holds.
		now, err := jobQuery(job.Key()).once(ctx, w.client, api.QueryOptions{})
		return err == nil && (now.value == nil || now.value.Version != job.Version), err
	})
}

// Reschedule has a job's failed allocations replaced at once. Repeating it does
// no harm.
func (w Writer) Reschedule(ctx context.Context, key model.JobKey) error {
	request := submitJob("evaluate job %q", key)
	return w.do(ctx, request, func(ctx context.Context) error {
		options := &api.WriteOptions{Namespace: key.Namespace}
		_, _, err := w.client.api.Jobs().EvaluateWithOpts(key.ID, api.EvalOptions{ForceReschedule: true}, options.WithContext(ctx))
		return w.unlessNeedless(err)
	})
}

// unlessNeedless drops the error of a write whose object has ended or gone. Nomad answers
// that with 500, as it does a passing fault.
func (w Writer) unlessNeedless(err error) error {
	if err == nil {
		return nil
	}
	failure := w.client.classify(err)
	if Says(failure, "terminal deployment") || Says(failure, "deployment not found") || Says(failure, "job not found") {
		return nil
	}
	return err
}

func submitJob(what string, key model.JobKey) call {
	return call{what: fmt.Sprintf(what, key), needs: fmt.Sprintf("submit-job in namespace %q", key.Namespace)}
}

// Untag removes a tag from the given version, which is the newest that has it.
func (w Writer) Untag(ctx context.Context, tagged *model.Job) error {
	return w.write(ctx, submitJob("remove a copied tag from job %q", tagged.Key()), func(options *api.WriteOptions) error {
		options.Namespace = tagged.Namespace
		_, err := w.client.api.Jobs().UntagVersion(tagged.ID, url.PathEscape(tagged.VersionTag.Name), options)
		return err
	}, func(ctx context.Context) (bool, error) {
		// A second removal would take the tag from the version that it belongs to.
		versions, err := w.client.JobVersions(ctx, tagged.Key())
		remains := slices.ContainsFunc(versions, func(job *model.Job) bool {
			return job.Version == tagged.Version && job.VersionTag != nil
		})
		return err == nil && !remains, err
	})
}

// MarkStable marks a job's version as stable, if it is still the current one. Nomad
// would make an older version current again, so that is checked before each try.
func (w Writer) MarkStable(ctx context.Context, job *model.Job) error {
	return w.do(ctx, submitJob("mark job %q as stable", job.Key()), func(ctx context.Context) error {
		now, err := jobQuery(job.Key()).once(ctx, w.client, api.QueryOptions{})
		if err != nil || now.value == nil || now.value.JobModifyIndex != job.JobModifyIndex {
			return err
		}
		options := &api.WriteOptions{Namespace: job.Namespace}
		_, _, err = w.client.api.Jobs().Stable(job.ID, job.Version, true, options.WithContext(ctx))
		return err
	})
}

// FailDeployment ends an active deployment as failed.
func (w Writer) FailDeployment(ctx context.Context, deployment *model.Deployment) error {
	key := model.JobKey{Namespace: deployment.Namespace, ID: deployment.JobID}
	return w.do(ctx, submitJob("end the deployment of job %q", key), func(ctx context.Context) error {
		options := &api.WriteOptions{Namespace: key.Namespace}
		_, _, err := w.client.api.Deployments().Fail(deployment.ID, options.WithContext(ctx))
		return w.unlessNeedless(err)
	})
}
