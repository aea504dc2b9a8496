package surge

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// adopt finds the counts that an earlier run raised for this node and did not
// put back. Those jobs are named in its drain, or still have allocations here.
func (s *Surge) adopt(ctx context.Context, allocations []*model.Allocation, suspect func(model.JobKey) bool) error {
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
		r.records, err = s.records(ctx, key)
		maps.DeleteFunc(r.records, func(_ string, record model.SurgeRecord) bool { return record.NodeID != s.node.ID })
		if err == nil && len(r.records) > 0 {
			r.job, err = s.session.Client.Job(ctx, key)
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
		s.session.Monitor.Detail(fmt.Sprintf("Job %q still has the raised count of an earlier run", r.job.Key()))
		s.jobs = append(s.jobs, &r)
		s.cordoned = s.cordoned || (r.records[groups[0]].WasEligible && !s.node.Eligible() && judge.DrainedSince(s.node).IsZero())
	}
	return err
}

// leave warns of counts that stay raised because somebody else has changed the job.
func (s *Surge) leave(r *raised, current *model.Job) {
	for _, name := range r.stillRaised(current) {
		s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeChanged, verdict.AboutGroup(current.Key(), name), fmt.Sprintf(
			"Job %q was changed by somebody else after its surge, so group %q keeps its count of %d; it was %d",
			current.Key(), name, r.records[name].Raised, r.records[name].Original)))
	}
}

// putBack restores the counts of the jobs that nobody else has changed, and
// gives their new versions.
func (s *Surge) putBack(ctx context.Context) ([]*model.Job, error) {
	var versions []*model.Job
	for len(s.jobs) > 0 {
		version, err := s.putBackJob(ctx, s.jobs[0])
		if err != nil {
			return nil, err
		}
		s.jobs = s.jobs[1:]
		if version != nil {
			versions = append(versions, version)
		}
	}
	return versions, nil
}

// putBackJob reverts to the version before the surge. That is one write for all
// groups, works during a deployment, and is checked against the version that we
// made on every release of Nomad, none of which holds for scaling.
func (s *Surge) putBackJob(ctx context.Context, r *raised) (*model.Job, error) {
	key := r.job.Key()
	current, err := s.session.Client.Job(ctx, key)
	if err != nil {
		return nil, err
	}
	groups := r.stillRaised(current)
	if !r.made(current) {
		s.leave(r, current)
		if len(groups) == 0 && current != nil && !r.is(current) {
			s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeChanged, verdict.AboutGroup(key, ""),
				fmt.Sprintf("Job %q was changed by somebody else during its surge, and is left as it is", key)))
		}
		return nil, nil
	}
	first := r.records[groups[0]]
	s.session.Monitor.Heading(fmt.Sprintf("Putting back the count of job %q", key))
	current, err = s.replaceFailed(ctx, current, groups)
	if err == nil {
		err = s.revert(ctx, current, first.BaseVersion, r.records)
		if cluster.Is(err, cluster.Refused) && len(groups) == 1 {
			err = s.session.Client.Write().Scale(ctx, current, groups[0], first.Original, "nomad-ext: put back after the drain of node "+s.node.Name, nil)
		}
	}
	if err != nil && !cluster.Is(err, cluster.Conflict) {
		return nil, err
	}
	current, err = s.session.Client.Job(ctx, key)
	s.leave(r, current)
	if current == nil || current.Stop {
		return nil, err
	}
	return current, nil
}

// revert goes back to the version before the surge. Scaling on Nomad 1.3 also
// changes the count in the version that it starts from, so that is checked first.
func (s *Surge) revert(ctx context.Context, current *model.Job, base uint64, records map[string]model.SurgeRecord) error {
	versions, err := s.session.Client.JobVersions(ctx, current.Key())
	if err != nil {
		return err
	}
	altered := map[string]json.RawMessage{}
	if i := slices.IndexFunc(versions, func(job *model.Job) bool { return job.Version == base }); i >= 0 {
		for name, record := range records {
			if uint64(versions[i].Wants(name)) != record.Original {
				altered[name] = strconv.AppendUint(nil, record.Original, 10)
			}
		}
	}
	if len(altered) > 0 {
		return s.session.Client.Write().Amend(ctx, current, base, "Count", altered)
	}
	return s.session.Client.Write().Revert(ctx, current, base)
}

// UndoLeftovers undoes what a killed surge left on a node.
func UndoLeftovers(ctx context.Context, session wait.Session, id string, goal judge.Goal) error {
	node, err := session.Client.Node(ctx, id)
	if err != nil || node == nil {
		return err
	}
	allocations, err := session.Client.NodeAllocations(ctx, id)
	if err != nil {
		return err
	}
	s := &Surge{session: session, goal: goal, node: node}
	if err := s.adopt(ctx, allocations, func(model.JobKey) bool { return true }); err != nil {
		return err
	}
	return s.undo(ctx)
}

// records reads the record in each group's latest change of count, for the groups
// where that change is ours.
func (s *Surge) records(ctx context.Context, key model.JobKey) (map[string]model.SurgeRecord, error) {
	latest, err := s.session.Client.LatestScalings(ctx, key)
	records := map[string]model.SurgeRecord{}
	for group, meta := range latest {
		record, err := model.ParseSurgeRecord(meta)
		if err != nil {
			return nil, &cluster.Error{Kind: cluster.Refused, Message: fmt.Sprintf("Cannot tell whether job %q has a raised count: %s", key, err)}
		}
		if record != nil {
			records[group] = *record
		}
	}
	return records, err
}
