package judge

// Holds is the evidence on which nodes nomad-ext keeps out of service.
type Holds struct {
	// OwnNode is the node that the judgement is about, if any. Its hold explains nothing.
	OwnNode string
}
