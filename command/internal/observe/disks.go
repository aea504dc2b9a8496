package observe

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// openDisk makes a disk's record, so that concurrent listings only read the map.
func openDisk(disks map[string]*judge.DiskEvidence, id string) {
	if disks[id] == nil {
		disks[id] = &judge.DiskEvidence{}
	}
}

// ListBefore lists disks that are still in use, in case their client deletes
// them the moment that they stop.
func (d *Drain) ListBefore(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) error {
	for _, a := range allocations {
		openDisk(d.disks, a.ID)
	}
	return cluster.Each(ctx, allocations, func(ctx context.Context, _ int, a *model.Allocation) (err error) {
		d.disks[a.ID].Before, err = client.ListDisk(ctx, a, a.Group(), false)
		return err
	})
}

// addListings takes the listings that a judgement asked for, the new directory
// first, because its task is about to change it.
func (o *Observer) addListings(ctx context.Context, wants []judge.WantListings) error {
	for _, disk := range wants {
		openDisk(o.evidence.Disks, disk.Old.ID)
	}
	return cluster.Each(ctx, wants, func(ctx context.Context, _ int, disk judge.WantListings) (err error) {
		evidence := o.evidence.Disks[disk.Old.ID]
		group := disk.Old.Group()
		if disk.New != nil && evidence.ArrivalDue(disk.New) {
			evidence.Receiver = disk.New
			evidence.Arrived, err = o.client.ListDisk(ctx, disk.New, group, true)
			if err != nil {
				return err
			}
		}
		if evidence.Stopped == nil {
			evidence.Stopped, err = o.client.ListDisk(ctx, disk.Old, group, false)
		}
		return err
	})
}
