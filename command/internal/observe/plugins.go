package observe

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// addPlugins reads the reports of CSI plugins. One read covers every node, but
// needs plugin:read, which few tokens have; the nodes tell the same.
func (o *Observer) addPlugins(ctx context.Context, wants []judge.WantPlugin) error {
	for _, want := range wants {
		read := o.reportInPlugin
		if o.pluginsDenied {
			read = o.reportInNode
		}
		report, err := read(ctx, want)
		if cluster.Is(err, cluster.Denied) && !o.pluginsDenied {
			o.pluginsDenied = true
			report, err = o.reportInNode(ctx, want)
		}
		if cluster.Is(err, cluster.Denied) {
			o.evidence.Plugins.Hidden = true
			return nil
		}
		if err != nil {
			return err
		}
		o.evidence.Plugins.Reports[want] = report
	}
	return nil
}

func (o *Observer) forgetPlugins(context.Context) error {
	o.evidence.Plugins.Reports = map[judge.WantPlugin]model.CSIPlugin{}
	return nil
}

func (o *Observer) reportInPlugin(ctx context.Context, want judge.WantPlugin) (model.CSIPlugin, error) {
	plugin, err := o.View.WatchCSIPlugin(ctx, want.Duty.ID)
	if err != nil || plugin == nil {
		return model.CSIPlugin{}, err
	}
	if want.Duty.Role == model.ControllerPlugin {
		return plugin.Controllers[want.NodeID], nil
	}
	return plugin.Nodes[want.NodeID], nil
}

func (o *Observer) reportInNode(ctx context.Context, want judge.WantPlugin) (model.CSIPlugin, error) {
	node, err := o.View.WatchNode(ctx, want.NodeID)
	if err != nil || node == nil {
		return model.CSIPlugin{}, err
	}
	if want.Duty.Role == model.ControllerPlugin {
		return node.CSIControllerPlugins[want.Duty.ID], nil
	}
	return node.CSINodePlugins[want.Duty.ID], nil
}
