package verdict

// The guard.
const (
	CodeBadMetadata     Code = "metadata-unknown"
	CodeMoveWaiting     Code = "move-waiting"
	CodeMoveClaimed     Code = "move-claimed"
	CodeGroupShort      Code = "group-short"
	CodeGuardRefused    Code = "guard-refused"
	CodeGuardOff        Code = "guard-off"
	CodeGuardUnplanned  Code = "guard-unplanned"
	CodeGuardUnclaimed  Code = "guard-unclaimed"
	CodeDeadlinePassed  Code = "deadline-passed"
	CodeReplacementKept Code = "replacement-kept"
)
