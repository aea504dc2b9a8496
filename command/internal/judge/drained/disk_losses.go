package drained

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// LossesIn gives the records of the lost disks that a verdict on some moves shows,
// excused or not.
func LossesIn(v verdict.Verdict, moves []Move) (losses []model.LostDisk) {
	for _, reason := range slices.Concat(v.Reasons(), v.Warnings) {
		accepted := reason.Code == verdict.CodeDiskLossAccepted
		if !isLoss(reason.Code) && !accepted {
			continue
		}
		loss := model.LostDisk{AllocID: reason.AllocID, Job: reason.JobKey(), Name: reason.JobID, Accepted: accepted}
		if i := slices.IndexFunc(moves, func(m Move) bool { return m.OldID == reason.AllocID }); i >= 0 {
			loss.Name = moves[i].Name
			loss.Why = moves[i].DiskLoss
			loss.Unverified = moves[i].Disk == storage.DiskUnverified
		}
		losses = append(losses, loss)
	}
	return losses
}

// ExcuseLosses turns the failure for each disk whose loss is accepted into a warning.
func ExcuseLosses(v verdict.Verdict, accepted func(allocID string) bool) verdict.Verdict {
	v.Parts = slices.Clone(v.Parts)
	for i, part := range v.Parts {
		if isLoss(part.Code) && accepted(part.AllocID) {
			v.Parts[i] = judge.Done(part.Subject, "")
			v.Warnings = append(slices.Clip(v.Warnings), acceptance(part.Reason))
		}
	}
	return v
}

func acceptance(loss verdict.Reason) verdict.Reason {
	return verdict.Because(verdict.CodeDiskLossAccepted, loss.Subject, loss.Message, "That was accepted with -accept-lost-disk")
}

// RememberedLosses judges the disks that a node lost before this drain. It is not
// safe to stop while it may hold the only copy of one that nobody has accepted.
func RememberedLosses(node *model.Node, losses []model.LostDisk, names verdict.Names) verdict.Verdict {
	v := verdict.Passed()
	for _, loss := range losses {
		subject := verdict.Subject{Namespace: loss.Job.Namespace, JobID: loss.Job.ID, AllocID: loss.AllocID, NodeID: node.ID}
		code, fate := verdict.CodeDiskLost, "was lost"
		if loss.Unverified {
			code, fate = verdict.CodeDiskUnverified, "was not seen to arrive"
		}
		message := fmt.Sprintf("The disk of allocation %q (%s) %s in an earlier move", names.ID(loss.AllocID), loss.Name, fate)
		if loss.Why != "" {
			message += ": " + loss.Why
		}
		part := judge.Failed(code, subject, message, rescue(loss.AllocID, node)...)
		if loss.Accepted {
			v.Warnings = append(v.Warnings, acceptance(part.Reason))
		} else {
			v.Add(part)
		}
	}
	return v
}
