package drained

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// excusePinned lets a pinned group do without the replacements that find no room,
// and reports whether there are any.
func (d *drainJudge) excusePinned(slots []*slot, shared []verdict.Part) ([]verdict.Part, bool) {
	noRoom := func(p verdict.Part) bool { return p.Code == verdict.CodePlacementBlocked }
	stranded := slices.ContainsFunc(shared, noRoom)
	for _, s := range slots {
		blocked := slices.ContainsFunc(s.parts, noRoom)
		if blocked || (s.owed && s.tip == nil && s.status == MoveUnplaced && slices.ContainsFunc(shared, noRoom)) {
			stranded = true
			s.parts = slices.DeleteFunc(s.parts, noRoom)
			s.status = MovePinned
		}
	}
	if stranded {
		old := slots[0].old
		// The plan gives the same warning, and it is said once.
		d.Warn(verdict.CodeDowntime, verdict.AboutGroup(old.JobKey(), old.TaskGroup),
			judge.GroupName(old.JobKey(), old.TaskGroup)+" has nowhere to go, and stays short until this node is back")
	}
	return slices.DeleteFunc(shared, noRoom), stranded
}
