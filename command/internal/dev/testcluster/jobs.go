package testcluster

import (
	"time"

	"github.com/hashicorp/nomad/api"
)

const (
	idleScript     = "exec sleep 3600"
	minHealthyTime = 500 * time.Millisecond
)

// ServiceJob returns a service whose allocations are healthy after half a
// second. Like every job here, it has one group "g" with one task "main".
func ServiceJob(id string, count int) *api.Job {
	job := newJob(id, api.JobTypeService, idleScript)
	group := job.TaskGroups[0]
	group.Count = &count
	group.Update = quickUpdate(max(count, 1))
	group.Migrate = &api.MigrateStrategy{
		HealthCheck:    new("task_states"),
		MinHealthyTime: new(minHealthyTime),
	}
	return job
}

// BatchJob returns a batch job that runs a shell script.
func BatchJob(id, script string) *api.Job { return newJob(id, api.JobTypeBatch, script) }

// SystemJob returns a system job that idles on every node.
func SystemJob(id string) *api.Job {
	job := newJob(id, api.JobTypeSystem, idleScript)
	// Nomad 1.11 gives system jobs a deployment, which by default takes ten seconds.
	job.TaskGroups[0].Update = quickUpdate(slots)
	return job
}

// SysbatchJob returns a job that runs a shell script once on every node.
func SysbatchJob(id, script string) *api.Job { return newJob(id, api.JobTypeSysbatch, script) }

// ShellTask returns a small task that runs a script. Nomad expands ${...} in
// the script before the shell sees it.
func ShellTask(name, script string) *api.Task {
	return &api.Task{
		Name:        name,
		Driver:      "raw_exec",
		Config:      map[string]any{"command": "/bin/sh", "args": []string{"-c", script}},
		Resources:   &api.Resources{CPU: new(20), MemoryMB: new(32)},
		LogConfig:   &api.LogConfig{MaxFiles: new(1), MaxFileSizeMB: new(1)},
		KillTimeout: new(5 * time.Second),
	}
}

// Prestart returns a task that must finish before the group's main tasks start.
func Prestart(name, script string) *api.Task {
	task := ShellTask(name, script)
	task.Lifecycle = &api.TaskLifecycle{Hook: api.TaskLifecycleHookPrestart}
	return task
}

func quickUpdate(parallel int) *api.UpdateStrategy {
	return &api.UpdateStrategy{
		MaxParallel:    &parallel,
		HealthCheck:    new("task_states"),
		MinHealthyTime: new(minHealthyTime),
	}
}

func newJob(id, jobType, script string) *api.Job {
	return &api.Job{
		ID:          new(id),
		Name:        new(id),
		Type:        new(jobType),
		Datacenters: []string{"dc1"},
		TaskGroups: []*api.TaskGroup{{
			Name:          new("g"),
			Count:         new(1),
			RestartPolicy: &api.RestartPolicy{Attempts: new(0), Mode: new("fail")},
			EphemeralDisk: &api.EphemeralDisk{SizeMB: new(10)},
			Tasks:         []*api.Task{ShellTask("main", script)},
		}},
	}
}
