package judge

import (
	"slices"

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
	Fits    []Fit
	// Fault is why there is no plan.
	Fault *verdict.Reason
}

// Risks are the warnings of a plan that are worth giving before a real drain,
// which reports each migrating disk by itself.
func Risks(v verdict.Verdict) []verdict.Reason {
	return slices.DeleteFunc(slices.Clone(v.Warnings), func(w verdict.Reason) bool { return w.Code == verdict.CodeDiskMigrates })
}

// Admit decides from a forecast whether a drain may start. What does not stop it
// becomes a warning.
func Admit(forecast Forecast, preflight Preflight) verdict.Verdict {
	v := verdict.Passed()
	switch {
	case preflight == PreflightOff:
		return v
	case forecast.Fault != nil && preflight == PreflightStrict:
		return v.Abort(*forecast.Fault).Abort(refusal("-preflight=strict needs a plan; pass -preflight=auto or -preflight=off to drain without one"))
	case forecast.Fault != nil:
		v.Warnings = []verdict.Reason{verdict.Because(verdict.CodePreflightSkipped, verdict.Subject{}, "Draining without a plan. "+forecast.Fault.Message)}
		return v
	}

	plan := forecast.Verdict
	plan.Warnings = Risks(plan)
	stranded := slices.ContainsFunc(forecast.Fits, func(f Fit) bool { return f.MigratingDisk && f.Status == DoesNotFit })
	switch {
	case stranded:
		return plan.Abort(refusal("a migrating disk has nowhere to go, and would never be copied; add capacity, or pass -preflight=off"))
	case preflight == PreflightStrict && plan.Outcome() != verdict.Done:
		return plan.Abort(refusal("-preflight=strict needs everything to fit; add capacity, or pass -preflight=auto or -preflight=off"))
	}
	v.Warnings = slices.Concat(plan.Warnings, plan.Reasons())
	return v
}

func refusal(why string) verdict.Reason {
	return verdict.Because(verdict.CodePreflightRefused, verdict.Subject{}, "Nothing was drained: "+why)
}
