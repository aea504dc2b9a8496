package verdict

// Holds and turns.
const (
	CodeHeldByRoll       Code = "held-by-roll"
	CodeHoldUnrecorded   Code = "hold-unrecorded"
	CodeSurgeBusy        Code = "surge-busy"
	CodeTurnPending      Code = "turn-pending"
	CodeTurnLost         Code = "turn-lost"
	CodeTurnKept         Code = "turn-kept"
	CodeRecordUnreadable Code = "record-unreadable"
)
