package drain

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// maxSurgedGroups is how many of a job's groups can be raised. Each makes a job
// version, undoing them may make one more, and of the six that Nomad keeps one
// must be the original.
const maxSurgedGroups = 4

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?") }

// matches reports whether a -surge pattern, job or job@namespace, fits a job.
func matches(pattern string, key model.JobKey) bool {
	expression := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(strings.TrimSpace(pattern)))
	glob, err := regexp.Compile("^" + expression + "$")
	return err == nil && (glob.MatchString(key.ID) || (strings.Contains(pattern, "@") && glob.MatchString(key.ID+"@"+key.Namespace)))
}

// Surges reports whether -surge covers a job.
func (o Options) Surges(key model.JobKey) bool {
	return slices.ContainsFunc(o.Surge, func(pattern string) bool { return matches(pattern, key) })
}

// insists reports whether -surge names a job outright, so that it cannot be skipped.
func (o Options) insists(key model.JobKey) bool {
	return slices.ContainsFunc(o.Surge, func(pattern string) bool { return !isGlob(pattern) && matches(pattern, key) })
}

// CheckSurge refuses a -surge that names no job, since a typing mistake would
// otherwise mean downtime. A job that is only elsewhere is fine.
func (o Options) CheckSurge(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) error {
	for _, pattern := range o.Surge {
		if isGlob(pattern) || slices.ContainsFunc(allocations, func(a *model.Allocation) bool { return matches(pattern, a.JobKey()) }) {
			continue
		}
		id, namespace, scoped := strings.Cut(strings.TrimSpace(pattern), "@")
		namespaces := []string{namespace}
		var err error
		if !scoped {
			namespaces, err = client.Namespaces(ctx)
		}
		var job *model.Job
		for i := 0; i < len(namespaces) && job == nil && err == nil; i++ {
			job, err = client.Job(ctx, model.JobKey{Namespace: namespaces[i], ID: id})
		}
		if err != nil {
			return err
		}
		if job == nil {
			return verdict.Because(verdict.CodeNotFound, verdict.Subject{}, fmt.Sprintf("-surge names %q, and there is no such job", pattern))
		}
	}
	return nil
}

// candidate is a group that is to get extra instances.
type candidate struct {
	job   *model.Job
	group *model.TaskGroup
	extra int
}

func (c candidate) subject() verdict.Subject { return verdict.AboutGroup(c.job.Key(), c.group.Name) }

// oneWave reports whether Nomad moves all of a group's allocations on the node
// at once. If not, the later ones wait for the first ones' replacements.
func oneWave(group *model.TaskGroup, displaced int) bool {
	return displaced <= group.Migrate.MaxParallel
}

// candidates picks the groups to raise, less those that are raised already. It
// changes nothing, and its verdict is a refusal unless it is done.
func (d *drainer) candidates(ctx context.Context, allocations []*model.Allocation) ([]candidate, verdict.Verdict, error) {
	displaced := map[model.JobKey]map[string]int{}
	for _, a := range allocations {
		if key := a.JobKey(); a.Live() && d.Surges(key) && !d.surge.has(key) && (a.JobType == model.Service || d.insists(key)) {
			if displaced[key] == nil {
				displaced[key] = map[string]int{}
			}
			displaced[key][a.TaskGroup]++
		}
	}
	v := verdict.Passed()
	if len(displaced) == 0 {
		return nil, v, nil
	}
	deployments, err := d.Client.ActiveDeployments(ctx)
	if err != nil {
		return nil, v, err
	}
	var chosen []candidate
	for _, key := range slices.SortedFunc(maps.Keys(displaced), model.JobKey.Compare) {
		job, err := d.Client.Job(ctx, key)
		if err != nil {
			return nil, v, err
		}
		for i, name := range slices.Sorted(maps.Keys(displaced[key])) {
			if job.Wants(name) == 0 {
				continue
			}
			c := candidate{job, job.Group(name), displaced[key][name]}
			why := verdict.SurgeObstacle(job.Type, c.group, c.extra, deployments[key] != nil)
			if i >= maxSurgedGroups {
				why = fmt.Sprintf("at most %d groups of one job can surge at once", maxSurgedGroups)
			}
			if why == "" {
				chosen = append(chosen, c)
			} else {
				v = v.Join(d.decline(c, verdict.Failed, why))
			}
		}
	}
	if v.Outcome() != verdict.Done {
		return nil, v, nil
	}
	return d.withRoom(ctx, chosen, allocations)
}

// withRoom keeps the candidates whose extra instances fit.
func (d *drainer) withRoom(ctx context.Context, chosen []candidate, allocations []*model.Allocation) ([]candidate, verdict.Verdict, error) {
	for len(chosen) > 0 {
		request := d.Preview([]*model.Node{d.node}, allocations)
		request.Extra = map[verdict.Subject]int{}
		for _, c := range chosen {
			if request.Extra[c.subject()] = c.extra; !oneWave(c.group, c.extra) {
				request.Extra[c.subject()] = 2*c.extra - min(c.extra, max(c.group.Migrate.MaxParallel, 1))
			}
		}
		_, fits, err := plan.Run(ctx, d.Client, request)
		if err != nil {
			return nil, verdict.Verdict{}, err
		}
		i := slices.IndexFunc(fits, func(f verdict.Fit) bool { return f.Status == verdict.DoesNotFit && request.Extra[f.Subject()] > 0 })
		if i < 0 {
			break
		}
		j := slices.IndexFunc(chosen, func(c candidate) bool { return c.subject() == fits[i].Subject() })
		if refusal := d.decline(chosen[j], verdict.Unplaced, "there is no room for its extra instances", fits[i].Reasons...); len(refusal.Parts) > 0 {
			return nil, refusal, nil
		}
		chosen = slices.Delete(chosen, j, j+1)
	}
	return chosen, verdict.Passed(), nil
}

// decline refuses a group that was named outright, and skips one that a glob matched.
func (d *drainer) decline(c candidate, state verdict.State, why string, details ...string) verdict.Verdict {
	name := fmt.Sprintf("Group %q of job %q", c.group.Name, c.job.Key())
	if d.insists(c.job.Key()) {
		return verdict.Of(state, verdict.Because(verdict.CodeSurgeRefused, c.subject(),
			fmt.Sprintf("%s cannot surge, so nothing was changed: %s; leave it out of -surge", name, why), details...))
	}
	d.Monitor.Warn(verdict.Because(verdict.CodeSurgeSkipped, c.subject(), fmt.Sprintf("%s moves without a surge: %s", name, why), details...))
	return verdict.Verdict{}
}
