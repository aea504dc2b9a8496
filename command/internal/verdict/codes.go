package verdict

// Code is a stable name for a reason or warning. Scripts branch on codes, so
// one never changes its meaning. A test keeps the manual's list in step.
type Code string

// The command itself.
const (
	CodeUsage         Code = "usage"
	CodeNotFound      Code = "not-found"
	CodeAmbiguous     Code = "ambiguous"
	CodeNotSelf       Code = "not-this-machine"
	CodeTimeout       Code = "timeout"
	CodeInterrupted   Code = "interrupted"
	CodeUnreachable   Code = "api-unreachable"
	CodeAPIError      Code = "api-error"
	CodeDenied        Code = "permission-denied"
	CodeTokenRejected Code = "token-rejected"
	CodePartialView   Code = "partial-view"
	CodeUnsupported   Code = "unsupported"
	CodeSyslog        Code = "syslog-unavailable"
	CodeInternal      Code = "internal-error"
)

// Scheduling.
const (
	CodePlacementPending Code = "placement-pending"
	CodePlacementBlocked Code = "placement-blocked"
	CodePlacementDropped Code = "placement-dropped"
	CodeEvalPending      Code = "eval-pending"
	CodeEvalFailed       Code = "eval-failed"
	CodeEvalCanceled     Code = "eval-canceled"
	CodeEvalGone         Code = "eval-gone"
)

// Allocations.
const (
	CodeAllocPending      Code = "alloc-pending"
	CodeAllocRunning      Code = "alloc-running"
	CodeAllocStopping     Code = "alloc-stopping"
	CodeHealthPending     Code = "health-pending"
	CodeReschedulePending Code = "reschedule-pending"
	CodeAllocStuck        Code = "alloc-stuck"
	CodeAllocFailed       Code = "alloc-failed"
	CodeAllocUnhealthy    Code = "alloc-unhealthy"
	CodeAllocLost         Code = "alloc-lost"
	CodeAllocUnknown      Code = "alloc-unknown"
	CodeAllocStopped      Code = "alloc-stopped"
	CodeAllocGone         Code = "alloc-gone"
	CodeRescheduleLimit   Code = "reschedule-limit"
	CodeUnreachableState  Code = "state-unreachable"
	CodeManualHealth      Code = "manual-health"
	CodeLogsUnavailable   Code = "logs-unavailable"
)

// Drains.
const (
	CodeDrainActive      Code = "drain-active"
	CodeDrainNeeded      Code = "drain-needed"
	CodeDrainStuck       Code = "drain-stuck"
	CodeDrainCanceled    Code = "drain-canceled"
	CodeNoDrain          Code = "no-drain"
	CodeNodeDown         Code = "node-down"
	CodeNodeGone         Code = "node-gone"
	CodeStopUnseen       Code = "stop-unseen"
	CodeBatchKilled      Code = "batch-killed"
	CodeCanaryUnreplaced Code = "canary-unreplaced"
	CodeRolledBack       Code = "rolled-back"
	CodeRollbackFailed   Code = "rollback-failed"
	CodeDiskCopying      Code = "disk-copying"
	CodeDiskLost         Code = "disk-lost"
	CodeDiskUnverified   Code = "disk-unverified"
	CodeDiskAtRisk       Code = "disk-at-risk"
)

// The host's life cycle.
const (
	CodeInsideAllocation Code = "inside-allocation"
	CodeGatePending      Code = "gate-pending"
	CodeAgentRunning     Code = "agent-running"
	CodeSignalFailed     Code = "signal-failed"
	CodeRestartUnknown   Code = "restart-unknown"
	CodeNodeNotReady     Code = "node-not-ready"
	CodeNotOurs          Code = "not-ours"
)

// Jobs.
const (
	CodeJobGone           Code = "job-gone"
	CodeJobStopped        Code = "job-stopped"
	CodeJobNotStopped     Code = "job-not-stopped"
	CodeJobIsParent       Code = "job-is-parent"
	CodeVersionSuperseded Code = "version-superseded"
	CodeVersionReverted   Code = "version-reverted"
	CodeDeploymentActive  Code = "deployment-active"
	CodeDeploymentFailed  Code = "deployment-failed"
	CodeAwaitingPromotion Code = "awaiting-promotion"
)

// Plans and surges.
const (
	CodeDoesNotFit       Code = "does-not-fit"
	CodeFitUnsure        Code = "fit-unsure"
	CodePlanTooLarge     Code = "plan-too-large"
	CodePreflightRefused Code = "preflight-refused"
	CodePreflightSkipped Code = "preflight-skipped"
	CodeDowntime         Code = "downtime"
	CodeBatchAtRisk      Code = "batch-at-risk"
	CodePreemption       Code = "preemption"
	CodeDiskMigrates     Code = "disk-migrates"
	CodeDiskLeftBehind   Code = "disk-left-behind"
	CodeOnlyController   Code = "only-csi-controller"
	CodeSlowShutdown     Code = "slow-shutdown"
	CodeSurgeRefused     Code = "surge-refused"
	CodeSurgeSkipped     Code = "surge-skipped"
	CodeSurgeChanged     Code = "surge-changed"
	CodeSurgeLeft        Code = "surge-left"
)

// Rolls.
const (
	CodeNotConfirmed   Code = "not-confirmed"
	CodeRollHeld       Code = "roll-held"
	CodeClaimLost      Code = "claim-lost"
	CodeHookFailed     Code = "hook-failed"
	CodeRestartPending Code = "restart-pending"
	CodeNodeStillUp    Code = "node-still-up"
	CodeNodePending    Code = "node-pending"
	CodeNodeSkipped    Code = "node-skipped"
	CodeSteeringOff    Code = "steering-off"
	CodeTidyFailed     Code = "tidy-failed"
)
