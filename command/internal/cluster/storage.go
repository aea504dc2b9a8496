package cluster

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// NodesInService lists up to limit of the nodes that can take work, and that run one of some
// CSI plugins if any are given.
func (c *Client) NodesInService(ctx context.Context, limit int, plugins ...string) ([]*model.Node, error) {
	filter := fmt.Sprintf("Status == %q and SchedulingEligibility == %q", model.NodeReady, model.Eligible)
	var runs []string
	for _, plugin := range plugins {
		runs = append(runs, fmt.Sprintf("%q in CSINodePlugins", plugin))
	}
	// A filter's strings have no escapes.
	if either := strings.Join(runs, " or "); either != "" && !strings.Contains(either, `\`) {
		filter += " and (" + either + ")"
	}
	return nodesQuery("filter", filter, "per_page", strconv.Itoa(limit)).get(ctx, c)
}

// NodeStorage reads what volumes a node can mount. One that is gone can mount none.
func (c *Client) NodeStorage(ctx context.Context, id string) (model.NodeStorage, error) {
	q := nodeQuery(id)
	return query[model.NodeStorage]{call: q.call, path: q.path, optional: true}.get(ctx, c)
}

// VolumeReach reads from where a CSI volume can be mounted.
func (c *Client) VolumeReach(ctx context.Context, key model.VolumeKey) (model.VolumeReach, error) {
	return query[model.VolumeReach]{
		call: call{what: fmt.Sprintf("read volume %q", key.ID), needs: fmt.Sprintf("read-job in namespace %q", key.Namespace)},
		path: withParams("/v1/volume/csi/"+url.PathEscape(key.ID), "namespace", key.Namespace),
	}.get(ctx, c)
}
