package verdict

// The servers' quorum.
const (
	CodeQuorumShort       Code = "quorum-short"
	CodeQuorumPending     Code = "quorum-pending"
	CodeQuorumTurn        Code = "quorum-turn"
	CodeQuorumUnprotected Code = "quorum-unprotected"
	CodeVotePending       Code = "vote-pending"
	CodeServerDown        Code = "server-down"
	CodeElection          Code = "election"
	CodeVersionFell       Code = "version-fell"
	CodeVersionsDiffer    Code = "versions-differ"
	CodeServerRunsWork    Code = "server-runs-work"
)
