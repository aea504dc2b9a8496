package verdict

// Health as it is now, which Nomad's health status does not tell.
const (
	CodeCheckFailing     Code = "check-failing"
	CodeChecksUnread     Code = "checks-unread"
	CodeAgentQuiet       Code = "agent-quiet"
	CodeAgentsOutOfReach Code = "agents-out-of-reach"
	CodeNotInConsul      Code = "not-in-consul"
	CodeHealthyLate      Code = "healthy-late"
)

// Where system jobs run.
const (
	CodeSystemMissing    Code = "system-job-missing"
	CodeSystemOutdated   Code = "system-job-outdated"
	CodeSystemUnverified Code = "system-job-unverified"
)

// Waits for nodes.
const (
	CodeTooFewNodes    Code = "too-few-nodes"
	CodeDriverMissing  Code = "driver-missing"
	CodeNodeRegistered Code = "node-still-registered"
)
