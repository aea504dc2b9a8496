// Package check rehearses the drain of every node, each by itself. It only reads.
package check

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/risk"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Request says what to check.
type Request struct {
	Drain drain.Options
	// Jobs, or else Namespace, narrows the findings, if it is set.
	Jobs      []*model.Job
	Namespace string
}

// Report is what a check found, as far as it got.
type Report struct {
	// Checked counts the nodes whose drain was rehearsed, and Refused those that could not leave.
	Checked, Refused int
	// SpareServers is how many could stop, by autopilot's word. It is nil if that cannot be seen.
	SpareServers *int
	Findings     []risk.Finding
}

type checker struct {
	Request
	session wait.Session
	named   map[model.JobKey]bool
	outlook voter.Outlook
	report  Report
}

// errEnough ends a check under -fail-fast.
var errEnough = errors.New("a drain would be refused")

// Run checks the cluster. With an error, the report has what was found until then.
func Run(ctx context.Context, s wait.Session, request Request) (Report, error) {
	s.Client.Remember()
	c := &checker{Request: request, session: s, named: map[model.JobKey]bool{}}
	for _, job := range request.Jobs {
		c.named[job.Key()] = true
	}
	err := access.CheckView(ctx, s, request.Drain.AllowPartialView)
	if err == nil && request.Namespace != "" {
		err = access.CheckNamespace(ctx, s.Client, request.Namespace)
	}
	for _, step := range []func(context.Context) error{c.countServers, c.rehearse, c.weighServices} {
		if err == nil {
			err = step(ctx)
		}
	}
	c.report.Findings = append([]risk.Finding{}, risk.Merge(c.report.Findings)...)
	if errors.Is(err, errEnough) {
		err = nil
	}
	return c.report, err
}

// covers reports whether a job was asked about. What concerns no job concerns all.
func (c *checker) covers(job model.JobKey) bool {
	if job.ID == "" || c.named[job] {
		return true
	}
	return len(c.named) == 0 && (c.Namespace == "" || c.Namespace == job.Namespace)
}

func (c *checker) note(reasons ...verdict.Reason) {
	for _, reason := range reasons {
		c.report.Findings = append(c.report.Findings, risk.Note(reason))
	}
}

// countServers only takes notes. A server refuses a drain where it shares the node's host.
func (c *checker) countServers(ctx context.Context) (err error) {
	c.outlook, err = voter.LookAtAll(ctx, c.session.Client)
	if err != nil {
		return err
	}
	if !c.outlook.Blind() || c.outlook.TooFew() {
		c.report.SpareServers = new(c.outlook.Spare(nil))
	}
	for _, server := range c.outlook.Servers {
		if server.Status != model.MemberLeft && !server.Standby {
			v := c.outlook.ForServer(server.Name)
			c.note(slices.Concat(v.Reasons(), v.Warnings)...)
		}
	}
	return nil
}

// nodes lists, by name, those that may hold a job that was asked about.
func (c *checker) nodes(ctx context.Context) ([]*model.Node, error) {
	nodes, err := c.session.Client.Nodes(ctx)
	slices.SortFunc(nodes, func(a, b *model.Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	if err != nil || len(c.Jobs) == 0 || slices.ContainsFunc(c.Jobs, (*model.Job).IsParent) {
		return nodes, err
	}
	holds := map[string]bool{}
	for _, job := range c.Jobs {
		allocations, err := c.session.Client.JobAllocations(ctx, job.Key())
		if err != nil {
			return nil, err
		}
		for _, a := range allocations {
			holds[a.NodeID] = true
		}
	}
	return judge.Filter(nodes, func(node *model.Node) bool { return holds[node.ID] }), nil
}

func (c *checker) rehearse(ctx context.Context) error {
	nodes, err := c.nodes(ctx)
	if err != nil {
		return err
	}
	c.session.Monitor.Tell(monitor.Checking(len(nodes)))
	var refused atomic.Int64
	c.report.Checked, err = gather(ctx, c, "nodes", nodes, func(ctx context.Context, node *model.Node) ([]risk.Finding, error) {
		r, err := drain.Rehearse(ctx, c.session, node, c.Drain)
		if err != nil {
			return nil, err
		}
		v := r.Verdict.Join(c.outlook.ForNodes([]*model.Node{r.Node}))
		findings := judge.Filter(risk.Of(r.Node, r.Allocations, v), func(f risk.Finding) bool { return c.covers(f.JobKey()) })
		if slices.ContainsFunc(findings, risk.Finding.Refuses) {
			refused.Add(1)
			if c.session.FailFast {
				return findings, errEnough
			}
		}
		return findings, nil
	})
	c.report.Refused = int(refused.Load())
	return err
}

// weighServices begins from the list of jobs, since one that runs nowhere is on no node.
func (c *checker) weighServices(ctx context.Context) error {
	client := c.session.Client
	keys, err := client.ServiceJobs(ctx)
	if err != nil {
		return err
	}
	_, err = gather(ctx, c, "services",
		judge.Filter(keys, c.covers), func(ctx context.Context, key model.JobKey) ([]risk.Finding, error) {
			spec, err := client.Specification(ctx, key)
			if err != nil || spec == nil {
				return nil, err
			}
			var findings []risk.Finding
			rule := func(j *judge.Judgement) { findings = risk.Standing(j, spec.Outline) }
			if _, err := c.session.Once(ctx, observe.Job(spec.Outline, c.Drain.Goal, rule)); err != nil {
				return nil, err
			}
			return findings, nil
		})
	return err
}

// gather reports the findings on each item, in order, shows its progress, and gives how many it has done.
func gather[T any](
	ctx context.Context, c *checker, noun string, items []T, find func(context.Context, T) ([]risk.Finding, error),
) (int, error) {
	var done atomic.Int64
	defer c.session.Monitor.Doing(func() string { return monitor.Checked(int(done.Load()), len(items), noun).String() })()
	found := make([][]risk.Finding, len(items))
	err := cluster.Each(ctx, items, func(ctx context.Context, i int, item T) (err error) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		found[i], err = find(ctx, item)
		if err == nil || errors.Is(err, errEnough) {
			done.Add(1)
		}
		return err
	})
	c.report.Findings = append(c.report.Findings, slices.Concat(found...)...)
	return int(done.Load()), err
}
