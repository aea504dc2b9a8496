package verdict

// How allocations end, and what keeps them from it.
const (
	CodeTaskFailed    Code = "task-failed"
	CodeTaskMayRun    Code = "task-may-run"
	CodeStopUnbounded Code = "stop-unbounded"
	CodePurgedRunning Code = "purged-running"
	CodeDiskStranded  Code = "disk-stranded"
	CodeDrainGoesOn   Code = "drain-goes-on"
	CodePinnedHeld    Code = "pinned-held"
)
