package surge

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Patterns are the values of -surge: job or job@namespace, with * and ?.
type Patterns []string

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?") }

// matches reports whether a -surge pattern, job or job@namespace, fits a job.
func matches(pattern string, key model.JobKey) bool {
	expression := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(strings.TrimSpace(pattern)))
	glob, err := regexp.Compile("^" + expression + "$")
	return err == nil && (glob.MatchString(key.ID) || (strings.Contains(pattern, "@") && glob.MatchString(key.ID+"@"+key.Namespace)))
}

// Covers reports whether -surge covers a job.
func (p Patterns) Covers(key model.JobKey) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return matches(pattern, key) })
}

// insists reports whether -surge names a job outright, so that it cannot be skipped.
func (p Patterns) insists(key model.JobKey) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return !isGlob(pattern) && matches(pattern, key) })
}

// Check refuses a -surge that names no job, since a typing mistake would
// otherwise mean downtime. A job that is only elsewhere is fine.
func (p Patterns) Check(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) error {
	for _, pattern := range p {
		if isGlob(pattern) || slices.ContainsFunc(allocations, func(a *model.Allocation) bool { return matches(pattern, a.JobKey()) }) {
			continue
		}
		exists, err := existsAnywhere(ctx, client, strings.TrimSpace(pattern))
		if err != nil {
			return err
		}
		if !exists {
			return verdict.Because(verdict.CodeNotFound, verdict.Subject{}, fmt.Sprintf("There is no job %q, which -surge or -pinned names", pattern))
		}
	}
	return nil
}

// existsAnywhere looks for job or job@namespace. A job's ID may hold an "@" too.
func existsAnywhere(ctx context.Context, client *cluster.Client, name string) (bool, error) {
	namespaces, err := client.Namespaces(ctx)
	if err != nil {
		return false, err
	}
	for _, namespace := range namespaces {
		job, err := client.Job(ctx, model.JobKey{Namespace: namespace, ID: strings.TrimSuffix(name, "@"+namespace)})
		if err != nil || job != nil {
			return job != nil, err
		}
	}
	return false, nil
}
