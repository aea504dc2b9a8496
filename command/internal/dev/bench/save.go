package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// save times the copy of one large file that does not compress, by
// alloc-disk-save and by "nomad alloc fs" in turn. Neither writes to a disk.
func (b *bench) save() {
	const rounds, name = 3, "alloc/data/large"
	megabytes := b.sizes(1000)[0]
	check(b.RunOn(b.ctx, testcluster.ServiceJob("db", 1)))
	id := b.allocations()[0].ID
	file := must(os.Create(filepath.Join(b.Clients[0].AllocDir(id), name)))
	must(io.CopyN(file, rand.Reader, int64(megabytes)*1e6))
	check(file.Close())
	null := must(os.OpenFile(os.DevNull, os.O_WRONLY, 0))
	defer null.Close()

	var times, own, peaks [2][]float64
	for range rounds {
		for side, command := range [][]string{{b.ours, "alloc-disk-save", "-output=-", id}, {b.Binary, "alloc", "fs", id, name}} {
			r := b.startInto(null, nil, command[0], command[1:]...).watched().succeeds()
			times[side] = append(times[side], r.ended.Sub(r.started).Seconds())
			own[side] = append(own[side], r.cpuSeconds())
			peaks[side] = append(peaks[side], r.peakMB())
		}
	}
	compare(fmt.Sprintf("Saving %d MB", megabytes), "s", "nomad", times[0], times[1])
	compare("  its processor time", "s", "nomad", own[0], own[1])
	compare("  its peak memory", "MB", "nomad", peaks[0], peaks[1])
	b.target("  its time as a share of Nomad's", median(times[0])/median(times[1]), 1, "")
	b.target("  its peak memory", median(peaks[0]), 40, "MB")
}
