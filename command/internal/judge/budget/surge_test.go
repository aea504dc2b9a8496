package budget

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestOnlyASingleWriterVolumeStopsASurge(t *testing.T) {
	for volume, refused := range map[model.Volume]bool{
		{Type: "csi", AccessMode: "single-node-writer"}:                 true,
		{Type: "csi", AccessMode: "multi-node-single-writer"}:           true,
		{Type: "host", AccessMode: "single-node-single-writer"}:         true,
		{Type: "csi", AccessMode: "single-node-writer", ReadOnly: true}: false,
		{Type: "csi", AccessMode: "multi-node-multi-writer"}:            false,
		{Type: "host"}: false,
	} {
		why := SurgeObstacle(model.Service, &model.TaskGroup{Volumes: map[string]model.Volume{"v": volume}}, 1, false)
		if (why != "") != refused {
			t.Errorf("%+v: %q", volume, why)
		}
	}
}
