package observe

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/consul"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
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
	checks, err := consulClient.Checks(ctx, ids)
	if err != nil {
		return slices.Repeat([]judge.CheckReport{{Unread: "Asking Consul failed: " + err.Error()}}, len(wants)), ctx.Err()
	}
	reports := make([]judge.CheckReport, len(wants))
	for i, want := range wants {
		reports[i] = consulReport(want, checks[want.Allocation.ID])
	}
	return reports, nil
}

func consulReport(want judge.WantVitals, checks []consul.Check) judge.CheckReport {
	if len(checks) == 0 {
		return judge.CheckReport{
			Unread: "Consul shows no instance of it; the token needs service:read and node:read",
			// A new instance takes a moment to reach Consul's servers.
			Retry: !want.Allocation.Healthy(),
		}
	}
	var report judge.CheckReport
	for _, check := range checks {
		status := model.CheckFailing
		if check.Status == consul.Passing {
			status = model.CheckPassing
		}
		rule := want.Group.OnUpdateOf(check.Service, check.Name)
		report.Checks = append(report.Checks, model.Check{
			Name: check.Name, Service: check.Service, Status: status, Output: check.Output,
			Ignored: rule == model.IgnoreResults || (rule == model.IgnoreWarnings && check.Status == consul.Warning),
		})
	}
	return report
}
