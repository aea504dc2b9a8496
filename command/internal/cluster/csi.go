package cluster

import (
	"context"
	"fmt"
	"net/url"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func csiVolumeQuery(key model.VolumeKey) query[*model.CSIVolume] {
	return query[*model.CSIVolume]{
		call: call{what: fmt.Sprintf("read CSI volume %q", key.ID), needs: fmt.Sprintf("read-job in namespace %q", key.Namespace)},
		path: withParams("/v1/volume/csi/"+url.PathEscape(key.ID), "namespace", key.Namespace), optional: true,
		check: object(func(v *model.CSIVolume) string { return v.ID }),
		version: versionOf(func(v *model.CSIVolume) uint64 {
			version := v.ModifyIndex
			for _, a := range v.Allocations {
				version += a.ModifyIndex
			}
			return version
		}),
	}
}

func csiPluginQuery(id string) query[*model.PluginReports] {
	return query[*model.PluginReports]{
		call: call{what: fmt.Sprintf("read CSI plugin %q", id), needs: "plugin:read"},
		path: "/v1/plugin/csi/" + url.PathEscape(id), optional: true,
		check:   object(func(p *model.PluginReports) string { return p.ID }),
		version: versionOf(func(p *model.PluginReports) uint64 { return p.ModifyIndex }),
	}
}

// CSIVolume reads a CSI volume, or nil if there is none.
func (c *Client) CSIVolume(ctx context.Context, key model.VolumeKey) (*model.CSIVolume, error) {
	return csiVolumeQuery(key).get(ctx, c)
}

// FinishedVolumeUsers lists the IDs of a node's finished batch runs whose job asks
// for a CSI volume. A server before 1.6.3 cannot pick those out: it then gives every
// finished run if the node has a CSI plugin, and none otherwise.
func (c *Client) FinishedVolumeUsers(ctx context.Context, nodeID string, hasPlugin bool) ([]string, error) {
	list := func(filter string) ([]*stub, error) {
		return stubsQuery(call{what: "list finished allocations", needs: "read-job"},
			withParams("/v1/allocations", "namespace", AllNamespaces, "task_states", "false", "filter", filter)).get(ctx, c)
	}
	finished := fmt.Sprintf(`NodeID == %q and ClientStatus matches "complete|failed" and Job.Type matches "batch"`, nodeID)
	stubs, err := list(finished + ` and (any Job.TaskGroups as group { any group.Volumes as _, volume { volume.Type == "csi" } })`)
	if Is(err, Refused) && Says(err, "filter expression") {
		if !hasPlugin {
			return nil, nil
		}
		stubs, err = list(finished)
	}
	ids := make([]string, len(stubs))
	for i, s := range stubs {
		ids[i] = s.ID
	}
	return ids, err
}

// WatchCSIVolumes gives CSI volumes, with nil for a missing one. Each comes with
// the ID of the allocation in whose name it is waited for.
func (v *View) WatchCSIVolumes(
	ctx context.Context, users map[model.VolumeKey]string,
) (map[model.VolumeKey]*model.CSIVolume, error) {
	var keys []model.VolumeKey
	var entries []*entry[*model.CSIVolume]
	for key, allocID := range users {
		keys = append(keys, key)
		entries = append(entries, entryFor(v, csiVolumeQuery(key), topic{alloc: allocID}, rankAllocations, 0))
	}
	if err := refresh(ctx, v, entries...); err != nil {
		return nil, err
	}
	volumes := make(map[model.VolumeKey]*model.CSIVolume, len(keys))
	for i, key := range keys {
		volumes[key] = entries[i].value
	}
	return volumes, nil
}

// WatchCSIPlugin gives a plugin's reports, or nil if there is no such plugin.
func (v *View) WatchCSIPlugin(ctx context.Context, id string) (*model.PluginReports, error) {
	e := entryFor(v, csiPluginQuery(id), topic{}, rankNode, 0)
	err := refresh(ctx, v, e)
	return e.value, err
}
