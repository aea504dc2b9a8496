package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// The task events of a CSI plugin.
const (
	eventPluginHealthy   model.EventType = "Plugin became healthy"
	eventPluginUnhealthy model.EventType = "Plugin became unhealthy"
)

// PluginEvidence is what the servers have heard from CSI plugins.
type PluginEvidence struct {
	// Reports has an entry for each want that was met. It is the zero value if
	// the plugin has made no report from that node.
	Reports map[WantPlugin]model.CSIPlugin
	// Hidden is set if the token may read neither plugins nor nodes.
	Hidden bool
}

// WantPlugin asks for a plugin's last report from a node.
type WantPlugin struct {
	Duty   model.PluginDuty
	NodeID string
}

// Key identifies the plugin and the node.
func (w WantPlugin) Key() string { return fmt.Sprint(w.NodeID, w.Duty) }

// unlessPluginPending gives part, or what stands in its way if the allocation is a
// CSI plugin that the servers do not know to be healthy. Nomad calls it running, and
// even healthy, before it listens, and keeps its predecessor's report for a while.
func (j *Judgement) unlessPluginPending(part verdict.Part, a *model.Allocation, group *model.TaskGroup) verdict.Part {
	passes := part.State == verdict.Done || (part.Lapse != nil && part.Lapse.State == verdict.Done)
	if !passes {
		return part
	}
	subject := verdict.AboutAllocation(a)
	for _, duty := range group.PluginDuties() {
		message := fmt.Sprintf("%s runs, but its CSI %s plugin %q is not yet healthy", j.Names.Allocation(a), duty.Role, duty.ID)
		pending := Waiting(verdict.CodePluginPending, subject, message)
		if j.Evidence.Plugins.Hidden {
			if !pluginsSayHealthy(a, group) {
				return pending
			}
			j.Warn(verdict.CodePluginUnconfirmed, verdict.AboutGroup(a.JobKey(), ""),
				fmt.Sprintf("The servers may not know yet that CSI plugin %q is healthy; seeing that needs plugin:read or node:read",
					duty.ID))
			continue
		}
		want := WantPlugin{Duty: duty, NodeID: a.NodeID}
		report, known := j.Evidence.Plugins.Reports[want]
		if !known {
			j.Want(want)
		}
		if report.AllocID != a.ID {
			return pending
		}
		if !report.Healthy {
			return Waiting(verdict.CodePluginPending, subject, message, report.HealthDescription).AsNotable()
		}
	}
	return part
}

func pluginsSayHealthy(a *model.Allocation, group *model.TaskGroup) bool {
	return !slices.ContainsFunc(group.Tasks, func(task *model.Task) bool {
		last := a.TaskStates[task.Name].Last(eventPluginHealthy, eventPluginUnhealthy, model.EventTerminated)
		return task.CSIPluginConfig != nil && (last == nil || last.Type != eventPluginHealthy)
	})
}
