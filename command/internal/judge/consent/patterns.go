package consent

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Patterns are the values of a flag that names jobs: job or job@namespace, with * and ?.
type Patterns []string

// IsGlob reports whether a pattern may stand for several jobs.
func IsGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?") }

// Matches reports whether a pattern fits a job. A job's ID may hold an "@" too.
func Matches(pattern string, key model.JobKey, namespace string) bool {
	pattern = strings.TrimSpace(pattern)
	fits := func(text string) bool { return text == pattern }
	if IsGlob(pattern) {
		expression := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern))
		glob, err := regexp.Compile("^" + expression + "$")
		fits = func(text string) bool { return err == nil && glob.MatchString(text) }
	}
	inScope := namespace == "" || namespace == key.Namespace
	return (inScope && fits(key.ID)) || (strings.Contains(pattern, "@") && fits(key.ID+"@"+key.Namespace))
}

func (p Patterns) covers(key model.JobKey, namespace string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return Matches(pattern, key, namespace) })
}

// names reports whether a job is named outright.
func (p Patterns) names(key model.JobKey, namespace string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return !IsGlob(pattern) && Matches(pattern, key, namespace) })
}
