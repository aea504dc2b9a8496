package plan

import (
	"context"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// findVariables looks for the variables that the replacements' templates read.
func (p *planner) findVariables(ctx context.Context) (err error) {
	if p.request.Goal.RoomOnly {
		return nil
	}
	var keys []model.VariableKey
	for _, g := range p.groups {
		g.displaced.Variables = variablesOf(g.whole(), g.displaced.Subject.Namespace)
		keys = append(keys, g.displaced.Variables...)
	}
	p.snapshot.MissingVariables, err = p.client.MissingVariables(ctx, keys)
	return err
}

func variablesOf(group *api.TaskGroup, namespace string) (keys []model.VariableKey) {
	for _, task := range group.Tasks {
		for _, template := range task.Templates {
			filled := *template
			filled.Canonicalize()
			keys = append(keys, fit.VariablesRead(*filled.EmbeddedTmpl, *filled.LeftDelim, *filled.RightDelim, namespace)...)
		}
	}
	return keys
}
