package fit

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Preflight is what a plan must say before a drain starts.
type Preflight string

// The values of -preflight.
const (
	PreflightAuto   Preflight = "auto"
	PreflightStrict Preflight = "strict"
	PreflightOff    Preflight = "off"
)

// Forecast is a plan, or the failure to make one.
type Forecast struct {
	Verdict verdict.Verdict
	Fits    []Group
	// Fault is why there is no plan.
	Fault *verdict.Reason
}

// Risks are the warnings of a plan that are worth giving before a real drain,
// which reports each migrating disk by itself.
func Risks(v verdict.Verdict) []verdict.Reason {
	return slices.DeleteFunc(slices.Clone(v.Warnings), func(w verdict.Reason) bool { return w.Code == verdict.CodeDiskMigrates })
}

// The ends of refusals.
const (
	orAnyway      = ", or pass -regardless if the host goes down anyway"
	orWithoutPlan = "pass -preflight=auto to drain without one" + orAnyway
)

// Admit decides from a forecast whether a drain may start. What does not stop it
// becomes a warning.
func Admit(forecast Forecast, preflight Preflight) verdict.Verdict {
	v := verdict.Passed()
	if preflight == PreflightOff {
		return v
	}
	plan := forecast.Verdict
	plan.Warnings = Risks(plan)
	// These need no scheduler, and stop any drain that plans.
	doomed := judge.Filter(plan.Parts, func(p verdict.Part) bool { return p.State == verdict.Failed })
	if forecast.Fault != nil {
		plan.Warnings = judge.Filter(plan.Warnings, func(w verdict.Reason) bool { return w.Code != verdict.CodeFitUnsure })
	}
	stranded := slices.IndexFunc(forecast.Fits, func(f Group) bool {
		return f.MigratingDisk && f.KeepsData && f.Status == DoesNotFit
	})
	unsettled := plan.Outcome() == verdict.Unplaced || (plan.Outcome() != verdict.Done && len(doomed) == 0)
	v.Warnings = plan.Warnings
	v.Add(doomed...)
	switch {
	case forecast.Fault != nil && preflight == PreflightStrict:
		return v.Abort(*forecast.Fault).Abort(refusal("a safe drain needs a plan; " + orWithoutPlan))
	case stranded >= 0:
		return plan.Abort(refusal("a migrating disk has nowhere to go, and would never be copied; " + forecast.Fits[stranded].remedy()))
	case preflight == PreflightStrict && unsettled:
		return plan.Abort(refusal("not everything is sure to fit; " + remedies(forecast.Fits) + orAnyway))
	case len(doomed) > 0:
		return v.Abort(refusal("a migrating disk would not arrive"))
	case forecast.Fault != nil:
		v.Warnings = append(v.Warnings,
			verdict.Because(verdict.CodePreflightSkipped, verdict.Subject{}, "Draining without a plan. "+forecast.Fault.Message))
		return v
	}
	// A doubt about a group that has room has a warning of its own.
	roomy := func(r verdict.Reason) bool {
		return r.Code == verdict.CodeFitUnsure &&
			slices.ContainsFunc(forecast.Fits, func(f Group) bool { return f.roomy && f.Subject() == r.Subject })
	}
	v.Warnings = slices.DeleteFunc(slices.Concat(plan.Warnings, plan.Reasons()), roomy)
	return v
}

// remedy says what would let a group that does not fit leave its node.
func (f Group) remedy() string {
	switch {
	case f.held != "" && (f.tie == judge.NotTied || f.MigratingDisk):
		return "wait for the nodes that are out of service"
	case f.tie == judge.NotTied:
		return "add capacity"
	case f.MigratingDisk:
		return "give the job another node that suits it"
	default:
		return "let it wait with -pinned=" + consent.Argument(f.Subject().JobKey())
	}
}

// remedies says what would let a plan pass.
func remedies(fits []Group) string {
	i := slices.IndexFunc(fits, func(f Group) bool { return f.Status == DoesNotFit })
	if i < 0 {
		return "settle what is unsure, accept it with -allow-unsure"
	}
	return fits[i].remedy()
}

func refusal(why string) verdict.Reason {
	return verdict.Because(verdict.CodePreflightRefused, verdict.Subject{}, "Nothing was drained: "+why)
}
