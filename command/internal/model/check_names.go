package model

import (
	"cmp"
	"regexp"
	"slices"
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

// ServicesWithout lists the services that have checks which count for as long as the group
// runs, and none among those that a provider shows.
func (g *TaskGroup) ServicesWithout(shown []Check) []string {
	lasting := slices.Clone(g.Services)
	for _, task := range g.Tasks {
		if task.Main() || task.Sidecar() {
			lasting = append(lasting, task.Services...)
		}
	}
	unexplained := map[string]int{}
	for _, check := range shown {
		unexplained[check.Service]++
	}
	for _, service := range lasting {
		unexplained[service.Name] -= len(service.Checks)
	}
	var names []string
	for _, service := range lasting {
		isOwn := func(check Check) bool {
			// A name with a variable could become anything, but explains no check that another does.
			taken := unexplained[check.Service] <= 0 || strings.HasSuffix(check.Service, "-sidecar-proxy")
			return service.Name == check.Service || (!taken && couldBecome(service.Name, check.Service))
		}
		if service.hasCheckThatCounts() && !slices.ContainsFunc(shown, isOwn) {
			names = append(names, service.Name)
		}
	}
	return names
}

// VariableCheck names one of Nomad's own checks whose ID depends on a variable, or is empty.
func (g *TaskGroup) VariableCheck() string {
	for _, service := range g.AllServices() {
		for _, c := range service.Checks {
			if service.Provider == ProviderNomad && strings.Contains(c.Name+c.Type+c.Protocol+c.PortLabel+c.Method+c.Path, "${") {
				return c.Name
			}
		}
	}
	return ""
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
