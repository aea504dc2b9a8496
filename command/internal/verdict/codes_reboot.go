package verdict

// The codes of an unattended reboot.
const (
	CodeWindowClosed     Code = "window-closed"
	CodeRebootUnknown    Code = "reboot-unknown"
	CodeFrozen           Code = "frozen"
	CodeShutdownLock     Code = "shutdown-lock"
	CodeMoveFailedBefore Code = "move-failed-before"
	CodeNoProgress       Code = "no-progress"
	CodeBadSettings      Code = "bad-settings"
	CodeNotifyFailed     Code = "notify-failed"
)
