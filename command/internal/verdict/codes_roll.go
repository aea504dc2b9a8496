package verdict

// The codes of a roll's own checks, and of resuming and stopping one.
const (
	CodeVerifyPending   Code = "verify-pending"
	CodeSoaking         Code = "soaking"
	CodeSoakFailed      Code = "soak-failed"
	CodeNodeWithdrawn   Code = "node-withdrawn"
	CodeHookCutOff      Code = "hook-cut-off"
	CodePinnedUnhealthy Code = "pinned-unhealthy"
	CodeResumeWeakened  Code = "resume-weakened"
	CodeHookChanged     Code = "hook-changed"
	CodeFailedEarlier   Code = "failed-earlier"
	CodeSteeringCost    Code = "steering-cost"
	CodeRollStopped     Code = "roll-stopped"
	CodeHookRunning     Code = "hook-running"
	CodeRunFinished     Code = "run-finished"
	CodeRunUnfinished   Code = "run-unfinished"
	CodeRollDead        Code = "roll-dead"
)
