package plan

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Admit decides from a plan, or the error that prevented one, whether a drain may
// start, and shows the warnings.
func Admit(ctx context.Context, s wait.Session, preflight fit.Preflight, forecast fit.Forecast, err error) verdict.Verdict {
	if ctx.Err() != nil {
		return wait.Failed(ctx, ctx.Err())
	}
	if err != nil {
		forecast.Fault = new(wait.Cause(ctx, err))
	}
	v := fit.Admit(forecast, preflight)
	s.Monitor.Warn(v.Warnings...)
	return v
}

// Preflight plans a drain, unless that is switched off, and decides whether it may
// start. Host volumes that stay behind are warned of either way.
func Preflight(ctx context.Context, s wait.Session, preflight fit.Preflight, request Request) verdict.Verdict {
	if preflight == fit.PreflightOff {
		s.Monitor.Warn(fit.VolumesLeftBehind(request.Allocations)...)
		return verdict.Passed()
	}
	v, fits, err := Run(ctx, s.Client, request)
	return Admit(ctx, s, preflight, fit.Forecast{Verdict: v, Fits: fits}, err)
}
