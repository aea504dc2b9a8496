package model

import (
	"cmp"
	"slices"
	"time"
)

// DefaultNamespace is where jobs live unless they say otherwise.
const DefaultNamespace = "default"

// JobKey identifies a job: an ID is unique only within its namespace.
type JobKey struct {
	Namespace string
	ID        string
}

// String names the job, with its namespace unless that is the default one.
func (k JobKey) String() string {
	if k.Namespace == DefaultNamespace {
		return k.ID
	}
	return k.ID + "@" + k.Namespace
}

// Compare orders keys by namespace, then ID.
func (k JobKey) Compare(other JobKey) int {
	return cmp.Or(cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.ID, other.ID))
}

// JobType is a job's scheduler.
type JobType string

// The job types.
const (
	Service  JobType = "service"
	Batch    JobType = "batch"
	System   JobType = "system"
	Sysbatch JobType = "sysbatch"
)

// Finite reports whether jobs of this type end by themselves.
func (t JobType) Finite() bool { return t == Batch || t == Sysbatch }

// PerNode reports whether jobs of this type run once on each node.
func (t JobType) PerNode() bool { return t == System || t == Sysbatch }

// Job is one version of a job.
type Job struct {
	ID               string
	Namespace        string
	Type             JobType
	Version          uint64
	Priority         int `json:",omitempty"`
	Stop             bool
	Stable           bool
	Region           string `json:",omitempty"`
	Multiregion      *struct{ Regions []struct{} }
	VersionTag       *struct{ Name string }
	ParentID         string
	Dispatched       bool
	Periodic         *struct{}
	ParameterizedJob *struct{}
	Datacenters      []string
	NodePool         string
	Meta             Wishes `json:",omitzero"`
	Constraints      []Constraint
	Spreads          []Spread `json:",omitempty"`
	TaskGroups       []*TaskGroup
	SubmitTime       int64
	CreateIndex      uint64
	JobModifyIndex   uint64
	// Outline marks a job that was made up from what a record says of one allocation.
	Outline bool `json:"-"`
}

// GroupSummary counts a group's allocations that ended badly, collected ones included.
type GroupSummary struct{ Failed, Lost int }

// Key identifies the job.
func (j *Job) Key() JobKey { return JobKey{j.Namespace, j.ID} }

// Deploys reports whether Nomad may make a deployment for this version of the job.
func (j *Job) Deploys() bool {
	return slices.ContainsFunc(j.TaskGroups, func(g *TaskGroup) bool { return g.Update.MaxParallel > 0 })
}

// Group finds a task group. A nil job has none.
func (j *Job) Group(name string) *TaskGroup {
	if j == nil {
		return nil
	}
	if i := slices.IndexFunc(j.TaskGroups, func(g *TaskGroup) bool { return g.Name == name }); i >= 0 {
		return j.TaskGroups[i]
	}
	return nil
}

// Wants is how many instances of a group should run: none if the job is
// purged (nil) or stopped, or no longer has the group.
func (j *Job) Wants(group string) int {
	if g := j.Group(group); g != nil && !j.Stop {
		return g.Count
	}
	return 0
}

// IsParent reports whether the job only launches children.
func (j *Job) IsParent() bool {
	return j.Periodic != nil || (j.ParameterizedJob != nil && !j.Dispatched)
}

// StopsLast reports whether a drain holds the job's allocations until all
// others have gone, as it does for system jobs and CSI plugins.
func (j *Job) StopsLast() bool {
	return j.Type == System || slices.ContainsFunc(j.TaskGroups, func(g *TaskGroup) bool {
		return slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.CSIPluginConfig != nil })
	})
}

// TaskGroup is a group's specification.
type TaskGroup struct {
	Name             string
	Count            int
	Meta             Wishes `json:",omitzero"`
	Tasks            []*Task
	EphemeralDisk    EphemeralDisk
	Update           UpdateStrategy
	Migrate          MigrateStrategy
	ReschedulePolicy ReschedulePolicy
	ShutdownDelay    time.Duration
	Volumes          map[string]Volume
	Scaling          *ScalingPolicy
	Services         []ServiceBlock
	Consul           struct{ Cluster, Partition, Namespace string } `json:",omitzero"`
	Constraints      []Constraint
	Spreads          []Spread `json:",omitempty"`
	Networks         []Network
}

// UpdateStrategy says how a deployment judges a group's health.
type UpdateStrategy struct {
	// MaxParallel is 0 for a group that takes no part in deployments.
	MaxParallel     int
	HealthCheck     HealthMethod
	MinHealthyTime  time.Duration
	HealthyDeadline time.Duration
}

// MigrateStrategy says how fast a drain may move a group, and how its health is
// judged outside a deployment.
type MigrateStrategy struct {
	MaxParallel     int
	HealthCheck     HealthMethod
	MinHealthyTime  time.Duration
	HealthyDeadline time.Duration
}

// EphemeralDisk says what happens to a group's local data when it moves.
type EphemeralDisk struct {
	Sticky  bool
	Migrate bool
	SizeMB  int
}

// Lasts reports whether the disk is meant to outlast its allocation.
func (d EphemeralDisk) Lasts() bool { return d.Sticky || d.Migrate }

// ReschedulePolicy says how often Nomad replaces a failed allocation.
type ReschedulePolicy struct {
	Attempts  int
	Interval  time.Duration
	Unlimited bool
}

// Volume is a group's request for a host or CSI volume.
type Volume struct {
	Type       string
	Source     string
	AccessMode string
	ReadOnly   bool
	PerAlloc   bool
}

// ScalingPolicy bounds a group's count, and may hand it to an autoscaler.
type ScalingPolicy struct {
	Enabled bool
	Max     int
}

// ManualHealth reports whether an operator, not Nomad, gives the health status
// inside a deployment.
func (g *TaskGroup) ManualHealth() bool { return g.Update.HealthCheck == HealthManual }

// Task finds a task by name.
func (g *TaskGroup) Task(name string) *Task {
	if i := slices.IndexFunc(g.Tasks, func(t *Task) bool { return t.Name == name }); i >= 0 {
		return g.Tasks[i]
	}
	return nil
}

// ShutdownTime is the longest that Nomad lets the group take to stop. Leaders,
// main tasks and sidecars are stopped one kind after another.
func (g *TaskGroup) ShutdownTime() time.Duration {
	var leader, main, sidecar time.Duration
	for _, t := range g.Tasks {
		phase := &main
		if t.Leader {
			phase = &leader
		} else if !t.Main() {
			phase = &sidecar
		}
		*phase = max(*phase, t.ShutdownDelay+t.KillTimeout)
	}
	return g.ShutdownDelay + leader + main + sidecar
}

// Task is a task's specification.
type Task struct {
	Name            string
	Driver          string
	Services        []ServiceBlock
	Constraints     []Constraint
	Resources       Resources
	Leader          bool
	Lifecycle       *Lifecycle
	KillTimeout     time.Duration
	ShutdownDelay   time.Duration
	Templates       []struct{ DestPath string }
	Artifacts       []struct{}
	DispatchPayload *struct{ File string }
	CSIPluginConfig *struct{ ID, Type string }
}

// Lifecycle makes a task run before, beside or after the main ones.
type Lifecycle struct {
	Hook    string
	Sidecar bool
}

// Main reports whether the task is the group's real work.
func (t *Task) Main() bool { return t.Lifecycle == nil || t.Lifecycle.Hook == "" }

// LongLived reports whether the task runs for as long as its allocation does.
func (t *Task) LongLived() bool { return t.Main() || t.Lifecycle.Sidecar }

// VariableKey identifies a Nomad variable that a job reads.
type VariableKey struct{ Namespace, Path string }

// DistinctJobs sorts jobs, and drops repeats.
func DistinctJobs(lists ...[]JobKey) []JobKey {
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(lists...)), JobKey.Compare))
}
