package access

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// CheckNames refuses a flag that names no job, since a typing mistake would otherwise mean
// downtime, or that names jobs in several namespaces. A job that is only elsewhere is fine.
func CheckNames(ctx context.Context, client *cluster.Client, given consent.Given) error {
	_, faults := SiftNames(ctx, client, given)
	return cmp.Or(faults...)
}

// SiftNames gives all that CheckNames would refuse, and the flags less their ambiguous names,
// which are nobody's consent.
func SiftNames(ctx context.Context, client *cluster.Client, given consent.Given) (meant consent.Given, faults []error) {
	meant = given
	namespaces := sync.OnceValues(func() ([]string, error) { return client.Namespaces(ctx) })
	for _, flag := range given.Flags() {
		for _, pattern := range slices.DeleteFunc(slices.Clone(flag.Patterns), consent.IsGlob) {
			all, err := namespaces()
			if err != nil {
				return meant, append(faults, err)
			}
			found, err := jobsNamed(ctx, client, strings.TrimSpace(pattern), all, given.Namespace)
			switch {
			case err != nil:
				return meant, append(faults, err)
			case len(found) == 0:
				faults = append(faults, verdict.Because(verdict.CodeNotFound, verdict.Subject{},
					fmt.Sprintf("There is no job %q%s, which -%s names", pattern, inNamespace(given.Namespace), flag.Risk)))
			case len(found) > 1:
				meant = meant.Without(pattern)
				faults = append(faults, verdict.Because(verdict.CodeAmbiguous, verdict.Subject{}, fmt.Sprintf(
					"-%s=%s matches jobs in %d namespaces; pass -namespace, or name each that you mean:",
					flag.Risk, pattern, len(found)), found...))
			}
		}
	}
	return meant, faults
}

func inNamespace(namespace string) string {
	if namespace == "" {
		return ""
	}
	return fmt.Sprintf(" in namespace %q", namespace)
}

// jobsNamed lists, as job@namespace, the jobs that a name stands for.
func jobsNamed(ctx context.Context, client *cluster.Client, name string, namespaces []string, only string) ([]string, error) {
	found := make([]string, len(namespaces))
	err := cluster.Each(ctx, namespaces, func(ctx context.Context, i int, namespace string) error {
		key := model.JobKey{Namespace: namespace, ID: strings.TrimSuffix(name, "@"+namespace)}
		if key.ID == "" || !consent.Matches(name, key, only) {
			return nil
		}
		job, err := client.Job(ctx, key)
		if job != nil {
			found[i] = key.ID + "@" + namespace
		}
		if cluster.Is(err, cluster.Denied) {
			return nil
		}
		return err
	})
	return slices.DeleteFunc(found, func(name string) bool { return name == "" }), err
}

// CheckNamespace refuses a slip of the keyboard, which would leave nothing to look at.
func CheckNamespace(ctx context.Context, client *cluster.Client, namespace string) error {
	known, err := client.Namespaces(ctx)
	if err != nil || namespace == cluster.AllNamespaces || slices.Contains(known, namespace) {
		return err
	}
	return verdict.Because(verdict.CodeNotFound, verdict.Subject{},
		fmt.Sprintf("There is no namespace %.60q that the token can see", namespace))
}
