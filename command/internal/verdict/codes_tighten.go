package verdict

// CodeFlagTooLate is for a flag that a drain under way, or over, cannot follow.
const CodeFlagTooLate Code = "flag-too-late"
