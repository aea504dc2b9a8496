package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

type jobOutput struct {
	Jobs []struct {
		ID, Outcome string
		Version     int
	}
	Allocations []struct {
		ID    string
		Tasks []struct {
			Name, Error string
			ExitCode    *int
			Signal      int
		}
	}
	Logs []struct{ Stderr, Stdout []string }
}

// retries gives a batch job a quick, bounded reschedule policy.
func retries(job *api.Job, attempts int) *api.Job {
	job.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{
		Attempts: &attempts, Unlimited: new(false), Interval: new(time.Hour),
		Delay: new(5 * time.Second), DelayFunction: new("constant"),
	}
	return job
}

func oneShot(id, text string) *api.Job { return retries(testcluster.BatchJob(id, text), 0) }

// nomad runs Nomad's own CLI, and gives what it printed.
func (w *world) nomad(args ...string) string {
	w.t.Helper()
	return w.command(w.Binary, args...).start().exits(0).stdout.String()
}

func TestJobWaitGivesABatchJobsTrueOutcome(t *testing.T) {
	w := newWorld(t, 1)
	w.sub("waits, then attaches to the finished job", func(w *world) {
		end := w.latch("end")
		job := oneShot("ok", end.wait())
		job.TaskGroups[0].Count = new(2)
		w.submit(job)
		p := w.start("job-wait", "ok").says("is running").keepsWaiting(300 * time.Millisecond)
		end.open()
		p.exits(0).says("main: exit code 0")
		if live := w.live(job); len(live) > 0 {
			p.fail("an allocation is still live")
		}
		w.nomad("job", "stop", "-detach", "ok")
		w.run(0, "job-wait", "ok")
		w.run(1, "job-wait", "-json", "-until=healthy", "ok").reason("state-unreachable")
		w.run(1, "job-wait", "-json", "o").says(`Did you mean "ok"?`).reason("not-found")
	})
	w.sub("a task's exit code and real last lines", func(w *world) {
		w.submit(oneShot("bad", `for i in $(seq 60); do printf 'out%d %0900d\n' $i 0; done; echo boom >&2; exit 2`))
		p := w.run(1, "job-wait", "-json", "-tail=30", "bad")
		p.reason("alloc-failed")
		got := decode[jobOutput](p)
		tail := got.Logs[0]
		if *got.Allocations[0].Tasks[0].ExitCode != 2 || !slices.Equal(tail.Stderr, []string{"boom"}) ||
			len(tail.Stdout) != 30 || tail.Stdout[0] != fmt.Sprintf("out31 %0900d", 0) {
			p.fail("wrong exit code or tail")
		}
		if text := p.stderr.String(); strings.Index(text, "boom") > strings.Index(text, "out31") {
			p.fail("standard error should come first")
		}
		w.run(1, "alloc-wait", "-until=complete", "-tail=1", got.Allocations[0].ID).says("out60").omits("out59")
	})
	w.sub("a signal and a driver error, with a job that passes", func(w *world) {
		missing := oneShot("missing", "")
		missing.TaskGroups[0].Tasks[0].Config["command"] = "/no/such/program"
		w.submit(missing)
		w.submit(oneShot("killed", "kill -9 $$"))
		w.submit(oneShot("fine", "true"))
		p := w.run(1, "job-wait", "-json", "missing", "killed", "fine").says("signal 9", "Driver Failure")
		got := decode[jobOutput](p)
		if outcomes := fmt.Sprint(got.Jobs); outcomes != "[{fine done 0} {killed failed 0} {missing failed 0}]" ||
			got.Allocations[2].Tasks[0].ExitCode != nil {
			p.fail("wrong results: " + outcomes)
		}
	})
	w.sub("stopped work is no success, even if it exits 0", func(w *world) {
		job := oneShot("cut", `trap 'exit 0' INT TERM; while :; do sleep 0.1; done`)
		w.place(job)
		p := w.start("job-wait", "-json", "cut").says("is running")
		w.run(0, "job-wait", "-until=running", "cut")
		w.nomad("job", "stop", "-detach", "cut")
		p.exits(1).reason("job-stopped")
		w.run(0, "job-wait", "-until=stopped", "cut")
		if a := w.allocations(job)[0]; a.ClientStatus != "complete" {
			w.t.Fatalf("Nomad should call it complete, not %s", a.ClientStatus)
		}
		w.run(1, "job-wait", "-json", "cut").reason("alloc-stopped")
	})
	w.sub("no room", func(w *world) {
		w.submit(memory(oneShot("huge", "true"), 100000))
		w.run(2, "job-wait", "-json", "-placement-grace=300ms", "huge").says(`"memory" is exhausted`).reason("placement-blocked")
		w.run(2, "job-wait", "-json", "-timeout=6s", "huge").reason("timeout")
	})
	w.sub("sysbatch", func(w *world) {
		w.submit(testcluster.SysbatchJob("everywhere", "true"))
		w.submit(testcluster.SysbatchJob("nowhere", "exit 3"))
		w.run(0, "job-wait", "everywhere").says("exit code 0")
		w.run(1, "job-wait", "-json", "nowhere").reason("alloc-failed")
	})
	w.sub("collected", func(w *world) {
		end := w.latch("never")
		w.place(oneShot("purged", end.wait()))
		p := w.start("job-wait", "-json", "purged").says("is running")
		w.nomad("job", "stop", "-detach", "-purge", "purged")
		p.exits(1).reason("job-gone")
	})
}

func TestJobWaitReadsWhatNomadPrints(t *testing.T) {
	w := newWorld(t, 1)
	w.sub("job run", func(w *world) {
		file := filepath.Join(w.Dir, "run.nomad")
		w.must(os.WriteFile(file, []byte(`job "piped" {
  type = "batch"
  datacenters = ["dc1"]
  task "main" {
    driver = "raw_exec"
    config { command = "/bin/true" }
  }
}`), 0o644))
		w.pipe(0, w.nomad("job", "run", "-detach", file), "job-wait", "-").says(`Job "piped" is complete`)
		w.pipe(0, "piped\r\n", "job-wait", "-")
		w.pipe(1, "", "job-wait", "-json", "-").reason("usage")
	})
	w.sub("job dispatch", func(w *world) {
		job := oneShot("param", "exit $NOMAD_META_code")
		job.ParameterizedJob = &api.ParameterizedJobConfig{MetaRequired: []string{"code"}}
		w.submit(job)
		w.pipe(0, w.nomad("job", "dispatch", "-detach", "-meta", "code=0", "param"), "job-wait", "-")
		p := w.pipe(1, w.nomad("job", "dispatch", "-detach", "-meta", "code=7", "param"), "job-wait", "-json", "-").says("exit code 7")
		child := decode[jobOutput](p).Jobs[0].ID
		w.run(1, "job-wait", "-json", child).reason("alloc-failed")
		if details := w.run(1, "job-wait", "-json", "param").reason("job-is-parent").Details; len(details) != 2 ||
			!strings.HasPrefix(details[0], child) {
			w.t.Fatalf("the children should be listed newest first: %q", details)
		}
		if got := w.with("COMP_LINE=nomad-ext job-wait param/").run(0).stdout.String(); !strings.Contains(got, child+"\n") {
			w.t.Fatalf("completion gave %q", got)
		}
	})
	w.sub("job periodic force", func(w *world) {
		job := oneShot("cron", "true")
		job.Periodic = &api.PeriodicConfig{Spec: new("0 0 29 2 *"), SpecType: new("cron")}
		w.submit(job)
		w.pipe(0, w.nomad("job", "periodic", "force", "-detach", "cron"), "job-wait", "-").says("cron/periodic-")
		w.run(1, "job-wait", "-json", "cron").reason("job-is-parent")
	})
}

func TestJobWaitFollowsRetriesAndStreamsEveryLine(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 1)})
	counter := filepath.Join(w.Dir, "attempts")
	// It fails, restarts, fails, is rescheduled, and passes.
	job := retries(testcluster.BatchJob("flaky", fmt.Sprintf(
		`echo x >>%[1]s; n=$(wc -l <%[1]s); seq -f "try$n line%%g" 500; printf "end$n" >&2; [ $n = 3 ] && exit 0; echo >&2; exit 1`,
		counter)), 1)
	job.TaskGroups[0].RestartPolicy = &api.RestartPolicy{
		Attempts: new(1), Delay: new(100 * time.Millisecond), Interval: new(time.Hour), Mode: new("fail"),
	}
	w.submit(job)
	blind := w.as(w.policy("job-wait")).start("job-wait", "-json", "-logs", "flaky")
	// The job's own limit holds over -max-reschedules.
	p := w.run(0, "job-wait", "-logs", "-max-reschedules=0", "flaky").says("main | end3", "replaced by")
	var want []string
	for try := 1; try <= 3; try++ {
		for line := 1; line <= 500; line++ {
			want = append(want, fmt.Sprintf("main | try%d line%d", try, line))
		}
	}
	if got := regexp.MustCompile(`main \| try.*`).FindAllString(p.stdout.String(), -1); !slices.Equal(got, want) {
		p.fail(fmt.Sprintf("got %d lines, want each of %d once and in order", len(got), len(want)))
	}
	blind.exits(0).omits("line1").warning("logs-unavailable")

	w.sub("across deleted log files", func(w *world) {
		rotating := oneShot("rotating",
			fmt.Sprintf(`for i in 1 2 3; do seq -f "$i-%%0999g" 900; until [ -e %s/latch-$i ]; do sleep 0.1; done; done`, w.Dir))
		rotating.TaskGroups[0].Tasks[0].LogConfig.MaxFiles = new(2)
		id := w.place(rotating)[0].ID
		p := w.start("alloc-wait", "-until=complete", "-logs", id)
		for _, i := range []string{"1", "2", "3"} {
			p.says(fmt.Sprintf("| %s-%0999d", i, 900))
			w.latch(i).open()
		}
		if got := strings.Count(p.exits(0).stdout.String(), " main | "); got != 2700 {
			w.t.Fatalf("got %d lines, want 2700", got)
		}
	})
}

func TestJobWaitIsNotFooledByDrainedOrPreemptedWork(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{
		Clients:   make([]testcluster.Client, 2),
		ServerHCL: "default_scheduler_config {\n preemption_config {\n service_scheduler_enabled = true\n }\n}",
	})
	end := w.latch("end")
	drained := oneShot("drained", end.wait())
	w.place(drained, w.Clients[0])
	p := w.start("job-wait", "-json", "drained").says("is running")
	_, err := w.API.Nodes().UpdateDrain(w.Clients[0].NodeID, &api.DrainSpec{Deadline: -1}, false, nil)
	w.must(err)
	if w.AtLeast("1.11") {
		p.exits(1).reason("batch-killed")
	} else {
		p.says("replaced by").keepsWaiting(time.Second)
		end.open()
		p.exits(0)
	}

	victim := memory(oneShot("victim", "sleep 3600"), 3000)
	victim.Priority = new(10)
	w.place(victim)
	p = w.start("job-wait", "-json", "-placement-grace=1s", "victim").says("is running")
	w.submit(memory(testcluster.ServiceJob("bully", 1), 3000))
	p.exits(2).reason("placement-blocked")
}
