package verdict

// Event is one thing that a monitor tells. It is a value: a monitor tells the
// events of a verdict that the verdict before it did not have.
type Event struct {
	Code    Code
	Subject Subject
	Message string
}

// Event gives the reason without its details.
func (r Reason) Event() Event { return Event{Code: r.Code, Subject: r.Subject, Message: r.Message} }

// The codes of events that decide nothing. They are never a reason or a warning.
const (
	EventReplaced       Code = "alloc-replaced"
	EventPlaced         Code = "alloc-placed"
	EventAllocStatus    Code = "alloc-status"
	EventEvalTriggered  Code = "eval-triggered"
	EventEvalStatus     Code = "eval-status"
	EventEvalSuperseded Code = "eval-superseded"
)
