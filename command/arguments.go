package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
)

// maxArguments bounds the IDs of one command, however they are given.
const maxArguments = 10_000

// arguments are the things that a command was asked about.
type arguments struct {
	names []string
	// The rest come from the output of nomad commands. dispatched holds the jobs
	// that came with no evaluation, as when a dispatch is retried.
	evaluations, dispatched []string
	// launchers counts the periodic and parameterized jobs that were registered,
	// which Nomad does not name.
	launchers int
	// ignored holds the lines that were neither Nomad's nor an ID.
	ignored []string
}

func (a arguments) count() int { return len(a.names) + len(a.evaluations) + len(a.dispatched) }

// noteIgnored warns of prose that might have been meant for a list of IDs.
func (a arguments) noteIgnored(mon *monitor.Monitor) {
	if len(a.ignored) > 0 {
		mon.Tell(monitor.IgnoredInput(a.ignored))
	}
}

// readArguments is readJobArguments for a command that takes only names.
func (m *Meta) readArguments(ctx context.Context, args []string, separators string) (arguments, error) {
	given, err := m.readJobArguments(ctx, args, separators, nil)
	if err == nil && len(given.evaluations)+len(given.dispatched)+len(given.ignored)+given.launchers > 0 {
		err = usageError(`Standard input holds the output of a "nomad job" command, which only job-wait and eval-monitor take`)
	}
	return given, err
}

// readJobArguments tidies the arguments, reads standard input for a "-", and
// drops repeats. Job IDs may hold commas, so separators says what else parts one
// name from the next. evaluations are those that flags gave.
func (m *Meta) readJobArguments(ctx context.Context, args []string, separators string, evaluations []string) (arguments, error) {
	var names []string
	for _, arg := range args {
		arg = strings.TrimSpace(arg)
		switch arg {
		case "":
			return arguments{}, usageError("An argument is empty")
		case "-":
		default:
			names = append(names, arg)
		}
	}
	var all arguments
	if len(names) < len(args) {
		input, err := m.readInput(ctx)
		if err != nil {
			return arguments{}, err
		}
		all, err = parseInput(input, separators)
		if err != nil {
			return arguments{}, err
		}
	}
	all.names = slices.Concat(names, all.names)
	all.evaluations = slices.Concat(evaluations, all.evaluations)
	if all.count() > maxArguments {
		return arguments{}, usageError(fmt.Sprintf("%d IDs were given, and the limit is %d", all.count(), maxArguments))
	}
	all.names = unique(all.names)
	all.dispatched = unique(all.dispatched)
	return all, nil
}

// resolveAll checks every ID before any is looked up, and drops repeats.
func resolveAll[T any](
	ctx context.Context, texts []string, noun string, resolve func(context.Context, cluster.Prefix) (*T, error), id func(*T) string,
) ([]*T, error) {
	if len(texts) == 0 {
		return nil, usageError(fmt.Sprintf("Give at least one %s ID", noun))
	}
	prefixes := make([]cluster.Prefix, len(texts))
	for i, text := range texts {
		var ok bool
		prefixes[i], ok = cluster.ParsePrefix(text)
		if !ok {
			return nil, usageError(fmt.Sprintf("%.60q is not an %s ID, which has only hexadecimal digits and dashes", text, noun))
		}
	}
	prefixes = unique(prefixes)
	found := make([]*T, len(prefixes))
	err := cluster.Each(ctx, prefixes, func(ctx context.Context, i int, prefix cluster.Prefix) (err error) {
		found[i], err = resolve(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, err
	}
	return distinct(found, id), nil
}

// distinct keeps the first item with each key.
func distinct[T any, K comparable](items []T, key func(T) K) []T {
	seen := map[K]bool{}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		repeat := seen[key(item)]
		seen[key(item)] = true
		return repeat
	})
}

func unique[T comparable](items []T) []T {
	return distinct(items, func(item T) T { return item })
}

// keysOf lists the distinct keys of some items.
func keysOf[T any, K comparable](items []T, key func(T) K) []K {
	var keys []K
	for _, item := range distinct(items, key) {
		keys = append(keys, key(item))
	}
	return keys
}
