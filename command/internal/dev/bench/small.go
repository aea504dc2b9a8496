package main

import (
	"errors"
	"os"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// small measures what does not depend on the size of the cluster.
func (b *bench) small() {
	megabytes := func(path string) []float64 { return []float64{float64(must(os.Stat(path)).Size()) / 1e6} }
	compare("Binary", "MB", "nomad", megabytes(b.ours), megabytes(b.Binary))

	share := b.alternate("Start-up", "nomad", func() *run { return b.start(nil, b.ours, "version") }, func() *run {
		return b.start(nil, b.Binary, "version")
	})
	b.target("  18 of our start-ups, as a share of one of Nomad's", 18*share, 1, "")

	job := testcluster.ServiceJob("web", 1)
	check(b.RunOn(b.ctx, job))
	id := b.allocations()[0].ID
	complete := func(program, line string) func() *run {
		return func() *run {
			r := b.start([]string{"COMP_LINE=" + line + id[:2]}, program).succeeds()
			if !r.said(id[:8]) {
				check(errors.New(line + "was not completed"))
			}
			return r
		}
	}
	b.alternate("Tab completion of a live ID", "nomad",
		complete(b.ours, "nomad-ext alloc-wait "), complete(b.Binary, "nomad alloc status "))

	b.target("  our reaction", b.evaluations("nomad", b.Binary, "eval", "status", "-monitor"), 4.3, "ms")
}

// alternate times two commands in turn, so that both meet the same noise. It gives our
// time as a share of theirs.
func (b *bench) alternate(what, other string, ours, theirs func() *run) float64 {
	var times, own [2][]float64
	for range 100 {
		for side, start := range []func() *run{ours, theirs} {
			r := start().succeeds()
			times[side] = append(times[side], ms(r.ended.Sub(r.started)))
			own[side] = append(own[side], r.cpuSeconds()*1000)
		}
	}
	compare(what, "ms", other, times[0], times[1])
	compare("  its processor time", "ms", other, own[0], own[1])
	return median(times[0]) / median(times[1])
}

// evaluations holds an evaluation in a paused broker, and lets it go at moments
// spread over the second between two of the nomad CLI's polls. It gives our reaction.
func (b *bench) evaluations(other string, theirs ...string) float64 {
	const rounds = 20
	job := testcluster.BatchJob("empty", "true")
	job.TaskGroups[0].Count = new(0)
	must(b.Run(job))
	pause := func(paused bool) {
		current, _, err := b.API.Operator().SchedulerGetConfiguration(nil)
		check(err)
		current.SchedulerConfig.PauseEvalBroker = paused
		_, _, err = b.API.Operator().SchedulerSetConfiguration(current.SchedulerConfig, nil)
		check(err)
	}
	var lags, peaks [2][]float64
	for round := range rounds {
		for side, command := range [][]string{{b.ours, "eval-monitor"}, theirs} {
			pause(true)
			id, _, err := b.API.Jobs().ForceEvaluate("empty", nil)
			check(err)
			r := b.start(nil, command[0], append(command[1:], id)...).watched()
			b.sleep(500*time.Millisecond + time.Duration(round)*time.Second/rounds)
			pause(false)
			r.succeeds()
			eval, _, err := b.API.Evaluations().Info(id, nil)
			check(err)
			lags[side] = append(lags[side], ms(r.ended.Sub(time.Unix(0, eval.ModifyTime))))
			peaks[side] = append(peaks[side], r.peakMB())
		}
	}
	compare("An evaluation ends -> the process exits", "ms", other, lags[0], lags[1])
	compare("Peak memory, following an evaluation", "MB", other, peaks[0], peaks[1])
	return median(lags[0])
}
