package drained

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func (d *drainJudge) diskResult(
	old *model.Allocation, status storage.DiskStatus, why string,
) (storage.DiskStatus, []verdict.Part) {
	subject := verdict.AboutAllocation(old)
	name := fmt.Sprintf("The disk of allocation %q (%s)", d.Names.ID(old.ID), old.Name)
	if status == storage.DiskVerified {
		return status, []verdict.Part{judge.Done(subject, name+" is verified: "+why)}
	}
	d.losses[old.ID] = why
	part := judge.Failed(verdict.CodeDiskLost, subject, name+" did not arrive: "+why, d.afterLoss(old)...)
	if status == storage.DiskUnverified {
		part = judge.Failed(verdict.CodeDiskUnverified, subject, name+" may not have arrived: "+why,
			append(d.likelyCause(old), rescue(old.ID, d.seen.Node)...)...)
	}
	if d.drainGoal.Consent.Of(old).Disposable {
		d.Warn(verdict.CodeDiskLossAccepted, subject, part.Message, "Its data is disposable")
		part = judge.Done(subject, "")
	}
	return status, []verdict.Part{part}
}

// isLoss reports whether a code is that of a disk that is not known to have arrived.
func isLoss(code verdict.Code) bool {
	return code == verdict.CodeDiskLost || code == verdict.CodeDiskUnverified
}

// afterLoss says why a disk was lost, what that means now, and what to do.
func (d *drainJudge) afterLoss(old *model.Allocation) []string {
	evidence := d.Evidence.Disks[old.ID]
	lines := d.likelyCause(old)
	if evidence != nil && evidence.Receiver != nil {
		lines = append(lines, fmt.Sprintf("Its replacement %q is running on an empty disk", d.Names.ID(evidence.Receiver.ID)))
	} else {
		lines = append(lines, "Any replacement starts on an empty disk")
	}
	if evidence != nil && evidence.Stopped != nil && evidence.Stopped.Fault == model.ListingGone {
		return append(lines,
			"Nomad has deleted the old directory; restore from a backup, then go on with:", "  "+acceptCommand(old.ID, d.seen.NodeID))
	}
	return append(lines, rescue(old.ID, d.seen.Node)...)
}

// rescue gives the commands that save a lost disk. They carry whole IDs, because a
// token with only read-fs cannot look one up.
func rescue(allocID string, node *model.Node) []string {
	return []string{
		fmt.Sprintf("Do not wipe node %q: the data lies in <data_dir>/alloc/%s until Nomad collects it", node.Name, allocID),
		"Save it now, and go on once it is safe:",
		fmt.Sprintf("  nomad-ext alloc-disk-save -output=%s %s",
			judge.ShellWord(model.Short(allocID)+".tar"), judge.ShellWord(allocID)),
		"  " + acceptCommand(allocID, node.ID),
	}
}

// acceptCommand goes on with a drain. It is the last line about a lost disk.
func acceptCommand(allocID, nodeID string, flags ...string) string {
	command := "nomad-ext node-drain-wait"
	for _, flag := range flags {
		name, value, hasValue := strings.Cut(flag, "=")
		command += " " + name
		if hasValue {
			command += "=" + judge.ShellWord(value)
		}
	}
	return fmt.Sprintf("%s -accept-lost-disk=%s %s", command, judge.ShellWord(model.Short(allocID)), judge.ShellWord(nodeID))
}

// WithFlags adds flags to the command that goes on after each lost disk.
func WithFlags(v verdict.Verdict, nodeID string, flags []string) verdict.Verdict {
	return WithLastAdvice(v, func(allocID string) string { return acceptCommand(allocID, nodeID, flags...) })
}

// WithLastAdvice replaces the command that goes on after each lost disk.
func WithLastAdvice(v verdict.Verdict, command func(allocID string) string) verdict.Verdict {
	v.Parts = slices.Clone(v.Parts)
	for i, part := range v.Parts {
		if isLoss(part.Code) && len(part.Details) > 0 {
			advice := slices.Clip(part.Details[:len(part.Details)-1])
			v.Parts[i].Details = append(advice, "  "+command(part.AllocID))
		}
	}
	return v
}

// likelyCause names what the listings show to have broken a disk's copy, if anything.
func (d *drainJudge) likelyCause(old *model.Allocation) []string {
	evidence := d.Evidence.Disks[old.ID]
	if evidence == nil {
		return nil
	}
	listing := evidence.Stopped
	if !listing.Usable() {
		listing = evidence.Before
	}
	found := storage.Obstacles(old.Group(), listing)
	switch {
	case len(found) > 0:
		return []string{fmt.Sprintf("Likely cause: %q is %s, which Nomad cannot copy", found[0].Path, found[0].Kind.Noun())}
	case evidence.Receiver == nil || evidence.Stopped == nil:
		return nil
	case evidence.Stopped.Fault == model.ListingGone:
		return []string{"Likely cause: the garbage collector deleted the directory before the copy"}
	case evidence.Stopped.Fault == model.ListingUnreachable:
		return []string{"Likely cause: the old node's agent was away during the copy"}
	default:
		return []string{`The new node's agent logs the cause under "migrate_disk"`}
	}
}

// copying is the part for a disk whose old allocation has stopped, and whose
// replacement has yet to end the copy.
func (d *drainJudge) copying(old, next *model.Allocation) verdict.Part {
	subject := verdict.AboutAllocation(old)
	var found []storage.Obstacle
	if evidence := d.Evidence.Disks[old.ID]; evidence != nil {
		found = storage.Obstacles(old.Group(), evidence.Stopped)
	}
	if len(found) == 0 || found[0].Kind != storage.NamedPipe {
		return judge.Waiting(verdict.CodeDiskCopying, subject, d.Names.Allocation(next)+" is copying its disk")
	}
	// Nomad opens the pipe to read it, which returns once it has had a writer.
	return judge.Waiting(verdict.CodeDiskStalled, subject,
		fmt.Sprintf("%s is copying its disk, which hangs at the named pipe %q", d.Names.Allocation(next), found[0].Path),
		fmt.Sprintf("To let the copy go on, run this in <data_dir>/alloc/%s on node %q:", old.ID, d.seen.Node.Name),
		"  find alloc/data */local -type p -exec sh -c ': >\"$1\"' sh {} \\;").AsNotable()
}
