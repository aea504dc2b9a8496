package observe

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const scriptedProvider model.Provider = "scripted"

var (
	green  = judge.CheckReport{Checks: []model.Check{{Status: model.CheckPassing}}}
	red    = judge.CheckReport{Checks: []model.Check{{Status: model.CheckFailing}}}
	silent = judge.CheckReport{Unread: "no path to node", Retry: true}
)

// checkedJob is some allocations whose checks all give one report.
type checkedJob struct {
	t        *testing.T
	observer *Observer
	wants    []judge.WantVitals
	report   judge.CheckReport
	readings int
}

func withCheckedJob(t *testing.T, size int, test func(*checkedJob)) {
	withAgents(t, 1, func(s *agentScene) {
		j := &checkedJob{t: s.t, observer: s.observer, report: green}
		for i := range size {
			a := &model.Allocation{
				ID: fmt.Sprint(i), NodeID: "n0", TaskStates: map[string]model.TaskState{"main": {StartedAt: time.Now()}},
			}
			j.wants = append(j.wants, judge.WantVitals{Allocation: a, Group: &model.TaskGroup{}, Provider: scriptedProvider})
		}
		checkReaders[scriptedProvider] = func(
			_ *Observer, _ context.Context, wants []judge.WantVitals,
		) (reports []judge.CheckReport, _ error) {
			for range wants {
				reports = append(reports, j.report)
				j.readings++
			}
			return reports, nil
		}
		defer delete(checkReaders, scriptedProvider)
		test(j)
	})
}

// round waits, makes one round, and counts the allocations whose checks pass.
func (j *checkedJob) round(after time.Duration) (passing int) {
	time.Sleep(after)
	if err := j.observer.forgetVitals(j.t.Context()); err != nil {
		j.t.Fatal(err)
	}
	if err := j.observer.addVitals(j.t.Context(), j.wants); err != nil {
		j.t.Fatal(err)
	}
	for _, vitals := range j.observer.evidence.Vitals {
		if vitals.Report.Passing() {
			passing++
		}
	}
	return passing
}

func (j *checkedJob) first() judge.Vitals { return j.observer.evidence.Vitals["0"] }

func TestTheCostOfChecksIsBounded(t *testing.T) {
	const size = 1000
	withCheckedJob(t, size, func(j *checkedJob) {
		j.report = red
		for range 600 {
			j.round(100 * time.Millisecond)
		}
		if limit := size + 60*rereadsPerSecond; j.readings > limit {
			t.Errorf("%d readings in a minute, want at most %d", j.readings, limit)
		}
		j.report = green
		if passing := j.round(2 * time.Second); passing != size {
			t.Errorf("%d were seen to recover in one round", passing)
		}
		j.report = red
		j.observer.View.Expire()
		if passing := j.round(0); passing != 0 {
			t.Errorf("%d old readings would confirm an ending", passing)
		}
	})
}

func TestWhatStartsTheClocksAgain(t *testing.T) {
	withCheckedJob(t, 1, func(j *checkedJob) {
		want := func(when string, up, steady time.Duration) {
			if got := j.first(); got.Up != up || got.Steady != steady {
				t.Errorf("%s: up for %s and steady for %s, want %s and %s", when, got.Up, got.Steady, up, steady)
			}
		}
		j.round(time.Hour)
		want("at first sight", time.Hour, 0)
		j.observer.View.Expire()
		j.round(2 * time.Second)
		want("after a confirmation", time.Hour+2*time.Second, 2*time.Second)
		j.report = red
		j.round(2 * time.Second)
		j.report = green
		j.round(2 * time.Second)
		want("after a failure", time.Hour+6*time.Second, 0)

		j.wants[0].Allocation.TaskStates["main"] = model.TaskState{StartedAt: time.Now()}
		j.round(time.Second)
		want("after a restart", time.Second, 0)
	})
}

func TestAFailingCheckDoesNotPassByGoingSilent(t *testing.T) {
	withCheckedJob(t, 1, func(j *checkedJob) {
		j.report = red
		j.round(0)
		j.report = silent
		j.round(time.Minute)
		if !j.first().Report.Red() {
			t.Fatalf("%+v", j.first())
		}
	})
}
