package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
)

const maxInputBytes = 1 << 20

// listSeparators part IDs in a spreadsheet's row, or in a list that is not quite JSON.
const listSeparators = ",;[]"

// readInput reads standard input, but gives way to a signal or the timeout.
func (m *Meta) readInput(ctx context.Context) ([]byte, error) {
	if m.monitor != nil {
		done := m.monitor.Doing(func() string { return "Waiting for standard input to end" })
		defer done()
	}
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

// parseInput finds the IDs in a list, in JSON arrays, or in what nomad commands printed.
func parseInput(input []byte, separators string) (arguments, error) {
	decoded, _, err := transform.Bytes(encodings.BOMOverride(encodings.UTF8.NewDecoder()), input)
	if err != nil {
		return arguments{}, usageError("Cannot read standard input: " + err.Error())
	}
	colour := regexp.MustCompile(`\x1b\[[0-9;]*m`)
	text := strings.TrimFunc(colour.ReplaceAllString(string(decoded), ""), isBlank)
	var found arguments
	if values, ok := jsonArrays(text); ok {
		found.names, err = jsonNames(values)
	} else {
		found, err = parseLines(text, separators)
	}
	if err == nil && found.count()+found.launchers == 0 {
		err = usageError("Standard input holds no ID; did the command before the pipe fail?")
	}
	return found, err
}

// jsonArrays gives the elements of a text that is one or more JSON arrays.
func jsonArrays(text string) (values []json.RawMessage, ok bool) {
	if !strings.HasPrefix(text, "[") {
		return nil, false
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		var array []json.RawMessage
		if err := decoder.Decode(&array); err != nil {
			return values, errors.Is(err, io.EOF)
		}
		values = append(values, array...)
	}
}

func jsonNames(values []json.RawMessage) ([]string, error) {
	names := make([]string, len(values))
	for i, value := range values {
		// A short ID of digits alone may have been written as a number.
		var number json.Number
		if json.Unmarshal(value, &names[i]) != nil && json.Unmarshal(value, &number) == nil {
			names[i] = number.String()
		}
		names[i] = strings.TrimFunc(names[i], isBlank)
		if names[i] == "" {
			return nil,
				usageError(fmt.Sprintf("Element %d of the JSON array is not an ID; for objects, pipe it through jq 'map(.ID)'", i+1))
		}
	}
	return names, nil
}

// linePatterns match the lines that Nomad's job commands print, from 1.3 to 2.0.
type linePatterns struct {
	evaluation, dispatched, remark, monitor *regexp.Regexp
	// accepted is followed by an evaluation, unless the job only launches others.
	accepted *regexp.Regexp
	// arrayStart is no way for a job's ID to begin.
	arrayStart *regexp.Regexp
}

// newLinePatterns compiles them on demand, since every start would pay for variables.
func newLinePatterns() linePatterns {
	return linePatterns{
		evaluation: regexp.MustCompile(`^(?:Evaluation ID\s*[:=]|Created eval ID:)\s*"?([^\s"]*)"?$`),
		dispatched: regexp.MustCompile(`^Dispatched Job ID\s*=\s*(\S+)$`),
		remark:     regexp.MustCompile(`^(Force periodic successful$|Approximate next launch time:|==> View .* Web UI|Job Warnings:$)`),
		monitor:    regexp.MustCompile(`^==> .*Monitoring evaluation`),
		accepted:   regexp.MustCompile(`^Job (registration|scale|start) successful$`),
		arrayStart: regexp.MustCompile(`^\[ ?($|["'])`),
	}
}

const warningsLine = "Job Warnings:"

// lineParser reads IDs and the output of nomad commands, which may be mixed.
type lineParser struct {
	lines      linePatterns
	separators string
	found      arguments
	// previous is the last line that was one of Nomad's.
	previous string
}

func parseLines(text, separators string) (arguments, error) {
	p := &lineParser{lines: newLinePatterns(), separators: separators}
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if err := p.read(strings.Join(strings.FieldsFunc(line, isBlank), " ")); err != nil {
			return arguments{}, err
		}
	}
	return p.found, nil
}

func (p *lineParser) read(line string) error {
	evaluation := p.lines.evaluation.FindStringSubmatch(line)
	dispatched := p.lines.dispatched.FindStringSubmatch(line)
	switch {
	case evaluation != nil && evaluation[1] == "":
		return usageError("Standard input has an empty evaluation ID, as for a multi-region job; name the job instead")
	case evaluation != nil:
		p.addEvaluation(evaluation[1])
	case dispatched != nil:
		p.found.dispatched = append(p.found.dispatched, dispatched[1])
	case p.lines.accepted.MatchString(line):
		p.found.launchers++
	case p.lines.remark.MatchString(line):
	case p.lines.monitor.MatchString(line):
		return usageError("Standard input comes from a nomad command that was run without -detach; add that flag")
	case strings.HasPrefix(line, "Error ") || strings.HasPrefix(line, "Error:"):
		return usageError(fmt.Sprintf("A command before the pipe failed: %.200q", line))
	case p.separators == "" && p.previous != warningsLine && p.lines.arrayStart.MatchString(line):
		return usageError("Standard input looks like a JSON array, but is not valid JSON")
	default:
		p.addNames(line)
		return nil
	}
	p.previous = line
	return nil
}

// addEvaluation lets an evaluation stand for the job that was just announced.
func (p *lineParser) addEvaluation(id string) {
	p.found.evaluations = append(p.found.evaluations, id)
	switch {
	case p.lines.accepted.MatchString(p.previous):
		p.found.launchers--
	case p.lines.dispatched.MatchString(p.previous):
		p.found.dispatched = p.found.dispatched[:len(p.found.dispatched)-1]
	}
}

// addNames takes a line for IDs, unless it is prose among Nomad's output.
func (p *lineParser) addNames(line string) {
	names := words(line, p.separators)
	switch {
	case p.previous == warningsLine:
	case p.previous != "" && len(words(line, "")) > 1:
		p.found.ignored = append(p.found.ignored, line)
	default:
		p.found.names = append(p.found.names, names...)
	}
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' || r == '\x1a' }

// quotes includes those that chat programs and word processors put around an ID.
const quotes = "\"'`\u2018\u2019\u201c\u201d"

// words splits a line into names, without quotes or a trailing comment.
func words(line, separators string) []string {
	// An INI inventory starts a comment with a semicolon, which elsewhere parts two names.
	if strings.Contains(separators, ";") && strings.HasPrefix(strings.TrimLeft(line, quotes), ";") {
		return nil
	}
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
