package verdict

// The guard.
const (
	CodeServiceDown     Code = "service-was-down"
	CodeWorkPreempted   Code = "work-preempted"
	CodeDiskKept        Code = "disk-kept"
	CodeBadMetadata     Code = "metadata-unknown"
	CodeMoveWaiting     Code = "move-waiting"
	CodeMoveClaimed     Code = "move-claimed"
	CodeGroupShort      Code = "group-short"
	CodeOneNode         Code = "all-on-one-node"
	CodeGuardRefused    Code = "guard-refused"
	CodeGuardOff        Code = "guard-off"
	CodeGuardUnplanned  Code = "guard-unplanned"
	CodeGuardUnclaimed  Code = "guard-unclaimed"
	CodeDeadlinePassed  Code = "deadline-passed"
	CodeReplacementKept Code = "replacement-kept"
)
