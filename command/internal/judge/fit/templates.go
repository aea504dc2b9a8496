package fit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/template/parse"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// VariablesRead lists the Nomad variables without which a template cannot be rendered:
// those that it reads by a literal path, whatever its conditions say. Empty
// delimiters are the usual ones.
func VariablesRead(text, left, right, namespace string) []model.VariableKey {
	if !strings.Contains(text, "nomadVar") {
		return nil
	}
	tree := parse.New("template")
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(text, left, right, map[string]*parse.Tree{}); err != nil {
		return nil
	}
	var keys []model.VariableKey
	for _, path := range pathsIn(tree.Root) {
		path, place, _ := strings.Cut(strings.TrimSpace(path), "@")
		// What follows a dot is another region.
		if path != "" && !strings.Contains(place, ".") {
			keys = append(keys, model.VariableKey{Namespace: cmp.Or(place, namespace), Path: strings.Trim(path, "/")})
		}
	}
	return keys
}

// pathsIn gives the literal arguments of the calls of nomadVar that a node always makes.
func pathsIn(node parse.Node) (paths []string) {
	switch n := node.(type) {
	case *parse.ListNode:
		for _, child := range n.Nodes {
			paths = append(paths, pathsIn(child)...)
		}
	case *parse.ActionNode:
		return pathsIn(n.Pipe)
	case *parse.IfNode:
		return pathsIn(n.Pipe)
	case *parse.RangeNode:
		return pathsIn(n.Pipe)
	case *parse.ChainNode:
		return pathsIn(n.Node)
	case *parse.WithNode:
		// A variable is never empty, so reading one is no condition.
		paths = pathsIn(n.Pipe)
		if len(n.Pipe.Cmds) == 1 && calls(n.Pipe.Cmds[0], "nomadVar") {
			paths = append(paths, pathsIn(n.List)...)
		}
	case *parse.PipeNode:
		for _, command := range n.Cmds {
			paths = append(paths, pathsOfCall(command)...)
		}
	}
	return paths
}

func pathsOfCall(command *parse.CommandNode) (paths []string) {
	arguments := command.Args
	if literal, ok := arguments[len(arguments)-1].(*parse.StringNode); ok && calls(command, "nomadVar") {
		return []string{literal.Text}
	}
	if calls(command, "and") || calls(command, "or") {
		// These two stop at the argument that decides.
		arguments = arguments[:min(len(arguments), 2)]
	}
	for _, argument := range arguments {
		paths = append(paths, pathsIn(argument)...)
	}
	return paths
}

func calls(command *parse.CommandNode, function string) bool {
	name, ok := command.Args[0].(*parse.IdentifierNode)
	return ok && name.Ident == function
}

// variableDoubts is about variables that were deleted after a group's tasks started.
// Those run on, and a new one waits for its template for ever.
func (j *planJudge) variableDoubts(group Displaced) []doubt {
	missing := judge.Filter(group.Variables, func(key model.VariableKey) bool {
		return slices.Contains(j.seen.MissingVariables, key)
	})
	if len(missing) == 0 {
		return nil
	}
	var details []string
	for _, key := range missing {
		details = append(details, fmt.Sprintf("Put it back with: nomad var put -namespace=%s %s KEY=VALUE",
			judge.ShellWord(key.Namespace), judge.ShellWord(key.Path)))
	}
	return []doubt{{
		brief: fmt.Sprintf("A template reads the variable %q, which does not exist", missing[0].Path),
		warning: verdict.Because(verdict.CodeVariableMissing, group.Subject,
			fmt.Sprintf("%s cannot start anywhere: a template reads the variable %q, which does not exist",
				judge.GroupName(group.Subject.JobKey(), group.Subject.TaskGroup), missing[0].Path), details...),
	}}
}
