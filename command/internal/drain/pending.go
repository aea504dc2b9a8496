package drain

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

type Preflight string

const (
	PreflightAuto   Preflight = "auto"
	PreflightStrict Preflight = "strict"
	PreflightOff    Preflight = "off"
)

type surge struct{}

func (d *drainer) preflight(context.Context, []*model.Allocation) verdict.Verdict {
	return verdict.Of(verdict.Done, verdict.Reason{})
}
func (d *drainer) raise(context.Context, []*model.Allocation, bool) (*surge, verdict.Verdict) {
	return nil, verdict.Of(verdict.Done, verdict.Reason{})
}
func (*surge) lower(context.Context, verdict.Verdict) verdict.Verdict          { return verdict.Verdict{} }
func lowerLeftovers(context.Context, wait.Session, string, verdict.Goal) error { return nil }
