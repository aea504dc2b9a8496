package model

import (
	"cmp"
	"regexp"
	"strings"
	"sync"
)

var interpolation = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{[^}]*\}`) })

// OnUpdateOf gives the rule for a check that its provider knows by these names.
// It is empty, so that every result counts, for a check that the group does not
// have, or that could be any of several with different rules.
func (g *TaskGroup) OnUpdateOf(service, check string) OnUpdate {
	var rule OnUpdate
	found := false
	for _, block := range g.AllServices() {
		for _, candidate := range block.Checks {
			if !couldBecome(block.Name, service) || !couldBecome(candidate.Name, check) {
				continue
			}
			own := cmp.Or(candidate.OnUpdate, block.OnUpdate)
			if found && own != rule {
				return ""
			}
			rule = own
			found = true
		}
	}
	return rule
}

// couldBecome reports whether a client may have made a name out of a job's text,
// in which it replaces variables such as ${NOMAD_JOB_NAME}.
func couldBecome(text, name string) bool {
	literals := interpolation().Split(text, -1)
	if len(literals) == 1 {
		return text == name
	}
	for i, literal := range literals {
		literals[i] = regexp.QuoteMeta(literal)
	}
	matched, err := regexp.MatchString("^"+strings.Join(literals, ".*")+"$", name)
	return err == nil && matched
}
