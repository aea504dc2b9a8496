package verdict

// What a plan foresees beyond room.
const (
	CodeFailedVersion    Code = "failed-version"
	CodeDiskCannotTravel Code = "disk-cannot-travel"
	CodeVolumeLeftBehind Code = "volume-left-behind"
	CodeVariableMissing  Code = "variable-missing"
	CodePinnedDisk       Code = "pinned-disk"
)

// CodeMisplaced is for an instance on a node that its job rules out.
const CodeMisplaced Code = "alloc-misplaced"

// Disks that are stuck or lost, and saving them.
const (
	CodeDiskStalled      Code = "disk-copy-stalled"
	CodeDiskLossAccepted Code = "disk-loss-accepted"
	CodeDiskGone         Code = "disk-gone"
	CodeFileSkipped      Code = "file-skipped"
	CodeFileChanged      Code = "file-changed"
	CodeFileUnreadable   Code = "file-unreadable"
	CodeOutputFailed     Code = "output-failed"
)
