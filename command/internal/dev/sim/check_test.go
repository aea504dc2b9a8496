package sim_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

type checkReport struct {
	ExitCode, Checked, Refused int
	Findings                   []struct {
		Kind, Outcome, Code, JobID string
		Details                    []string
		Nodes                      []struct{ Name string }
	}
}

func reportOf(w *sim.World, p *sim.Process) (report checkReport) {
	w.Helper()
	p.Wait()
	w.Must(json.Unmarshal([]byte(p.Stdout()), &report))
	if p.Writes > 0 {
		w.Errorf("%s wrote something", p)
	}
	return report
}

// lines words each finding as its job, code, outcome and nodes.
func (r checkReport) lines() (lines []string) {
	for _, f := range r.Findings {
		words := []string{f.JobID, f.Code, f.Outcome}
		for _, node := range f.Nodes {
			words = append(words, node.Name)
		}
		lines = append(lines, strings.TrimSpace(strings.Join(words, " ")))
	}
	return lines
}

// exitCodeOn is how the findings say that a node's drain would be refused.
func (r checkReport) exitCodeOn(name string) (code int) {
	for _, f := range r.Findings {
		if slices.ContainsFunc(f.Nodes, func(node struct{ Name string }) bool { return node.Name == name }) {
			code = max(code, map[string]int{"failed": 1, "unplaced": 2}[f.Outcome])
		}
	}
	return code
}

func expectFindings(w *sim.World, p *sim.Process, code int, want ...string) {
	w.Helper()
	if got := reportOf(w, p.Expect(code)).lines(); !slices.Equal(got, want) {
		w.Errorf("%s found\n  %s\nwant\n  %s", p, strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
}

func withMemory(job *api.Job, megabytes int) *api.Job {
	job.TaskGroups[0].Tasks[0].Resources.MemoryMB = &megabytes
	return job
}

func apart(job *api.Job) *api.Job {
	return job.Constrain(api.NewConstraint("", api.ConstraintDistinctHosts, "true"))
}

func stickyDisk(job *api.Job) *api.Job {
	job.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Sticky: new(true)}
	return job
}

func pick[T any](w *sim.World, choices ...T) T { return choices[w.Random.IntN(len(choices))] }

// awkwardJob is most often ordinary, so that many clusters are sound.
func awkwardJob(w *sim.World, id string) *api.Job {
	job := withMemory(sim.Service(id, 1+w.Random.IntN(3)), pick(w, 128, 256, 256, 700, 1500))
	job.Priority = new(pick(w, 20, 50, 50, 80))
	group := job.TaskGroups[0]
	switch w.Random.IntN(20) {
	case 0:
		job.Constrain(api.NewConstraint("${node.unique.name}", "=", "n1"))
	case 1, 2:
		apart(job)
	case 3:
		group.Networks[0].ReservedPorts = []api.Port{{Label: "fixed", Value: 80}}
	case 4:
		stickyDisk(job)
	case 5, 6:
		group.EphemeralDisk = &api.EphemeralDisk{Migrate: new(true)}
	case 7:
		group.Volumes = map[string]*api.VolumeRequest{"data": {Name: "data", Type: "host", Source: "data"}}
	case 8:
		group.Migrate.MaxParallel = new(0)
	case 9:
		job.Datacenters = []string{"dc2"}
	case 10:
		return sim.System(id)
	case 11:
		return sim.Batch(id)
	}
	if wish := pick(w, "surge", "pinned", "anytime", "", "", "", "", "", "", ""); wish != "" {
		job.SetMeta("nomad_ext_move", wish)
	}
	if wish := w.Random.IntN(40); wish < 6 {
		job.SetMeta("nomad_ext_data", []string{"disposible", "disposable"}[min(wish, 1)])
	}
	return job
}

// awkwardPast leaves a cluster as it may be found on the day.
func awkwardPast(w *sim.World, jobs []*api.Job) {
	node := pick(w, w.Nodes()...)
	switch w.Random.IntN(12) {
	case 0:
		w.SetEligible(node.Name, false)
	case 1:
		node.DiskUsed = 95
	case 2:
		node.PowerOff()
		w.Sleep(pick(w, time.Second, time.Minute))
	case 3:
		w.Run("node-drain-wait", "-guard=false", "-timeout=2m", node.Name)
	case 4:
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Version() > 0 })
		w.Register(secondVersion(pick(w, jobs...)))
	case 5:
		for _, i := range node.Running() {
			i.Sick = true
		}
	}
	w.Sleep(20 * time.Minute)
}

func TestCheckRefusesExactlyTheNodesWhoseDrainIsRefused(t *testing.T) {
	for name, preemption := range map[string]bool{"plain": false, "preemption": true} {
		t.Run(name, func(t *testing.T) {
			sim.Seeds(t, nomad.Config{Preemption: preemption}, checkAgainstDrains)
		})
	}
}

func checkAgainstDrains(w *sim.World) {
	for range pick(w, 2, 3, 3, 4, 5, 6, 10) {
		w.AddNode(nomad.NodeConfig{
			MemoryMB: pick(w, 1024, 2048, 4096, 16384), Datacenter: pick(w, "dc1", "dc1", "dc2"),
			HostVolumes: pick(w, nil, []string{"data"}),
		})
	}
	jobs := make([]*api.Job, 1+w.Random.IntN(6))
	for i := range jobs {
		jobs[i] = awkwardJob(w, fmt.Sprint("job", i))
		w.Register(jobs[i])
		w.Sleep(10 * time.Second)
	}
	awkwardPast(w, jobs)

	report := reportOf(w, w.Run("check", "-json"))
	worst := 0
	for _, node := range w.Nodes() {
		// A drain that comes to a write was not refused, and must leave the cluster as it is for the next.
		p := w.Start("node-drain-wait", node.Name)
		p.BeforeWrite(1, p.Kill)
		refusal := max(p.Wait(), 0)
		if foreseen := report.exitCodeOn(node.Name); (foreseen == 0) != (refusal == 0) {
			w.Errorf("the drain of %s is refused with %d, and check says %d", node.Name, refusal, foreseen)
		}
		worst = max(worst, refusal)
	}
	w.Logf("check exits with %d", report.ExitCode)
	if report.ExitCode != worst {
		w.Errorf("check exits with %d, and the worst drain with %d", report.ExitCode, worst)
	}
}

func TestCheckListsTheWorstJobFirst(t *testing.T) {
	config := sim.Nodes(3)
	config.Servers = 3
	sim.Run(t, config, func(w *sim.World) {
		w.Submit(apart(sim.Service("sound", 2)), sim.System("logs"))
		expectFindings(w, w.Run("check", "-json"), 0)

		accepting := sim.Service("accepting", 1)
		accepting.SetMeta("nomad_ext_move", "anytime")
		w.SubmitOn("n1", sim.Service("alone", 1), sim.Service("bunched", 2), accepting)
		w.Register(pinnedTo("nowhere", "absent"))
		w.Sleep(time.Minute)
		notes := []string{"alone downtime done n1", "absent group-short done", "bunched all-on-one-node done n1"}
		expectFindings(w, w.Run("check", "-json"), 0, notes...)

		w.SubmitOn("n2", stickyDisk(sim.Service("sticky", 1)))
		sticky := []string{"sticky disk-left-behind failed n2", "sticky downtime done n2"}
		expectFindings(w, w.Run("check", "-json"), 1, slices.Concat(sticky, notes)...)

		w.Submit(apart(sim.Service("everywhere", 3)))
		everywhere := []string{"everywhere does-not-fit unplaced n1 n2 n3"}
		expectFindings(w, w.Run("check", "-json"), 2, slices.Concat(sticky, everywhere, notes)...)

		expectFindings(w, w.Run("check", "-json", "sound"), 0)
		expectFindings(w, w.Run("check", "-json", "sticky", "alone"), 1, slices.Concat(sticky, notes[:1])...)
		w.Run("check", "-namespace=defualt").Expect(1, "no namespace")
		w.Run("check", "sound", "stiky").Expect(1, `has the ID "stiky"`)
		w.Run("check", "alone").Expect(0, `nomad_ext_move = "surge"`, `nomad_ext_move = "anytime"`)
		w.Run("check").Expect(2, `nomad_ext_data = "disposable"`, "On n1, n2, n3", "refused on 3 of 3 nodes", "1 server can be spared")
	})
}

func TestCheckDoesNotTakeOneNodeForAnotherWithTheSameGroups(t *testing.T) {
	sim.Run(t, nomad.Config{Nodes: []nomad.NodeConfig{{MemoryMB: 300}, {MemoryMB: 4096}}, Servers: 3}, func(w *sim.World) {
		w.Submit(sim.Service("web", 2))
		expectFindings(w, w.Run("check", "-json"), 2, "web does-not-fit unplaced n2")
	})
}

func TestCheckNotesAShortServiceAndASingleServer(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.Submit(sim.Service("web", 3))
		w.Node("n2").Running()[0].Sick = true
		w.Sleep(5 * time.Minute)
		expectFindings(w, w.Run("check", "-json").Expect(0, "has 2 of 3 up"), 0, "web group-short done n2", "quorum-unprotected done")
	})
}

func TestCheckRefusesOnlyTheHostsOfServersThatCannotBeSpared(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		expectFindings(w, w.Run("check", "-json"), 0)
		w.Server("s3").Stop()
		w.Sleep(time.Minute)
		expectFindings(w, w.Run("check", "-json"), 1, "quorum-short failed s1 s2")
		w.Run("node-drain-wait", "s2").Expect(1, "cannot be spared")
	})
}

func TestCheckIsNotZeroForWhatItCannotSee(t *testing.T) {
	sim.Run(t, nomad.Config{Nodes: sim.Nodes(2).Nodes, ACL: true}, func(w *sim.World) {
		w.Submit(sim.Database("db"))
		as := func(denied ...nomad.Right) *sim.Process {
			p := w.Start("check")
			p.Token = w.NewToken(append(denied, nomad.WriteNodes, nomad.AllocLifecycle, nomad.SubmitJob)...)
			return p
		}
		as().Expect(0)
		as(nomad.PlanJob).Expect(1, "plan-job")
		as(nomad.ReadFS).Expect(1, "read-fs")
		as(nomad.ListJobs).Expect(1, "list-jobs")
		as(nomad.Variables).Expect(1, "nomad-ext/*")
	})
}

func TestCheckOfMoreNodesTakesRequestsInProportion(t *testing.T) {
	const perNode = 10
	for _, nodes := range []int{20, 100} {
		sim.Run(t, sim.Nodes(nodes), func(w *sim.World) {
			for i := range nodes / 5 {
				w.Register(withMemory(sim.Service(fmt.Sprint("job", i), 10), 100+i))
			}
			w.Settle()
			// One node's trials alone are 32 requests.
			if p := w.Run("check").Expect(0); p.Requests > 50+perNode*nodes {
				w.Errorf("%d requests for %d nodes", p.Requests, nodes)
			}
			w.Submit(apart(sim.Service("everywhere", nodes)))
			if p := w.Run("check").Expect(2); p.Requests > 50+(perNode+4)*nodes {
				w.Errorf("%d requests for %d nodes that cannot leave", p.Requests, nodes)
			}
		})
	}
}

func TestAPlanOfManyNodesIsUnsureWhereTheOrderMatters(t *testing.T) {
	const leaving = 20
	for spareMB, want := range map[int]int{300: 2, 1 << 20: 0} {
		sim.Run(t, nomad.Config{Nodes: slices.Repeat([]nomad.NodeConfig{{Class: "old"}}, leaving)}, func(w *sim.World) {
			// The small one may take the only node that has room for the large one.
			w.Submit(withMemory(sim.Service("large", 1), 1000), withMemory(sim.Service("small", 2), 150))
			w.AddNode(nomad.NodeConfig{MemoryMB: 1100})
			w.AddNode(nomad.NodeConfig{MemoryMB: spareMB})
			p := w.Run("node-drain-plan", "-class=old").Expect(want)
			if unsure := strings.Contains(p.Output(), "of 32 trials"); unsure != (want == 2) {
				w.Errorf("with %d MB to spare, unsure is %t", spareMB, unsure)
			}
		})
	}
}

func TestCheckThatIsCutShortIsNotZero(t *testing.T) {
	sim.Run(t, sim.Nodes(40), func(w *sim.World) {
		w.Submit(sim.Service("web", 40))
		p := w.Start("check", "-json")
		w.Until("some nodes to be checked", func() bool { return p.Requests > 130 })
		p.Interrupt()
		report := reportOf(w, p.Expect(1))
		if report.Checked == 0 || report.Checked == 40 {
			w.Errorf("%d nodes were checked", report.Checked)
		}
		w.SubmitOn("n1", pinnedTo("n1", "printer"))
		if report := reportOf(w, w.Run("check", "-json", "-fail-fast").Expect(2)); report.Checked == 40 {
			w.Error("-fail-fast checked every node")
		}
	})
}
