package observe

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// addVolumes reads the volumes that allocations wait for. They only explain a wait,
// so a token that may not read them does without.
func (o *Observer) addVolumes(ctx context.Context, wants []judge.WantVolume) (err error) {
	if o.volumesDenied {
		return nil
	}
	users := map[model.VolumeKey]string{}
	for _, want := range wants {
		users[want.Volume] = want.AllocID
	}
	o.evidence.Volumes, err = o.View.WatchCSIVolumes(ctx, users)
	o.volumesDenied = cluster.Is(err, cluster.Denied)
	if o.volumesDenied {
		return nil
	}
	return err
}

func (o *Observer) forgetVolumes(context.Context) error {
	o.evidence.Volumes = nil
	return nil
}
