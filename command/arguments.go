package command

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
)

// The limits on what standard input may hold.
const (
	maxInputBytes = 1 << 20
	maxArguments  = 10_000
)

// arguments are the things that a command was asked about.
type arguments struct {
	names []string
	// evaluations and dispatched come from the output of a nomad command.
	evaluations, dispatched []string
}

// readArguments tidies the arguments, and reads standard input for a "-". Job
// IDs may hold commas, so separators says what else parts one name from the next.
func (m *Meta) readArguments(ctx context.Context, args []string, separators string) (arguments, error) {
	var all arguments
	for _, arg := range args {
		arg = strings.TrimSpace(arg)
		switch arg {
		case "":
			return all, usageError("An argument is empty")
		case "-":
		default:
			all.names = append(all.names, arg)
		}
	}
	if len(all.names) < len(args) {
		input, err := m.readInput(ctx)
		if err != nil {
			return all, err
		}
		piped, err := parseInput(input, separators)
		if err != nil {
			return all, err
		}
		all.names = append(all.names, piped.names...)
		all.evaluations = piped.evaluations
		all.dispatched = piped.dispatched
	}
	if count := len(all.names) + len(all.evaluations); count > maxArguments {
		return all, usageError(fmt.Sprintf("%d IDs were given, and the limit is %d", count, maxArguments))
	}
	return all, nil
}

// readInput reads standard input, but gives way to a signal or the timeout.
func (m *Meta) readInput(ctx context.Context) ([]byte, error) {
	var input []byte
	result := make(chan error, 1)
	crash.Go(func() {
		var err error
		input, err = io.ReadAll(io.LimitReader(m.Stdin, maxInputBytes+1))
		result <- err
	})
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-result:
		if err != nil {
			return nil, usageError("Cannot read standard input: " + err.Error())
		}
	}
	if len(input) > maxInputBytes {
		return nil, usageError(fmt.Sprintf("Standard input is larger than the limit of %d MiB", maxInputBytes>>20))
	}
	return input, nil
}

var (
	colour         = regexp.MustCompile(`\x1b\[[0-9;]*m`)
	evaluationLine = regexp.MustCompile(`^Evaluation ID\s*[:=]\s*(\S+)$`)
	dispatchedLine = regexp.MustCompile(`^Dispatched Job ID\s*=\s*(\S+)$`)
	// nomadLine starts the output of "job run -detach" or "job periodic force -detach".
	nomadLine = regexp.MustCompile(`^(Job registration successful|Force periodic successful|Job Warnings:)`)
)

// parseInput finds the IDs in a list, or in what a nomad command printed.
func parseInput(input []byte, separators string) (arguments, error) {
	var found arguments
	var fromNomad bool
	text := colour.ReplaceAllString(decode(input), "")
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.TrimFunc(line, isBlank)
		if match := evaluationLine.FindStringSubmatch(line); match != nil {
			found.evaluations = append(found.evaluations, match[1])
		} else if match := dispatchedLine.FindStringSubmatch(line); match != nil {
			found.dispatched = append(found.dispatched, match[1])
		} else if nomadLine.MatchString(line) {
			fromNomad = true
		} else if !fromNomad || !strings.ContainsFunc(line, isBlank) {
			// Nomad's warnings are prose, which a list of IDs is not.
			found.names = append(found.names, words(line, separators)...)
		}
	}
	switch {
	case len(found.names)+len(found.evaluations)+len(found.dispatched) > 0:
		return found, nil
	case fromNomad:
		return found, usageError("Standard input names no evaluation; a periodic or parameterized job has none until it is launched")
	default:
		return found, usageError("Standard input holds no ID; did the command before the pipe fail?")
	}
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' || r == '\x1a' }

// quotes includes those that chat programs and word processors put around an ID.
const quotes = "\"'`\u2018\u2019\u201c\u201d"

// words splits a line into names, without quotes or a trailing comment.
func words(line, separators string) []string {
	var names []string
	for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return isBlank(r) || strings.ContainsRune(separators, r) }) {
		if word[0] == '#' {
			break
		}
		word = strings.Trim(word, quotes)
		if word != "" {
			names = append(names, word)
		}
	}
	return names
}

// decode reads UTF-16 too, which is what PowerShell writes to a file.
func decode(input []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(input, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(input, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return string(input)
	}
	units := make([]uint16, len(input)/2)
	for i := range units {
		units[i] = order.Uint16(input[2*i:])
	}
	return string(utf16.Decode(units))
}

// listSeparators part IDs in a spreadsheet's row or a JSON array.
const listSeparators = ",;[]"

// resolveAll checks every ID before any is looked up, and drops repeats.
func resolveAll[T any](ctx context.Context, texts []string, noun string, resolve func(context.Context, cluster.Prefix) (*T, error), id func(*T) string) ([]*T, error) {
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

// keysOf lists the distinct keys of some items.
func keysOf[T any, K comparable](items []T, key func(T) K) []K {
	var keys []K
	for _, item := range distinct(items, key) {
		keys = append(keys, key(item))
	}
	return keys
}
