package observe

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/consul"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// consulClient is shared by all waits, which keeps their connections few.
var consulClient consul.Client

func (o *Observer) readConsulChecks(ctx context.Context, wants []judge.WantVitals) ([]judge.CheckReport, error) {
	if !consul.Configured() {
		return slices.Repeat([]judge.CheckReport{{NotAsked: true}}, len(wants)), nil
	}
	ids := make([]string, len(wants))
	for i, want := range wants {
		ids[i] = want.Allocation.ID
	}
	found, err := consulClient.Checks(ctx, ids)
	if err != nil {
		failure := judge.CheckReport{Unread: "Asking Consul failed: " + err.Error(), Retry: len(o.vitals.listed) > 0}
		return slices.Repeat([]judge.CheckReport{failure}, len(wants)), ctx.Err()
	}
	for _, want := range wants {
		if a := want.Allocation; len(found.Checks[a.ID]) > 0 {
			o.vitals.listed[verdict.AboutAllocation(a)] = true
			o.vitals.listed[judge.GroupOf(a)] = true
		}
	}
	reports := make([]judge.CheckReport, len(wants))
	shown := map[verdict.Subject]bool{}
	for i, want := range wants {
		a := want.Allocation
		switch {
		case len(found.Checks[a.ID]) > 0:
			reports[i] = consulReport(want.Group, found.Checks[a.ID])
			o.doubtPartial(ctx, want, &reports[i], found.Partial)
		case o.vitals.listed[verdict.AboutAllocation(a)], !found.Partial && o.consulShows(ctx, want, shown):
			reports[i].Unlisted = true
		default:
			reports[i].Unread = "Consul shows no instance of it; the token needs service:read and node:read"
			// A new instance takes a moment to reach Consul's servers.
			reports[i].Retry = !a.Healthy()
		}
	}
	return reports, ctx.Err()
}

// doubtPartial keeps the checks of some of an allocation's services from standing for all.
func (o *Observer) doubtPartial(ctx context.Context, want judge.WantVitals, report *judge.CheckReport, filtered bool) {
	missing := want.Group.ServicesWithout(report.Checks)
	switch {
	case len(missing) == 0 || !report.Passing():
	case !filtered && consulClient.Shows(ctx, missing):
		report.Checks = append(report.Checks, model.Check{
			Name: "registration", Service: missing[0], Status: model.CheckFailing, Warns: true, Output: "Consul does not list it",
		})
	default:
		report.Unread = fmt.Sprintf("Consul does not show its service %q; the token needs service:read for that too", missing[0])
		report.Retry = !want.Allocation.Healthy()
	}
}

// consulShows reports whether Consul would show us a group's instances. Its answer about
// one that has left is the same as to a token that may see nothing. asked holds the
// answers so far.
func (o *Observer) consulShows(ctx context.Context, want judge.WantVitals, asked map[verdict.Subject]bool) bool {
	group := judge.GroupOf(want.Allocation)
	if o.vitals.listed[group] {
		return true
	}
	if _, known := asked[group]; !known && want.Group.InDefaultConsul() {
		var names []string
		for _, service := range want.Group.AllServices() {
			names = append(names, service.Name)
		}
		asked[group] = consulClient.Shows(ctx, names)
	}
	return asked[group]
}

func consulReport(group *model.TaskGroup, checks []consul.Check) judge.CheckReport {
	var report judge.CheckReport
	for _, check := range checks {
		if check.Hides {
			report.HiddenBy = check.Name
			continue
		}
		status := model.CheckFailing
		if check.Status == consul.Passing {
			status = model.CheckPassing
		}
		rule := group.OnUpdateOf(check.Service, check.Name)
		report.Checks = append(report.Checks, model.Check{
			Name: check.Name, Service: check.Service, Status: status, Output: check.Output, Warns: check.Status == consul.Warning,
			Ignored: rule == model.IgnoreResults || (rule == model.IgnoreWarnings && check.Status == consul.Warning),
		})
	}
	return report
}

// readConsulListings reports on allocations that have no check in Consul. One is unlisted only
// if Consul shows other instances of its services, which proves that it would show this one.
func (o *Observer) readConsulListings(ctx context.Context, wants []judge.WantVitals) ([]judge.CheckReport, error) {
	reports := make([]judge.CheckReport, len(wants))
	if !consul.Configured() {
		return reports, nil
	}
	listings := map[string]consul.Listing{}
	for i, want := range wants {
		var all consul.Listing
		for _, name := range want.Group.ConsulNames() {
			if _, asked := listings[name]; !asked {
				listings[name] = consulClient.List(ctx, name)
			}
			all = append(all, listings[name]...)
		}
		reports[i].Unlisted = len(all) > 0 && !all.Has(want.Allocation.ID)
	}
	return reports, ctx.Err()
}
