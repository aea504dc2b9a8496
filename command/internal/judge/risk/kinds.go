package risk

import (
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Kind is what is at stake.
type Kind string

// The kinds.
const (
	LosesData   Kind = "loses data"
	BlocksDrain Kind = "blocks a drain"
	GoesDown    Kind = "goes down"
	Short       Kind = "already short"
	Bunched     Kind = "all on one node"
	Servers     Kind = "servers"
	Unseen      Kind = "cannot be seen"
)

// kinds has the worst first.
var kinds = []Kind{LosesData, BlocksDrain, GoesDown, Short, Bunched, Servers, Unseen}

func kindOf(reason verdict.Reason) Kind {
	switch reason.Code {
	case verdict.CodeDiskLeftBehind, verdict.CodeVolumeLeftBehind, verdict.CodeDiskCannotTravel, verdict.CodeDiskAtRisk,
		verdict.CodePinnedDisk, verdict.CodeDiskLost, verdict.CodeDiskUnverified, verdict.CodeDiskLossAccepted:
		return LosesData
	case verdict.CodeDowntime, verdict.CodePreemption:
		return GoesDown
	case verdict.CodeGroupShort:
		return Short
	case verdict.CodeOneNode:
		return Bunched
	case verdict.CodeDenied, verdict.CodeAPIError, verdict.CodeUnreachable, verdict.CodePlanTooLarge, verdict.CodeRecordUnreadable,
		verdict.CodeAgentsOutOfReach, verdict.CodeChecksUnread:
		return Unseen
	}
	if reason.Server != "" {
		return Servers
	}
	return BlocksDrain
}

// accepted reports whether a job's metadata has settled what a warning says.
func accepted(code verdict.Code, terms consent.Terms) bool {
	switch code {
	case verdict.CodeDowntime:
		return terms.Anytime || terms.Pinned
	case verdict.CodeBatchAtRisk:
		return terms.Anytime
	case verdict.CodeDiskLeftBehind, verdict.CodeVolumeLeftBehind:
		return terms.Disposable
	default:
		return false
	}
}

// mends holds the lines of a job file that a drain's own warnings leave out.
var mends = map[verdict.Code]string{
	verdict.CodeDowntime:          `To accept it, give the job meta { nomad_ext_move = "anytime" }`,
	verdict.CodeBatchAtRisk:       `To let a drain cut it off, give the job meta { nomad_ext_move = "anytime" }`,
	verdict.CodeVolumeLeftBehind:  `To accept it, give the job meta { nomad_ext_data = "disposable" }`,
	verdict.CodeSlowShutdown:      "Lower its kill_timeout or shutdown_delay, or give the drain a longer -deadline",
	verdict.CodeGroupShort:        "Mend the instances that are sick, make room for those that it lacks, or lower its count",
	verdict.CodeOneNode:           `Give the job constraint { distinct_hosts = true }; for one group run "nomad-ext rebalance"`,
	verdict.CodeQuorumUnprotected: "To have one to spare, run three, each with server { bootstrap_expect = 3 }",
}
