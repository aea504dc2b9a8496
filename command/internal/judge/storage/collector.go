package storage

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// CollectorRisk warns if a node's garbage collector may delete migrating disks
// before they are copied. stats may be nil.
func CollectorRisk(node *model.Node, allocations int, stats *model.HostStats, limits model.GCLimits) []verdict.Reason {
	var causes []string
	if stats != nil && stats.AllocDirStats.UsedPercent > limits.DiskPercent {
		causes = append(causes,
			fmt.Sprintf("Its disk is %.0f%% full; gc_disk_usage_threshold is %.0f", stats.AllocDirStats.UsedPercent, limits.DiskPercent))
	}
	if stats != nil && stats.AllocDirStats.InodesUsedPercent > limits.InodePercent {
		causes = append(causes, fmt.Sprintf("Its inodes are %.0f%% used; gc_inode_usage_threshold is %.0f",
			stats.AllocDirStats.InodesUsedPercent, limits.InodePercent))
	}
	if allocations > limits.Allocations {
		causes = append(causes, fmt.Sprintf("It has %d allocations; gc_max_allocs is %d", allocations, limits.Allocations))
	}
	if len(causes) == 0 {
		return nil
	}
	subject := verdict.Subject{NodeID: node.ID}
	if !limits.Assumed {
		return []verdict.Reason{verdict.Because(verdict.CodeDiskAtRisk, subject,
			fmt.Sprintf("The garbage collector of node %q is over its limit, and deletes a disk as soon as its allocation stops",
				node.Name), causes...)}
	}
	causes = append(causes, fmt.Sprintf(
		"These are Nomad's defaults. To use the client's own, the token needs agent:read, and %s must be in reach", node.HTTPAddr))
	return []verdict.Reason{verdict.Because(verdict.CodeDiskAtRisk, subject,
		fmt.Sprintf("The garbage collector of node %q may delete migrating disks before they are copied", node.Name), causes...)}
}

// Collector is what is known of the garbage collector of a node with migrating disks.
type Collector struct {
	// Risks is empty if it is under its limits.
	Risks []verdict.Reason
	// Known says that the limits are the client's own, and not Nomad's defaults.
	Known bool
}
