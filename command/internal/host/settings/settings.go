// Package settings reads the file of variables that the systemd units name.
//
// An assignment means what it does to a shell, which is what once read the file. What
// only systemd's EnvironmentFile= allows is read too: spaces around "=", a value of
// several words without quotes, and a comment that starts with ";". Nothing is ever run.
package settings

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

const (
	maxBytes = 64 << 10
	// maxLines bounds one assignment, and with it the search for a closing quote.
	maxLines = 50
)

// Setting is one assignment.
type Setting struct {
	Name, Value string
	Line        int
}

// Fault is a line that cannot be read. It never quotes a value, which may be a token.
type Fault struct {
	Line    int
	Problem string
}

// Read reads a file, in which $NAME stands for an earlier setting or one of environment.
func Read(path string, environment []string) ([]Setting, []Fault, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxBytes+1))
	if err != nil {
		return nil, nil, err
	}
	if len(text) > maxBytes {
		return nil, nil, fmt.Errorf("it is larger than the limit of %d KiB", maxBytes>>10)
	}
	settings, faults := Parse(string(text), environment)
	return settings, faults, nil
}

// Parse goes on past a bad line, because a shutdown needs the token on the next one.
func Parse(text string, environment []string) (settings []Setting, faults []Fault) {
	known := map[string]string{}
	for _, pair := range environment {
		name, value, _ := strings.Cut(pair, "=")
		known[name] = value
	}
	spaced := regexp.MustCompile(`^((?:export\s+)?\w+)\s*=\s*`)
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for next := 0; next < len(lines); {
		first := next
		lines[first] = strings.TrimLeft(lines[first], " \t\u00a0\ufeff\x1a")
		if strings.HasPrefix(lines[first], ";") {
			lines[first] = ""
		}
		found, length, err := readFirst(lines[first:], known)
		if err != nil {
			lines[first] = spaced.ReplaceAllString(lines[first], "$1=")
			found, length, err = readFirst(lines[first:], known)
		}
		next += length
		if err != nil {
			// A stray quote may have drawn in good lines.
			next = first + 1
			faults = append(faults, Fault{Line: first + 1, Problem: err.Error()})
		}
		for _, setting := range found {
			setting.Line = first + 1
			settings = append(settings, setting)
		}
	}
	return settings, faults
}

var (
	errNoSetting = errors.New(`it is not of the form NAME="value"`)
	errUnclosed  = errors.New("a quote or bracket is not closed")
	errCommand   = errors.New("it would run a command; write the value itself, or put it in single quotes")
)

// readFirst reads the first line, with those that a quote or a backslash joins to it.
func readFirst(lines []string, known map[string]string) (settings []Setting, length int, err error) {
	for length = 1; length <= min(len(lines), maxLines); length++ {
		text := strings.Join(lines[:length], "\n") + "\n"
		file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
		switch {
		case syntax.IsIncomplete(err):
		case err != nil:
			return nil, 1, errNoSetting
		case !continues(file, text) || length == len(lines):
			settings, err = evaluate(file.Stmts, known)
			return settings, length, err
		}
	}
	return nil, 1, errUnclosed
}

// continues reports whether a text ends in a backslash that is no part of a comment.
func continues(file *syntax.File, text string) bool {
	if len(file.Stmts) == 0 || !strings.HasSuffix(text, "\\\n") {
		return false
	}
	return !strings.Contains(text[min(int(file.End().Offset()), len(text)):], "#")
}

// evaluate gives the settings of one line, or none if any part of it is bad.
func evaluate(statements []*syntax.Stmt, known map[string]string) (settings []Setting, err error) {
	pending := maps.Clone(known)
	for _, statement := range statements {
		assignments, moreWords, err := assignmentsOf(statement)
		if err != nil {
			return nil, err
		}
		for _, assignment := range assignments {
			value, err := valueOf(assignment, pending)
			if err != nil {
				return nil, err
			}
			setting := Setting{Name: assignment.Name.Value, Value: strings.Join(append([]string{value}, moreWords...), " ")}
			pending[setting.Name] = setting.Value
			settings = append(settings, setting)
		}
	}
	maps.Copy(known, pending)
	return settings, nil
}

// assignmentsOf also gives the further words of a value that has no quotes, which a
// shell would run as a command.
func assignmentsOf(statement *syntax.Stmt) (assignments []*syntax.Assign, moreWords []string, err error) {
	if statement.Negated || statement.Background || len(statement.Redirs) > 0 {
		return nil, nil, errNoSetting
	}
	switch command := statement.Cmd.(type) {
	case *syntax.DeclClause:
		if command.Variant.Value == "export" {
			return exported(command.Args)
		}
	case *syntax.CallExpr:
		for _, word := range command.Args {
			moreWords = append(moreWords, unescape(word.Lit()))
		}
		oneBareValue := len(command.Assigns) == 1 && command.Assigns[0].Value != nil && command.Assigns[0].Value.Lit() != ""
		if len(moreWords) == 0 || (oneBareValue && !slices.Contains(moreWords, "")) {
			return command.Assigns, moreWords, nil
		}
	}
	return nil, nil, errNoSetting
}

// exported accepts "export A=1 B=2", and "export A B", which adds nothing.
func exported(arguments []*syntax.Assign) ([]*syntax.Assign, []string, error) {
	isName := func(a *syntax.Assign) bool { return a.Naked && a.Name != nil }
	switch {
	case !slices.ContainsFunc(arguments, func(a *syntax.Assign) bool { return !isName(a) }):
		return nil, nil, nil
	case slices.ContainsFunc(arguments, func(a *syntax.Assign) bool { return a.Naked }):
		return nil, nil, errNoSetting
	default:
		return arguments, nil, nil
	}
}

func valueOf(assignment *syntax.Assign, known map[string]string) (string, error) {
	if assignment.Append || assignment.Index != nil || assignment.Array != nil {
		return "", errNoSetting
	}
	if assignment.Value == nil {
		return "", nil
	}
	for node := range syntax.Preorder(assignment.Value) {
		switch node.(type) {
		case *syntax.CmdSubst, *syntax.ProcSubst:
			return "", errCommand
		}
	}
	// expand.Literal keeps the backslashes of a word without quotes (v3.14).
	for i, part := range assignment.Value.Parts {
		if bare, ok := part.(*syntax.Lit); ok && strings.Contains(bare.Value, `\`) {
			assignment.Value.Parts[i] = &syntax.SglQuoted{Value: unescape(bare.Value)}
		}
	}
	var pairs []string
	for name, value := range known {
		pairs = append(pairs, name+"="+value)
	}
	// An empty value would mean the default, so a name that is not set is a fault.
	value, err := expand.Literal(&expand.Config{Env: expand.ListEnviron(pairs...), NoUnset: true}, assignment.Value)
	if err != nil {
		return "", errors.New("it has a $NAME that is not set; to keep a $, put the value in single quotes")
	}
	return value, nil
}

func unescape(bare string) string { return strings.NewReplacer(`\\`, `\`, `\`, "").Replace(bare) }
