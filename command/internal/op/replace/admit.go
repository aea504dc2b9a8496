package replace

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// doubts are a plan's warnings of what may go wrong wherever a replacement lands.
var doubts = []verdict.Code{
	verdict.CodeDiskCannotTravel, verdict.CodeDiskAtRisk, verdict.CodeFailedVersion, verdict.CodeVariableMissing,
}

// Instances gives a job's live allocations in full, the oldest first.
func Instances(ctx context.Context, client *cluster.Client, job *model.Job) ([]*model.Allocation, error) {
	stubs, err := client.JobAllocations(ctx, job.Key())
	live := slices.SortedFunc(slices.Values(judge.Filter(stubs, (*model.Allocation).Live)), judge.ByAge)
	specs := map[uint64]*model.Job{job.Version: job}
	for _, a := range live {
		if specs[a.JobVersion] == nil {
			full, err := client.Allocation(ctx, a.ID)
			if err != nil {
				return nil, err
			}
			if full != nil {
				specs[a.JobVersion] = full.Job
			}
		}
		a.Job = specs[a.JobVersion]
	}
	return judge.Filter(live, func(a *model.Allocation) bool { return a.Group() != nil }), err
}

// Hosts reads the nodes of some allocations in full, by ID. One that is gone is left out.
func Hosts(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) (map[string]*model.Node, error) {
	hosts := map[string]*model.Node{}
	for _, a := range allocations {
		hosts[a.NodeID] = nil
	}
	ids := slices.Sorted(maps.Keys(hosts))
	nodes := make([]*model.Node, len(ids))
	err := cluster.Each(ctx, ids, func(ctx context.Context, i int, id string) (err error) {
		nodes[i], err = client.Node(ctx, id)
		return err
	})
	for i, id := range ids {
		hosts[id] = nodes[i]
	}
	maps.DeleteFunc(hosts, func(_ string, node *model.Node) bool { return node == nil })
	return hosts, err
}

// MayStop refuses to interrupt some full allocations of one job, if the job forbids that or
// the token lacks the right.
func (o Options) MayStop(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) (verdict.Verdict, error) {
	v := verdict.Passed()
	refusals := consent.Unknown(allocations)
	for _, a := range allocations {
		obstacle := o.Rules().Obstacle(a, a.Job)
		if obstacle == nil || slices.ContainsFunc(refusals, func(r verdict.Reason) bool { return r.Key() == obstacle.Key() }) {
			continue
		}
		if !a.DeploymentStatus.Canary {
			// An extra instance would take a new version of the job.
			obstacle.Details = consent.Anytime.Advice("interrupt it", a.JobKey())
		}
		refusals = append(refusals, *obstacle)
	}
	allowed, err := client.MayStop(ctx, allocations[0])
	if !allowed {
		refusals = append(refusals, lacks("alloc-lifecycle", allocations[0]))
	}
	for _, reason := range refusals {
		v.Add(verdict.Part{Reason: reason, State: verdict.Failed})
	}
	return v, err
}

func lacks(capability string, a *model.Allocation) verdict.Reason {
	return verdict.Because(verdict.CodeDenied, judge.GroupOf(a),
		fmt.Sprintf("The token lacks %s in namespace %q; add it to that namespace's capabilities", capability, a.Namespace))
}

// MayReplace lists all but a lack of room that would refuse a drain of some full service
// allocations of one job. It writes nothing.
func (o Options) MayReplace(ctx context.Context, s wait.Session, allocations []*model.Allocation) (verdict.Verdict, error) {
	v, err := o.MayStop(ctx, s.Client, allocations)
	if err == nil && v.Outcome() == verdict.Done {
		v, err = s.Once(ctx, observe.Obstacles(allocations, o.Rules(), nil, o.Goal))
	}
	if err != nil {
		return v, err
	}
	v = v.Join(fit.LocalData(allocations, o.DrainGoal()))
	kept := judge.Filter(allocations, o.keepsDisk)
	if len(kept) > 0 {
		allowed, err := s.Client.MayReadFiles(ctx, kept[0])
		if err != nil {
			return v, err
		}
		if !allowed {
			v.Add(verdict.Part{Reason: lacks("read-fs", kept[0]), State: verdict.Failed})
		}
	}
	foreseen, err := o.foresee(ctx, s.Client, allocations)
	return v.Join(foreseen), err
}

// foresee keeps the doubts of the plan for a drain of some allocations.
func (o Options) foresee(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) (verdict.Verdict, error) {
	// One of each group and version stands for those that have no disk.
	var sample []*model.Allocation
	for _, a := range allocations {
		alike := func(b *model.Allocation) bool { return b.TaskGroup == a.TaskGroup && b.JobVersion == a.JobVersion }
		if judge.Migrates(a) || !slices.ContainsFunc(sample, alike) {
			sample = append(sample, a)
		}
	}
	hosts, err := Hosts(ctx, client, sample)
	if err != nil {
		return verdict.Verdict{}, err
	}
	request := plan.Request{Goal: o.planGoal(), Allocations: sample}
	for _, id := range slices.Sorted(maps.Keys(hosts)) {
		request.Nodes = append(request.Nodes, hosts[id])
	}
	planned, _, err := plan.Run(ctx, client, request)
	if err != nil {
		return verdict.Passed(), err
	}
	v := verdict.Passed()
	risks, err := o.crowded(ctx, client, request)
	v.Add(judge.Filter(planned.Parts, func(p verdict.Part) bool { return slices.Contains(doubts, p.Code) })...)
	for _, warning := range slices.Concat(planned.Warnings, risks) {
		switch {
		case !slices.Contains(doubts, warning.Code):
		case o.AllowUnsure || v.Has(warning.Code):
			v.Warnings = append(v.Warnings, warning)
		default:
			warning.Details = append(slices.Clip(warning.Details), "To take that chance, pass -allow-unsure")
			v.Add(verdict.Part{Reason: warning, State: verdict.Failed})
		}
	}
	return v, err
}

// crowded warns of the collectors that other jobs' allocations put over their limit, which
// a plan of one job does not see.
func (o Options) crowded(ctx context.Context, client *cluster.Client, request plan.Request) (risks []verdict.Reason, err error) {
	for _, node := range request.Nodes {
		kept := func(a *model.Allocation) bool { return a.NodeID == node.ID && o.keepsDisk(a) }
		if !slices.ContainsFunc(request.Allocations, kept) {
			continue
		}
		all, err := client.NodeAllocations(ctx, node.ID)
		if err != nil {
			return nil, err
		}
		// The node stays in service, so the replacements of one wave may come on top.
		own := judge.Filter(request.Allocations, kept)
		wave := own[:min(len(own), max(own[0].Group().Migrate.MaxParallel, 1))]
		found, err := disk.CollectorRisk(ctx, client, node, slices.Concat(all, wave))
		if err != nil {
			return nil, err
		}
		risks = append(risks, found...)
	}
	return risks, nil
}

func (o Options) keepsDisk(a *model.Allocation) bool {
	return judge.Migrates(a) && !o.Consent.Of(a).Disposable
}

// Loss is a lost disk in the record of a node.
type Loss struct {
	model.LostDisk
	node *model.Node
}

// Losses gives the lost disks that nobody had accepted, and marks those that this command
// does. It refuses an acceptance that names none.
func (o Options) Losses(ctx context.Context, s wait.Session) ([]Loss, error) {
	ids, err := hold.Recorded(ctx, s.Client)
	if err != nil {
		return nil, err
	}
	var losses []Loss
	unknown := slices.Clone(o.AcceptedDisks)
	for _, id := range ids {
		state, err := hold.Read(ctx, s.Client, id)
		if err != nil {
			return nil, err
		}
		if state.Node == nil {
			continue
		}
		for _, loss := range state.Record.LostDisks {
			unknown = slices.DeleteFunc(unknown, func(prefix cluster.Prefix) bool { return prefix.Matches(loss.AllocID) })
		}
		standing, err := disk.OpenLosses(ctx, s, state, nil)
		if err != nil {
			return nil, err
		}
		for _, loss := range judge.Filter(standing.Merge(nil), func(loss model.LostDisk) bool { return !loss.Accepted }) {
			loss.Accepted = slices.ContainsFunc(o.AcceptedDisks, func(prefix cluster.Prefix) bool { return prefix.Matches(loss.AllocID) })
			losses = append(losses, Loss{loss, state.Node})
		}
	}
	if len(unknown) > 0 {
		return nil, verdict.Because(verdict.CodeNotFound, verdict.Subject{},
			fmt.Sprintf(`-accept-lost-disk names %q, and no such disk is known; "nomad-ext status" lists the lost ones`, unknown[0]))
	}
	return losses, nil
}

// Unaccepted refuses a job that has lost a disk: whatever cost one may cost the next.
func (o Options) Unaccepted(losses []Loss, job model.JobKey) verdict.Verdict {
	v := verdict.Passed()
	for _, loss := range losses {
		if loss.Job == job {
			v = v.Join(drained.RememberedLosses(loss.node, []model.LostDisk{loss.LostDisk}, o.Goal.Names))
		}
	}
	return withAcceptance(v)
}

// Accept stores the acceptances among some losses.
func Accept(ctx context.Context, client *cluster.Client, losses []Loss) error {
	for _, loss := range judge.Filter(losses, func(loss Loss) bool { return loss.Accepted }) {
		if err := storeLoss(ctx, client, loss.node.ID, loss.LostDisk); err != nil {
			return err
		}
	}
	return nil
}

// withAcceptance says how this command goes on after a lost disk, where a drain would.
func withAcceptance(v verdict.Verdict) verdict.Verdict {
	return drained.WithLastAdvice(v, func(allocID string) string {
		return "this command again, with -accept-lost-disk=" + judge.ShellWord(model.Short(allocID))
	})
}
