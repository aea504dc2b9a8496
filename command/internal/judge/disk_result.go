package judge

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func (d *drainJudge) diskResult(old *model.Allocation, status DiskStatus, why string) (DiskStatus, []verdict.Part) {
	subject := verdict.AboutAllocation(old)
	name := fmt.Sprintf("The disk of allocation %q (%s)", d.names.ID(old.ID), old.Name)
	switch {
	case status == DiskVerified:
		return status, []verdict.Part{done(subject, name+" is verified: "+why)}
	case status == DiskLost:
		return status, []verdict.Part{failed(verdict.CodeDiskLost, subject, name+" did not arrive: "+why,
			fmt.Sprintf("The data may still lie in <data_dir>/alloc/%s on node %q until Nomad collects it.", old.ID, d.seen.Node.Name),
			"Do not wipe that machine; copy alloc/data and each task's local directory from there.")}
	case d.drainGoal.RequireVerifiedDisks:
		return status, []verdict.Part{failed(verdict.CodeDiskUnverified, subject, name+" is unverified, which -require-verified-disks forbids: "+why)}
	default:
		d.warn(verdict.CodeDiskUnverified, subject, name+" is unverified: "+why)
		return status, []verdict.Part{done(subject, "")}
	}
}
