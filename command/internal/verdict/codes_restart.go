package verdict

// The codes of a restart and of a rebalance.
const (
	CodeRestartResumed  Code = "restart-resumed"
	CodeUneven          Code = "spread-unmet"
	CodeMoveInVain      Code = "move-in-vain"
	CodeMovesLimited    Code = "moves-limited"
	CodeRebalanceFailed Code = "rebalance-failed"
	CodeSystemUpdating  Code = "system-job-updating"
)
