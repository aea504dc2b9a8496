package nomad

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// reportDelay is how long a client collects changes before it tells the servers.
const reportDelay = 100 * time.Millisecond

// Instance is an allocation on its client, as it really is.
type Instance struct {
	ID, Name, Namespace, Job, Group string
	Node                            *Node
	Behaviour

	record *allocation
	// version is the one that the client last heard of.
	version *api.Job
	phase   phase
	// turn counts the changes of phase, each of which voids the steps that were to come.
	turn int
	// alive is set while its processes exist, and started is when they began.
	alive   bool
	started time.Time
	// crashes counts those that the restart policy has seen.
	crashes int
	// state is that of each of its tasks.
	state     taskState
	unsent    bool
	forgotten bool
	health    healthWatch
	disk      disk
}

// Behaviour is how an instance's tasks act. A test may change it at any time.
type Behaviour struct {
	// StartTime passes before the tasks start, and Warmup after that before they answer.
	StartTime, Warmup time.Duration
	// StopTime is how long they take to obey a signal, whatever their kill_timeout.
	StopTime time.Duration
	// CopyTime is how long the copy of a migrating disk takes.
	CopyTime time.Duration
	// Sick tasks run, but do not answer, and fail their checks.
	Sick bool
	// RunFor, unless 0, is how long after each start the tasks exit with ExitCode.
	RunFor   time.Duration
	ExitCode int
}

type phase int

const (
	// waiting is for the previous allocation to end.
	waiting phase = iota
	starting
	running
	// restoring is from a loss of power until the agent has heard from the servers.
	restoring
	stopping
	over
)

// Behave has f called for each instance that is made from now on, to set its Behaviour.
func (c *Cluster) Behave(f func(*Instance)) { c.behaviours = append(c.behaviours, f) }

// Instances lists all that there have ever been of a job, the oldest first.
func (c *Cluster) Instances(job string) []*Instance {
	return where(c.instances, func(i *Instance) bool { return i.Job == job })
}

// Running lists the instances of a job whose processes exist.
func (c *Cluster) Running(job string) []*Instance {
	return where(c.Instances(job), (*Instance).Running)
}

// Serving counts the instances of a job that would answer a user.
func (c *Cluster) Serving(job string) (count int) {
	for _, i := range c.instances {
		if i.Job == job && i.Serving() {
			count++
		}
	}
	return count
}

// Running lists the instances whose processes exist on the machine.
func (n *Node) Running() []*Instance { return where(n.instances(), (*Instance).Running) }

func (n *Node) instances() []*Instance {
	return where(n.cluster.instances, func(i *Instance) bool { return i.Node == n && (!i.forgotten || i.alive) })
}

// Running reports whether the instance's processes exist.
func (i *Instance) Running() bool { return i.alive }

// Serving reports whether the instance would answer a user.
func (i *Instance) Serving() bool { return i.answers() && !i.Node.silent }

func (i *Instance) answers() bool {
	return i.alive && i.phase == running && !i.Sick && time.Since(i.started) >= i.Warmup
}

// Version is that of the job, as far as the client knows.
func (i *Instance) Version() uint64 { return *i.version.Version }

func (i *Instance) group() *api.TaskGroup { return i.version.LookupTaskGroup(i.Group) }

// pull brings a client in line with what the servers want of it.
func (n *Node) pull() {
	if !n.connected() {
		return
	}
	for _, a := range n.cluster.allocations {
		if a.NodeID == n.ID && a.instance == nil && !a.ended() {
			n.receive(a)
		}
	}
	for _, i := range n.instances() {
		i.follow()
	}
}

func (n *Node) receive(a *allocation) {
	i := &Instance{
		ID: a.ID, Name: a.Name, Namespace: a.Namespace, Job: a.JobID, Group: a.TaskGroup, Node: n, record: a, version: a.Job,
		Behaviour: Behaviour{StartTime: 200 * time.Millisecond, StopTime: 200 * time.Millisecond, CopyTime: 300 * time.Millisecond},
		state:     taskState{State: "pending"},
	}
	a.instance = i
	n.cluster.instances = append(n.cluster.instances, i)
	for _, behave := range n.cluster.behaviours {
		behave(i)
	}
	i.state.Events = []taskEvent{{Type: "Received", Time: n.now().UnixNano(), DisplayMessage: "Task received by client"}}
	i.buildDisk()
}

// follow acts on the servers' record of an instance.
func (i *Instance) follow() {
	c := i.Node.cluster
	a := i.record
	if find(c.allocations, i.ID) == nil {
		i.stop()
		i.forgotten = true
		i.deleteDisk()
		return
	}
	previous := find(c.allocations, a.PreviousAllocation)
	switch {
	case a.dismissed():
		i.stop()
	case i.phase == waiting && (previous == nil || previous.ended()):
		i.enter(starting)
		i.inherit(previous, i.setUp)
	case i.phase == restoring:
		i.enter(starting)
		i.setUp()
	case i.version != a.Job:
		i.version = a.Job
		if i.health.begun && i.health.deployment != a.DeploymentID {
			i.watchHealth()
		}
	}
}

func (i *Instance) enter(next phase) {
	i.phase = next
	i.turn++
}

// step has the agent do something after a while, unless the phase has changed by then.
func (i *Instance) step(d time.Duration, f func()) { i.Node.cluster.soon(d, i.inTurn(f)) }

func (i *Instance) inTurn(f func()) func() {
	turn := i.turn
	return i.Node.byAgent(func() {
		if turn == i.turn {
			f()
		}
	})
}

// byAgent makes a function wait for an agent that is stopped.
func (n *Node) byAgent(f func()) func() {
	return func() {
		if n.agentUp {
			f()
		} else {
			n.overdue = append(n.overdue, f)
		}
	}
}

func (i *Instance) note(event taskEvent) {
	event.Time = i.Node.now().UnixNano()
	i.state.Events = lastTen(i.state.Events, event)
	i.changed()
}

func (i *Instance) changed() {
	if !i.unsent {
		i.unsent = true
		i.Node.cluster.soon(reportDelay, i.report)
	}
}

// report tells the servers of changes, if they can be reached.
func (i *Instance) report() {
	c := i.Node.cluster
	if !i.unsent || !i.Node.connected() || find(c.allocations, i.ID) == nil || i.forgotten {
		return
	}
	i.unsent = false
	status := i.state.State
	switch {
	case i.state.Failed:
		status = api.AllocClientStatusFailed
	case i.phase == over:
		status = api.AllocClientStatusComplete
	}
	tasks := map[string]taskState{}
	for _, task := range i.group().Tasks {
		tasks[task.Name] = i.state
	}
	verdict := i.health.verdict
	if i.health.deployment != i.record.DeploymentID {
		verdict = nil
	}
	c.takeReport(i.record, status, tasks, verdict)
}

func (i *Instance) setUp() {
	i.note(taskEvent{Type: "Task Setup", DisplayMessage: "Building Task Directory"})
	if !i.health.begun {
		i.watchHealth()
	}
	i.step(2*time.Millisecond, func() {
		i.buildTaskDirectories()
		i.step(i.StartTime, i.start)
	})
}

func (i *Instance) start() {
	i.enter(running)
	i.alive = true
	i.started = time.Now()
	i.state.State = "running"
	i.state.StartedAt = i.Node.now()
	i.note(taskEvent{Type: "Started", DisplayMessage: "Task started by client"})
	i.writeData()
	i.runChecks()
	i.reconsiderHealth()
	if i.RunFor > 0 {
		turn := i.turn
		i.Node.cluster.After(i.RunFor, func() {
			if turn == i.turn {
				i.Exit(i.ExitCode)
			}
		})
	}
}

// Exit ends the running tasks by their own doing. The restart policy decides what follows.
func (i *Instance) Exit(code int) {
	if i.phase != running {
		return
	}
	i.enter(starting)
	i.alive = false
	i.step(time.Millisecond, func() {
		i.note(taskEvent{Type: "Terminated", ExitCode: code})
		policy := i.group().RestartPolicy
		i.crashes++
		switch {
		case code == 0 && *i.version.Type == api.JobTypeBatch:
			i.end()
		case i.crashes > *policy.Attempts && *policy.Mode == api.RestartPolicyModeFail:
			i.note(taskEvent{Type: "Not Restarting", DisplayMessage: "Policy allows no restarts"})
			i.state.Failed = true
			i.giveVerdict(false)
			i.end()
		default:
			i.restart(*policy.Delay)
		}
	})
}

func (i *Instance) restart(delay time.Duration) {
	i.state.State = "pending"
	i.state.Restarts++
	i.note(taskEvent{Type: "Restarting"})
	i.reconsiderHealth()
	i.Node.cluster.After(delay, i.inTurn(func() { i.step(i.StartTime, i.start) }))
}

// stop obeys the servers. The instance leaves its service at once, and runs on for
// its shutdown_delay and StopTime.
func (i *Instance) stop() {
	if i.phase >= stopping {
		return
	}
	i.enter(stopping)
	if !i.alive {
		i.step(time.Millisecond, i.end)
		return
	}
	i.step(valueOf(i.group().ShutdownDelay), func() {
		i.note(taskEvent{Type: "Killing", DisplayMessage: "Sent interrupt"})
		i.step(i.StopTime, func() {
			i.note(taskEvent{Type: "Terminated", ExitCode: -1, Signal: 2})
			i.note(taskEvent{Type: "Killed", DisplayMessage: "Task successfully killed"})
			i.end()
		})
	})
}

func (i *Instance) end() {
	i.enter(over)
	i.alive = false
	i.state.State = "dead"
	i.state.FinishedAt = i.Node.now()
	i.changed()
	if i.Node.DiskUsed > fullDisk {
		i.deleteDisk()
	}
}

func (i *Instance) losePower() {
	i.alive = false
	if i.phase != waiting && i.phase != over {
		i.enter(restoring)
	}
}

// forget is the end of an instance whose machine is wiped.
func (i *Instance) forget() {
	i.enter(over)
	i.forgotten = true
	i.deleteDisk()
}

// putRestart answers when the old processes are dead. The results of checks stay
// as they were, and so does the verdict.
func (i *Instance) putRestart(r *request) reply {
	var body api.AllocationRestartRequest
	// The body is optional.
	_ = json.Unmarshal(r.Body, &body)
	switch {
	case body.TaskName != "" && !i.hasTask(body.TaskName):
		return fail("Could not find task runner for task: %s", body.TaskName)
	case body.TaskName != "" && i.phase != running:
		return fail("Task not running")
	case i.phase != running:
		return reply{value: object{}}
	}
	i.enter(starting)
	i.note(taskEvent{Type: "Restart Signaled", DisplayMessage: "User requested running tasks to restart"})
	takes := valueOf(i.group().ShutdownDelay) + i.StopTime
	i.Node.cluster.After(takes, i.inTurn(func() {
		i.alive = false
		i.note(taskEvent{Type: "Terminated", ExitCode: -1, Signal: 2})
		i.restart(0)
	}))
	return reply{value: object{}, takes: takes}
}

func (i *Instance) hasTask(name string) bool {
	return slices.ContainsFunc(i.group().Tasks, func(task *api.Task) bool { return task.Name == name })
}

// putSignal notes a signal, which the tasks ignore.
func (i *Instance) putSignal(r *request) reply {
	var body api.AllocSignalRequest
	if err := json.Unmarshal(r.Body, &body); err != nil {
		return fail("%v", err)
	}
	switch {
	case body.Task != "" && !i.hasTask(body.Task):
		return fail("Task not found")
	case i.phase != running:
		return fail("Task not running")
	}
	i.note(taskEvent{Type: "Signaling", DisplayMessage: "Task being sent a signal"})
	return reply{value: object{}}
}

// getStats measures nothing. It shows only that the client has the allocation, ended or not.
func (i *Instance) getStats(*request) reply {
	return reply{value: object{"Tasks": object{}, "Timestamp": 0}}
}

// getLogs gives nothing, which is what the tasks print.
func (i *Instance) getLogs(*request) reply { return reply{} }
