// Package risk sorts what the drains of many nodes would meet into findings about jobs. It
// decides nothing: a finding refuses exactly if a drain's verdict did.
package risk

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Node is one that a finding concerns.
type Node struct{ ID, Name string }

// Finding is one risk of one group, or of the cluster.
type Finding struct {
	Kind Kind
	// Outcome is what it makes of a drain. Done is for a note.
	Outcome verdict.State
	// Reason is worded for the first of the nodes.
	verdict.Reason
	Nodes []Node
}

// Of turns the verdict on a node's drain into findings. The allocations are the node's, in full.
func Of(node *model.Node, allocations []*model.Allocation, v verdict.Verdict) []Finding {
	samples := map[verdict.Subject]*model.Allocation{}
	for _, a := range allocations {
		samples[judge.GroupOf(a)] = a
	}
	var findings []Finding
	add := func(outcome verdict.State, reason verdict.Reason) {
		var terms consent.Terms
		if a := samples[verdict.AboutGroup(reason.JobKey(), reason.TaskGroup)]; a != nil {
			terms = consent.Given{}.Of(a)
			// The runs of a periodic job are one job.
			reason.JobID = cmp.Or(a.Job.ParentID, a.JobID)
		}
		if outcome != verdict.Done || !accepted(reason.Code, terms) {
			findings = append(findings, found(outcome, reason, Node{node.ID, node.Name}))
		}
	}
	failures := judge.Filter(v.Parts, verdict.Part.IsFailure)
	for _, part := range failures {
		// That one only sums the others up.
		if part.Code != verdict.CodePreflightRefused || len(failures) == 1 {
			add(part.State, part.Reason)
		}
	}
	for _, warning := range v.Warnings {
		add(verdict.Done, warning)
	}
	return findings
}

// Note is a finding that refuses no drain.
func Note(reason verdict.Reason, nodes ...Node) Finding { return found(verdict.Done, reason, nodes...) }

func found(outcome verdict.State, reason verdict.Reason, nodes ...Node) Finding {
	if mend, known := mends[reason.Code]; known {
		reason.Details = slices.Concat(reason.Details, []string{mend})
	}
	return Finding{Kind: kindOf(reason), Outcome: outcome, Reason: reason, Nodes: append([]Node{}, nodes...)}
}

// identity is the same for the findings of one risk on different nodes.
type identity struct {
	verdict.Key
	// message tells apart those that have no subject.
	message string
}

func (f Finding) identity() identity {
	id := identity{Key: verdict.Key{Code: f.Code, Subject: verdict.AboutGroup(f.JobKey(), f.TaskGroup)}}
	if f.JobID == "" && f.Server == "" {
		id.message = f.Message
	}
	return id
}

// Refuses reports whether it stops a drain.
func (f Finding) Refuses() bool { return f.Outcome != verdict.Done }

// rank is lowest for the worst: what refuses comes before every note.
func (f Finding) rank() int {
	if f.Refuses() {
		return slices.Index(kinds, f.Kind)
	}
	return slices.Index(kinds, f.Kind) + len(kinds)
}

// Merge makes one finding of each risk, and groups them by job, the worst first. Those
// about no job come last.
func Merge(findings []Finding) []Finding {
	merged := map[identity]Finding{}
	for _, f := range findings {
		known, seen := merged[f.identity()]
		switch {
		case !seen || f.rank() < known.rank():
			merged[f.identity()] = f
		case f.rank() == known.rank():
			known.Nodes = append(known.Nodes, f.Nodes...)
			if f.Outcome == verdict.Unplaced {
				known.Outcome = f.Outcome
			}
			merged[f.identity()] = known
		}
	}
	sorted := slices.SortedFunc(maps.Values(merged), func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), a.JobKey().Compare(b.JobKey()),
			cmp.Compare(a.TaskGroup, b.TaskGroup), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Message, b.Message))
	})
	place := map[model.JobKey]int{}
	for i, f := range slices.Backward(sorted) {
		place[f.JobKey()] = i
		if f.JobID == "" {
			place[f.JobKey()] = len(sorted)
		}
		slices.SortFunc(f.Nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
		sorted[i].Nodes = slices.Compact(f.Nodes)
	}
	slices.SortStableFunc(sorted, func(a, b Finding) int { return cmp.Compare(place[a.JobKey()], place[b.JobKey()]) })
	return sorted
}
