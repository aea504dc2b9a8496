package cluster

import (
	"context"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// maxHiddenVariables is after how many refusals a namespace's variables are left alone.
const maxHiddenVariables = 4

// MissingVariables tells which of some jobs' variables surely do not exist. Those that
// do are found in a list, which holds no secret. Only the rest are asked for, since a
// list also leaves out what the token may not see.
func (c *Client) MissingVariables(ctx context.Context, keys []model.VariableKey) (missing []model.VariableKey, err error) {
	byNamespace := map[string][]string{}
	for _, key := range keys {
		byNamespace[key.Namespace] = append(byNamespace[key.Namespace], key.Path)
	}
	for namespace, paths := range byNamespace {
		slices.Sort(paths)
		absent, err := c.missingIn(ctx, namespace, slices.Compact(paths))
		if err != nil {
			return nil, err
		}
		missing = append(missing, absent...)
	}
	return missing, nil
}

// missingIn takes sorted paths.
func (c *Client) missingIn(ctx context.Context, namespace string, paths []string) (missing []model.VariableKey, err error) {
	listed, err := query[[]Variable]{
		call: call{what: "list the variables that templates read"}, feature: variables,
		path: withParams("/v1/vars", "namespace", namespace, "prefix", sharedPrefix(paths[0], paths[len(paths)-1])),
	}.get(ctx, c)
	if Is(err, Denied, Unsupported, Refused) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	exists := map[string]bool{}
	for _, variable := range listed {
		exists[variable.Path] = true
	}
	hidden := 0
	for _, path := range paths {
		if exists[path] || hidden == maxHiddenVariables || !variablePathRule().MatchString(path) {
			continue
		}
		found, refused, err := c.findVariable(ctx, namespace, path)
		switch {
		case err != nil:
			return nil, err
		case refused:
			hidden++
		case !found:
			missing = append(missing, model.VariableKey{Namespace: namespace, Path: path})
		}
	}
	return missing, nil
}

var variablePathRule = lazyPattern(`^[a-zA-Z0-9_~/-]{1,128}$`)

// findVariable takes a refusal as an answer, which needs no second request to explain it.
func (c *Client) findVariable(ctx context.Context, namespace, path string) (found, refused bool, err error) {
	q := query[*struct{}]{
		call: call{what: "look for a variable that a template reads"}, optional: true,
		path: withParams("/v1/var/"+path, "namespace", namespace),
	}
	err = c.do(ctx, q.call, func(ctx context.Context) error {
		reply, err := q.once(ctx, c, api.QueryOptions{})
		found = reply.value != nil
		refused = err != nil && Is(c.classify(err), Denied, Refused)
		if refused {
			return nil
		}
		return err
	})
	return found, refused, err
}

func sharedPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}
