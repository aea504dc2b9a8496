package fleet

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// CutOff adds to the verdict of Returned, for a hook that ended without an answer.
// ssh exits 255 both when a reboot drops it and when it never connected. Only in
// the second case does the node stay up as it was.
func CutOff(returned verdict.Verdict, node *model.Node, grace time.Duration, output []string) verdict.Verdict {
	if !returned.Has(verdict.CodeRestartPending) || returned.Has(verdict.CodeNodeNotReady) {
		return returned
	}
	part := judge.Waiting(verdict.CodeHookCutOff, verdict.Subject{NodeID: node.ID},
		fmt.Sprintf("The -exec command was cut off, and fails unless a restart begins within %s", grace), output...)
	returned.Add(part.Polled().AsFatal().Lapses(grace, verdict.Failed, verdict.CodeHookFailed,
		fmt.Sprintf("The -exec command was cut off and node %q did not restart; ssh may never have connected", node.Name)))
	return returned
}

// soakBlip is how long a node may fail to answer during a soak.
const soakBlip = 10 * time.Second

// Soak is the watch over a node that was healthy when it began.
type Soak struct {
	NodeID string
	For    time.Duration
	// Healthy holds the IDs of the allocations that have been seen healthy.
	Healthy map[string]bool
}

// Soaked judges a soak from the verdict on the node's present health. What was
// healthy must stay so. A new allocation, as from an update of its job, is waited for.
func Soaked(health verdict.Verdict, soak Soak) verdict.Verdict {
	health.Parts = slices.Clone(health.Parts)
	for i, part := range health.Parts {
		lapsed := "During the soak: " + part.Message
		switch {
		case part.State == verdict.Done:
		case part.IsFailure():
			health.Parts[i] = part.AsFatal()
		case part.Code == verdict.CodeNodeNotReady && part.Lapse == nil:
			health.Parts[i] = part.Lapses(soakBlip, verdict.Failed, verdict.CodeSoakFailed, lapsed)
		case soak.Healthy[part.AllocID] && part.Code != verdict.CodeChecksUnread && part.Code != verdict.CodeAgentQuiet:
			health.Parts[i] = judge.Failed(verdict.CodeSoakFailed, part.Subject, lapsed, part.Details...).AsFatal()
		}
	}
	watching := judge.Waiting(verdict.CodeSoaking, verdict.Subject{NodeID: soak.NodeID},
		fmt.Sprintf("Watching it for %s (-soak)", soak.For))
	health.Add(watching.Polled().DependentIf(true).Lapses(soak.For, verdict.Done, "", ""))
	return health
}

// Prospects gives what a wait would end with if nothing changed, as far as one look at
// it tells: its failures, and the placements that lack room.
func Prospects(now verdict.Verdict) verdict.Verdict {
	v := verdict.Passed()
	for _, part := range now.Parts {
		if part.Lapse != nil && part.Lapse.State == verdict.Unplaced {
			part.State = verdict.Unplaced
			part.Message = part.Lapse.Message
			part.Lapse = nil
		}
		if part.IsFailure() {
			v.Add(part)
		}
	}
	return v
}
