package chaos

import (
	"fmt"
	"path/filepath"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// release is a version of a job. The main task of a broken one fails as it starts.
type release struct {
	version int
	broken  bool
}

// latch is the file that lets a job's batch work finish.
func (r *run) latch(j *job) string { return filepath.Join(r.cluster.Dir, "latch-"+j.id) }

// poison is the file that makes every main task of a job fail as it starts.
func (r *run) poison(j *job) string { return filepath.Join(r.cluster.Dir, "poison-"+j.id) }

func (r *run) jobSpec(j *job, version release) *api.Job {
	spec := &api.Job{ID: &j.id, Name: &j.id, Namespace: &j.namespace, Type: &j.kind, Datacenters: []string{"dc1"}}
	if j.tied {
		spec.Constrain(api.NewConstraint("${node.unique.name}", "=", r.victim().Name))
	}
	if j.spread {
		spec.Constrain(api.NewConstraint("", api.ConstraintDistinctHosts, "true"))
	}
	for _, g := range j.groups {
		spec.AddTaskGroup(r.groupSpec(j, g, version))
	}
	meta := map[string]string{}
	if j.asksToMove() {
		meta["nomad_ext_move"] = string(j.move)
	}
	if j.disposable {
		meta["nomad_ext_data"] = "disposable"
	}
	if !j.inGroups {
		spec.Meta = meta
		return spec
	}
	for _, g := range spec.TaskGroups {
		g.Meta = meta
	}
	return spec
}

func (r *run) groupSpec(j *job, g *group, version release) *api.TaskGroup {
	spec := api.NewTaskGroup(g.name, g.count)
	spec.Tasks = r.taskSpecs(j, g, version)
	spec.ShutdownDelay = &g.shutdownDelay
	spec.EphemeralDisk = &api.EphemeralDisk{Sticky: new(g.disk || g.sticky), Migrate: &g.disk, SizeMB: new(20)}
	spec.RestartPolicy = &api.RestartPolicy{
		Attempts: &g.restarts, Delay: new(300 * time.Millisecond), Interval: new(time.Hour), Mode: new("fail"),
	}
	if !j.onEveryNode() {
		spec.ReschedulePolicy = g.reschedulePolicy()
	}
	if r.isCapped(j) {
		spec.MaxRunDuration = new(10 * time.Second)
	}
	switch {
	case g.disconnect && r.cluster.AtLeast("1.8"):
		spec.Disconnect = &api.DisconnectStrategy{
			LostAfter: new(forever), Replace: new(true), Reconcile: new(api.ReconcileOptionKeepOriginal),
		}
	case g.away == crashes || r.scenario.has(poisoned) || r.scenario.has(brokenVersion):
		// Nomad 1.6 reschedules a group that may disconnect without end, whatever its policy.
	case g.disconnect:
		spec.MaxClientDisconnect = new(forever) //nolint:staticcheck // Nomad before 1.8 has no other way.
	}
	if j.isBatch() {
		return spec
	}

	healthCheck := "task_states"
	if g.checks {
		healthCheck = "checks"
	}
	spec.Services = r.checks.services(j, g)
	// Without a progress deadline, a deployment fails with its first unhealthy allocation.
	spec.Update = &api.UpdateStrategy{
		MaxParallel: new(3), HealthCheck: &healthCheck, MinHealthyTime: new(firstHealth), ProgressDeadline: new(time.Duration(0)),
	}
	switch {
	case g.noUpdates:
		spec.Update = &api.UpdateStrategy{MaxParallel: new(0), HealthCheck: &healthCheck, MinHealthyTime: new(firstHealth)}
	case g.canary:
		spec.Update.Canary = new(1)
	}
	if j.kind == api.JobTypeService {
		spec.Migrate = &api.MigrateStrategy{MaxParallel: &g.maxParallel, HealthCheck: &healthCheck, MinHealthyTime: &g.settling}
	}
	if g.away == sick {
		spec.Migrate.HealthyDeadline = new(sickDeadline)
	}
	return spec
}

func (g *group) reschedulePolicy() *api.ReschedulePolicy {
	policy := &api.ReschedulePolicy{
		Attempts: new(0), Unlimited: new(g.retry == always),
		Delay: &g.retryDelay, DelayFunction: new("constant"), Interval: new(time.Hour),
	}
	if g.retry == once {
		policy.Attempts = new(1)
	}
	return policy
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f", d.Seconds()) }

func (r *run) taskSpecs(j *job, g *group, version release) []*api.Task {
	var tasks []*api.Task
	add := func(name string, lasts time.Duration, lifecycle *api.TaskLifecycle) *api.Task {
		task := testcluster.ShellTask(name, "")
		task.Config["args"] = []string{filepath.Join(r.scripts, "task.sh")}
		task.Lifecycle = lifecycle
		task.Leader = g.leader == name
		// A log collector is a Nomad process of its own, and doubles a task's cost.
		task.LogConfig.Disabled = new(true)
		task.KillTimeout = new(3 * time.Second)
		task.Env = map[string]string{
			"JOURNAL": r.journal.path, "NODE": "${node.unique.name}",
			"FIRST_NODE": r.victim().Name, "VERSION": strconv.Itoa(version.version),
			"LASTS": seconds(lasts), "ENDS": string(finished), "STOPPING": "0",
		}
		tasks = append(tasks, task)
		return task
	}

	main := add(mainTask, forever, nil)
	main.Env["STOPPING"] = seconds(g.stopping)
	main.Env["POISON"] = r.poison(j)
	main.KillTimeout = new(g.stopping + 3*time.Second)
	if g.disk {
		main.Env["DISK"] = "yes"
	}
	if j.isBatch() {
		main.Env["LATCH"] = r.latch(j)
	}
	if j.oversize {
		main.Resources.MemoryMB = new(smallNodeMB + 1)
	}
	if version.broken {
		main.Env["LASTS"] = "0"
		main.Env["ENDS"] = string(crashed)
	}
	if g.away == crashes {
		main.Env["LASTS_AWAY"] = "0"
		main.Env["ENDS_AWAY"] = string(crashed)
	}
	if g.init {
		task := add(initTask, 100*time.Millisecond, &api.TaskLifecycle{Hook: api.TaskLifecycleHookPrestart})
		task.Env["LASTS_AWAY"] = map[away]string{slow: "2.5", stuck: seconds(forever)}[g.away]
	}
	if g.proxy {
		add(proxyTask, forever, &api.TaskLifecycle{Hook: api.TaskLifecycleHookPrestart, Sidecar: true})
	}
	if g.helper {
		add(helperTask, forever, nil)
	}
	if g.notify {
		add(notifyTask, 100*time.Millisecond, &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststart})
	}
	if g.backup != noBackup {
		task := add(backupTask, 700*time.Millisecond, &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststop})
		if g.backup == longBackup && (!j.capped || r.isCapped(j)) {
			task.Env["LASTS"] = "16"
		}
		if g.backup == failingBackup {
			task.Env["ENDS"] = string(crashed)
		}
	}
	return tasks
}

func (r *run) isCapped(j *job) bool { return j.capped && r.cluster.AtLeast("2.0.3") }
