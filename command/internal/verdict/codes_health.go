package verdict

// Health as it is now, which Nomad's health status does not tell.
const (
	CodeCheckFailing Code = "check-failing"
	CodeChecksUnread Code = "checks-unread"
	CodeHealthyLate  Code = "healthy-late"
)
