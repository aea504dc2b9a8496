package drain

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestSurgePatterns(t *testing.T) {
	key := model.JobKey{Namespace: "prod", ID: "api.v2/eu"}
	for pattern, want := range map[string]bool{
		"api.v2/eu": true, " api.v2/eu\r": true, "api*": true, "*": true, "api.v?/eu@prod": true, "*@pro*": true,
		"api": false, "apixv2/eu": false, "api*@dev": false, "*prod": false, "[a]pi*": false,
	} {
		if got := matches(pattern, key); got != want {
			t.Errorf("%q: %v, want %v", pattern, got, want)
		}
	}
}

func TestOnlyASingleWriterVolumeStopsASurge(t *testing.T) {
	for volume, refused := range map[model.Volume]bool{
		{Type: "csi", AccessMode: "single-node-writer"}:                 true,
		{Type: "csi", AccessMode: "multi-node-single-writer"}:           true,
		{Type: "host", AccessMode: "single-node-single-writer"}:         true,
		{Type: "csi", AccessMode: "single-node-writer", ReadOnly: true}: false,
		{Type: "csi", AccessMode: "multi-node-multi-writer"}:            false,
		{Type: "host"}: false,
	} {
		why := obstacle(&model.Job{Type: model.Service}, &model.TaskGroup{Volumes: map[string]model.Volume{"v": volume}}, 1, false)
		if (why != "") != refused {
			t.Errorf("%+v: %q", volume, why)
		}
	}
}
