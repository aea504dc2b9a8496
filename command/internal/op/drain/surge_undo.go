package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// adopt finds the counts that an earlier run raised for this node and did not
// put back. Those jobs are named in its drain, or still have allocations here.
func (s *surge) adopt(ctx context.Context, allocations []*model.Allocation, suspect func(model.JobKey) bool) error {
	suspects := map[model.JobKey]bool{}
	if mark := s.node.Mark(); mark != nil {
		for _, key := range mark.Surged {
			suspects[key] = true
		}
	}
	for _, a := range allocations {
		if a.JobType == model.Service && suspect(a.JobKey()) {
			suspects[a.JobKey()] = true
		}
	}
	keys := slices.SortedFunc(maps.Keys(suspects), model.JobKey.Compare)
	found := make([]raised, len(keys))
	err := cluster.Each(ctx, keys, func(ctx context.Context, i int, key model.JobKey) (err error) {
		r := &found[i]
		r.records, err = s.Client.SurgeRecords(ctx, key)
		maps.DeleteFunc(r.records, func(_ string, record model.SurgeRecord) bool { return record.NodeID != s.node.ID })
		if err == nil && len(r.records) > 0 {
			r.job, err = s.Client.Job(ctx, key)
		}
		return err
	})
	for _, r := range found {
		// A revert leaves no scaling event, so a record outlives its surge.
		groups := r.stillRaised(r.job)
		maps.DeleteFunc(r.records, func(name string, _ model.SurgeRecord) bool { return !slices.Contains(groups, name) })
		if !r.made(r.job) {
			s.leave(&r, r.job)
			continue
		}
		s.Monitor.Detail(fmt.Sprintf("Job %q still has the raised count of an earlier run", r.job.Key()))
		s.jobs = append(s.jobs, &r)
		s.cordoned = s.cordoned || (r.records[groups[0]].WasEligible && !s.node.Eligible() && verdict.DrainedSince(s.node).IsZero())
	}
	return err
}

// leave warns of counts that stay raised because somebody else has changed the job.
func (s *surge) leave(r *raised, current *model.Job) {
	for _, name := range r.stillRaised(current) {
		s.Monitor.Warn(verdict.Because(verdict.CodeSurgeChanged, verdict.AboutGroup(current.Key(), name), fmt.Sprintf(
			"Job %q was changed by somebody else after its surge, so group %q keeps its count of %d; it was %d",
			current.Key(), name, r.records[name].Raised, r.records[name].Original)))
	}
}

// putBack restores the counts of the jobs that nobody else has changed, and
// gives their new versions.
func (s *surge) putBack(ctx context.Context) ([]*model.Job, error) {
	var versions []*model.Job
	for len(s.jobs) > 0 {
		version, err := s.putBackJob(ctx, s.jobs[0])
		if err != nil {
			return nil, err
		}
		if s.jobs = s.jobs[1:]; version != nil {
			versions = append(versions, version)
		}
	}
	return versions, nil
}

// putBackJob reverts to the version before the surge. That is one write for all
// groups, works during a deployment, and is checked against the version that we
// made on every release of Nomad, none of which holds for scaling.
func (s *surge) putBackJob(ctx context.Context, r *raised) (*model.Job, error) {
	key := r.job.Key()
	current, err := s.Client.Job(ctx, key)
	if err != nil {
		return nil, err
	}
	groups := r.stillRaised(current)
	if !r.made(current) {
		if s.leave(r, current); len(groups) == 0 && current != nil && !r.is(current) {
			s.Monitor.Warn(verdict.Because(verdict.CodeSurgeChanged, verdict.AboutGroup(key, ""),
				fmt.Sprintf("Job %q was changed by somebody else during its surge, and is left as it is", key)))
		}
		return nil, nil
	}
	first := r.records[groups[0]]
	s.Monitor.Heading(fmt.Sprintf("Putting back the count of job %q", key))
	if current, err = s.replaceFailed(ctx, current, groups); err == nil {
		err = s.revert(ctx, current, first.BaseVersion, r.records)
		if cluster.Is(err, cluster.Refused) && len(groups) == 1 {
			err = s.Client.Scale(ctx, current, groups[0], first.Original, "nomad-ext: put back after the drain of node "+s.node.Name, nil)
		}
	}
	if err != nil && !cluster.Is(err, cluster.Conflict) {
		return nil, err
	}
	current, err = s.Client.Job(ctx, key)
	if s.leave(r, current); current == nil || current.Stop {
		return nil, err
	}
	return current, nil
}

// revert goes back to the version before the surge. Scaling on Nomad 1.3 also
// changes the count in the version that it starts from, so that is checked first.
func (s *surge) revert(ctx context.Context, current *model.Job, base uint64, records map[string]model.SurgeRecord) error {
	versions, err := s.Client.JobVersions(ctx, current.Key())
	if err != nil {
		return err
	}
	altered := map[string]uint64{}
	if i := slices.IndexFunc(versions, func(job *model.Job) bool { return job.Version == base }); i >= 0 {
		for name, record := range records {
			if uint64(versions[i].Wants(name)) != record.Original {
				altered[name] = record.Original
			}
		}
	}
	if len(altered) > 0 {
		return s.Client.RevertWithCounts(ctx, current, base, altered)
	}
	return s.Client.Revert(ctx, current, base)
}

// lowerLeftovers undoes what a killed surge left on a node.
func lowerLeftovers(ctx context.Context, session wait.Session, id string, goal verdict.Goal) error {
	node, err := session.Client.Node(ctx, id)
	if err != nil || node == nil {
		return err
	}
	allocations, err := session.Client.NodeAllocations(ctx, id)
	if err != nil {
		return err
	}
	s := &surge{Session: session, goal: goal, node: node}
	if err := s.adopt(ctx, allocations, func(model.JobKey) bool { return true }); err != nil {
		return err
	}
	return s.undo(ctx)
}

// Undo returns to service, without waiting for anything, a node that the caller
// made ineligible. If somebody else has drained it since, it says so instead.
func Undo(ctx context.Context, session wait.Session, id string, goal verdict.Goal) (notOurs string, err error) {
	if err := lowerLeftovers(ctx, session, id, goal); err != nil {
		return "", err
	}
	node, err := session.Client.Node(ctx, id)
	if err != nil || node == nil || node.Eligible() {
		return "", err
	}
	if verdict.DrainedSince(node).IsZero() {
		return "", session.Client.SetEligible(ctx, node, true)
	}
	if mark, why := verdict.Ownership(node); mark == nil {
		return why, nil
	}
	return "", undo(ctx, session.Client, node, true)
}
