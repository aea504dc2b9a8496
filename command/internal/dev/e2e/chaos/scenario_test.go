package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// plot is which commands a seed runs, and which of them meet its events and faults.
type plot string

const (
	// A drain, then a restore.
	drainPlot plot = "drain"
	// Two nodes are drained at once.
	twinPlot plot = "two drains"
	// A drain is interrupted as soon as it stops something, and the node restored at once.
	hastyPlot plot = "hasty restore"
	// A drain, then a restore that meets the events and faults.
	restorePlot plot = "restore"
	// job-wait for every job, and alloc-wait for an allocation of each.
	waitPlot plot = "waits"
	// Each of these is run again if it does not give 0.
	rollPlot      plot = "roll"
	rebootPlot    plot = "reboots"
	restartPlot   plot = "restart"
	rebalancePlot plot = "rebalance"
	serverPlot    plot = "server roll"
	// Two commands of any kind run at once.
	rivalPlot plot = "rivals"
)

// address is how the command line names the node.
type address string

const (
	byName      address = "name"
	byID        address = "ID"
	byPrefix    address = "ID prefix"
	byShortName address = "short host name"
)

// drainFlags is how a drain is asked for.
type drainFlags struct {
	deadline  string
	address   address
	preflight bool
	// With neither of these, it is Nomad's own drain.
	guard, regardless bool
	// attach has somebody else begin the drain.
	attach bool
}

// hurried reports whether Nomad is to stop what has not moved within the run.
func (f drainFlags) hurried() bool {
	return !f.guard && (f.deadline == "-force" || f.deadline == "-deadline=2s")
}

// allocWait is what alloc-wait is asked about a job's first allocation.
type allocWait struct {
	until  string
	follow bool
}

// scenario is all that a seed decides. Nomad's timing is not among it, and the
// oracle is told only what was done, never what should come of it.
type scenario struct {
	seed  uint64
	plot  plot
	jobs  []*job
	drain drainFlags
	waits map[*job]allocWait
	// crowded leaves the jobs no other node to go to.
	crowded bool
	// history comes before the commands, and events while they run.
	history, events []event
	faults          []fault
	quirks          []quirk
	// entry chooses the agent that the commands talk to.
	entry int
	// operations run side by side.
	operations []operation
	rollFlags  []string
	// sharedHosts has a server on each client's host.
	sharedHosts bool
	access      access
	skew        skew
	kill        fatalWrite
	// collectsBetween has Nomad collect its garbage between a command's two runs.
	collectsBetween bool
}

func newScenario(seed uint64) *scenario {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	s := &scenario{seed: seed, entry: d.random.IntN(12), crowded: d.oneIn(6), waits: map[*job]allocWait{}}
	s.plot = pick(d, drainPlot, drainPlot, drainPlot, drainPlot, drainPlot, drainPlot, drainPlot, drainPlot, drainPlot,
		twinPlot, twinPlot, hastyPlot, restorePlot, waitPlot, waitPlot, rollPlot, rollPlot, rollPlot, rebootPlot, rebootPlot,
		restartPlot, restartPlot, restartPlot, rebalancePlot, rebalancePlot, serverPlot, rivalPlot, rivalPlot, rivalPlot)
	s.chooseOperations(d)
	s.addJobs(d)
	s.chooseDrain(d)
	if s.plot.isOperation() {
		s.simplify(d)
		s.addOperationTrouble(d)
	} else {
		s.addHistory(d)
		s.addEvents(d)
	}
	s.addFaults(d)
	for _, j := range s.jobs {
		wait := allocWait{
			until: pick(d, "running", "healthy", "healthy", "stopped"), follow: j.kind == api.JobTypeService && d.oneIn(2),
		}
		if j.isBatch() {
			wait.until = pick(d, "complete", "complete", "stopped")
		}
		wait.follow = wait.follow && wait.until != "stopped"
		s.waits[j] = wait
	}
	s.sharpen(d)
	// What leaves the API before the command first looks cannot be known to it.
	if s.has(jobPurged) || s.has(collected) {
		s.drain.attach = false
	}
	// No command can keep a quorum that a host's death ends as it exits.
	if s.sharedHosts {
		s.events = slices.DeleteFunc(s.events, func(e event) bool { return e.kind == hostDies })
	}
	s.addMishaps(d)
	return s
}

// sharpen brings together what only matters together, and would seldom meet by chance.
func (s *scenario) sharpen(d dice) {
	switch s.plot {
	case drainPlot:
		s.sharpenDrain(d)
	case waitPlot:
		s.sharpenWait(d)
	default:
	}
}

func (s *scenario) sharpenDrain(d dice) {
	lead := s.jobs[0]
	switch {
	case s.drain.attach && s.drain.hurried():
		// A deadline shows only on work that would not end without it.
		j := newJob(d, fmt.Sprintf("batch-%d-%d", s.seed, len(s.jobs)), api.JobTypeBatch)
		j.endless = true
		s.jobs = append(s.jobs, j)
	case len(s.history) > 1 && s.history[0].kind == newVersion && !s.crowded:
		// The canary starts beside the instance that it is to replace.
		lead.groups[0].noUpdates = false
		if lead.groups[0].retry == never {
			lead.groups[0].disk = false
			s.history[1].unsettled = false
		}
		s.history = slices.Concat([]event{{kind: roomGoes, unsettled: true}}, s.history, []event{{kind: roomComes, unsettled: true}})
	case len(s.history) > 0 && s.history[len(s.history)-1].unsettled && d.oneIn(4):
		// A replacement that is due has nowhere to go.
		s.crowded = true
	case s.drain.guard && s.isFreeToMove(lead) && d.oneIn(3):
		// A floor shows only in a group that moves in waves, and whose replacements are bad.
		lead.groups[0].count = 3
		lead.groups[0].maxParallel = 1
		lead.groups[0].behave(pick(d, sick, sick, crashes, slow))
	}
}

func (s *scenario) sharpenWait(d dice) {
	lead := s.jobs[0]
	switch {
	case lead.kind == api.JobTypeBatch && d.oneIn(2):
		s.events = slices.Insert(s.events, 0, event{kind: jobStopped, job: lead, after: d.upTo(time.Second)})
		// Nomad stops a leader first, so the other tasks seem to have ended because of it.
		if d.oneIn(2) {
			lead.groups[0].proxy = true
			lead.groups[0].helper = false
			lead.groups[0].leader = proxyTask
		}
	case lead.kind == api.JobTypeService && len(s.history) == 0 && d.oneIn(3):
		s.history = s.with(nil, d, disconnects)
		lead.groups[0].disconnect = true
		lead.groups[0].retry = once
		s.faults = slices.DeleteFunc(s.faults, func(f fault) bool { return !slices.Contains(proxyFaults, f.kind) })
	}
}

// isFreeToMove reports whether a drain will find the job whole, and room for it.
func (s *scenario) isFreeToMove(j *job) bool {
	hindered := slices.ContainsFunc([]eventKind{taskFails, jobStopped, jobPurged, pipeOnDisk, disconnects}, s.has)
	return !hindered && s.drain.address != byShortName && !s.crowded && !j.spread && !j.tied
}

func (s *scenario) addJobs(d dice) {
	const service, system, batch = api.JobTypeService, api.JobTypeSystem, api.JobTypeBatch
	kinds := []string{service}
	switch s.plot {
	case hastyPlot:
		kinds[0] = batch
	case restorePlot:
		kinds[0] = system
	case waitPlot:
		kinds[0] = pick(d, service, service, batch, system)
	default:
	}
	for range pick(d, 0, 1, 1, 1, 2) {
		kinds = append(kinds, pick(d, service, service, service, system, system, batch, batch, batch, api.JobTypeSysbatch))
	}
	for i, kind := range kinds {
		s.jobs = append(s.jobs, newJob(d, fmt.Sprintf("%s-%d-%d", kind, s.seed, i), kind))
	}
	lead := s.jobs[0]
	switch s.plot {
	case hastyPlot:
		lead.endless = true
		lead.groups[0].stopping = 4 * time.Second
	case twinPlot:
		lead.spread = true
		lead.tied = false
		lead.groups = lead.groups[:1]
		lead.groups[0].count = 2
		lead.groups[0].behave(well)
		lead.move = pick(d, usual, usual, pinned)
	default:
	}
}

func (s *scenario) chooseDrain(d dice) {
	s.drain = drainFlags{
		deadline: pick(d, "-deadline=1h", "-deadline=1h", "-no-deadline", "-deadline=2s", "-force"),
		address: pick(d, byName, byName, byName, byName, byName, byName,
			byID, byID, byID, byID, byPrefix, byPrefix, byPrefix, byShortName),
		preflight: d.oneIn(3),
		attach:    d.oneIn(5),
	}
	if s.plot == hastyPlot || s.plot == restorePlot {
		s.drain = drainFlags{deadline: "-force", address: byName}
	}
	if s.plot == twinPlot {
		s.drain.address = byID
	}
	if s.sharedHosts && s.drain.address == byShortName {
		s.drain.address = byName
	}
	switch {
	case s.plot == hastyPlot || s.plot == restorePlot:
	case s.plot.isOperation():
		s.drain = drainFlags{address: byID, preflight: true, guard: true}
	case s.sharedHosts || !d.oneIn(3):
		s.drain = drainFlags{address: s.drain.address, preflight: true, guard: true}
		if slices.ContainsFunc(s.jobs, func(j *job) bool { return j.endless }) && !d.oneIn(3) {
			s.drain.deadline = "-deadline=" + guardDeadline.String()
		}
	case d.oneIn(3):
		s.drain = drainFlags{address: s.drain.address, preflight: true, regardless: true}
	}
}

// guardDeadline is that of a guarded drain which is to give up on batch work.
const guardDeadline = 4 * time.Second

// histories are the runs of events that may come before a command.
var histories = [][]eventKind{
	{taskFails}, {cordon}, {cordon, taskFails}, {cordon, taskFails}, {cordon, newVersion},
	{newVersion}, {newVersion, taskFails}, {brokenVersion}, {checkFails},
	{disconnects}, {workFinishes}, {jobStopped}, {socketOnDisk}, {pipeOnDisk},
	{checkFails}, {hostDies}, {hostDies}, {poisoned},
}

func (s *scenario) addHistory(d dice) {
	if s.plot == hastyPlot || d.oneIn(4) {
		return
	}
	kinds := slices.Clone(pick(d, histories...))
	if s.plot != drainPlot && (kinds[0] == hostDies || kinds[0] == poisoned) {
		return
	}
	if s.plot == waitPlot && d.oneIn(3) {
		kinds = []eventKind{pick(d, checkFails, checkFails, disconnects, jobStopped, nodeDrained)}
	}
	if d.oneIn(7) {
		kinds = append(kinds, collected)
	}
	for _, kind := range kinds {
		s.history = s.with(s.history, d, kind)
	}
}

func (s *scenario) addEvents(d dice) {
	kinds := map[plot][]eventKind{
		drainPlot: {
			taskFails, taskFails, replacementFails, checkFails, newVersion, brokenVersion, jobStopped, jobPurged, jobPurged,
			collected, collected, collected, hostDies, spareDrained, disconnects, drainCanceled, signalled,
		},
		twinPlot:    {taskFails, collected},
		restorePlot: {collected, newVersion, jobStopped},
		waitPlot:    {taskFails, taskFails, checkFails, jobStopped, jobPurged, collected, nodeDrained, cordon, signalled},
	}[s.plot]
	for range pick(d, 0, 0, 1, 1, 1, 2) {
		if len(kinds) > 0 {
			s.events = s.with(s.events, d, pick(d, kinds...))
		}
	}
	if s.crowded && s.plot == drainPlot && d.oneIn(3) {
		s.events = s.with(s.events, d, roomComes)
	}
	s.finishBatchWork(d)
}

func (s *scenario) finishBatchWork(d dice) {
	for _, j := range s.jobs {
		if j.isBatch() && !j.endless {
			s.events = append(s.events, event{kind: workFinishes, job: j, after: d.upTo(time.Second)})
		}
	}
}

// with adds an event, for the first job that it can befall, and gives that job what
// the event needs. If there is no such job, it adds nothing.
func (s *scenario) with(events []event, d dice, kind eventKind) []event {
	e := event{kind: kind, after: d.upTo(1500 * time.Millisecond), unsettled: kind == taskFails && !d.oneIn(3)}
	if kind == collected {
		e.after = d.upTo(5 * time.Second)
		e.onCue = d.oneIn(3)
	}
	if !s.allows(kind) {
		return events
	}
	if kind.needsJob() {
		e.job = first(s.jobs, kind.befalls)
		if e.job == nil {
			return events
		}
	}
	s.prepareFor(&e, d)
	if kind == pipeOnDisk && s.plot != drainPlot {
		return events
	}
	return append(events, e)
}

// prepareFor changes the scenario so that an event will matter.
func (s *scenario) prepareFor(e *event, d dice) {
	switch kind := e.kind; kind {
	case taskFails:
		s.prepareForFailure(e.job, d)
	case checkFails:
		e.job.groups[0].checks = true
	case socketOnDisk, pipeOnDisk:
		e.job.groups[0].disk = true
		// Nomad's copy never ends with a pipe, so nothing but a refusal can come of it.
		s.drain.preflight = s.drain.preflight || kind == pipeOnDisk
		s.drain.attach = s.drain.attach && kind != pipeOnDisk
	case hostDies:
		s.prepareForDeath(d)
	case brokenVersion, poisoned:
		for _, g := range e.job.groups {
			g.limitRetries()
		}
	case newVersion:
		g := e.job.groups[0]
		g.canary = e.job.kind == api.JobTypeService && !d.oneIn(3)
		if g.canary && g.away == well && !e.job.spread {
			g.behave(slow)
		}
	case jobPurged:
		if s.plot == drainPlot && d.oneIn(2) {
			e.job.groups[0].backup = longBackup
			e.onCue = true
		}
	case disconnects:
		for _, j := range s.jobs {
			j.groups[0].disconnect = j.kind == api.JobTypeService && !d.oneIn(4)
		}
	default:
	}
}

func (s *scenario) prepareForDeath(d dice) {
	// A death matters most to a service that has its only other instance there.
	if lead := s.jobs[0]; !lead.tied && lead.kind == api.JobTypeService && d.oneIn(2) {
		lead.spread = true
		lead.groups = lead.groups[:1]
		lead.groups[0].count = 2
		lead.groups[0].maxParallel = 1
		lead.groups[0].away = well
	}
}

func (s *scenario) prepareForFailure(j *job, d dice) {
	// A failure matters most to a group that has nothing else.
	g := j.groups[0]
	if !d.oneIn(3) && !j.spread {
		g.count = 1
		g.restarts = 0
		g.disk = !j.onEveryNode()
	}
	if g.canary && s.has(newVersion) && !d.oneIn(3) {
		g.retry = never
	}
}

func (s *scenario) has(kind eventKind) bool {
	return slices.ContainsFunc(slices.Concat(s.history, s.events), func(e event) bool { return e.kind == kind })
}

func (s *scenario) addFaults(d dice) {
	kinds := [][]faultKind{proxyFaults, proxyFaults, agentFaults}
	if d.oneIn(7) {
		kinds = [][]faultKind{serverFaults}
	}
	// With short heartbeats, a restart would be one more disconnect.
	// Nor can a fault share an agent with a reboot or a death.
	if s.has(disconnects) || s.has(hostDies) || s.sharedHosts || s.does(rollBoth, rollVictim, rebootVictim, rebootSpare) {
		kinds = [][]faultKind{proxyFaults}
	}
	for range pick(d, 0, 1, 1, 2) {
		s.faults = append(s.faults, fault{
			kind:  pick(d, pick(d, kinds...)...),
			after: d.upTo(1500 * time.Millisecond), lasts: 300*time.Millisecond + d.upTo(2*time.Second),
		})
	}
	s.quirks = slices.DeleteFunc(slices.Clone(quirks), func(quirk) bool { return !d.oneIn(6) })
}

func (s *scenario) shape() shape {
	switch {
	case s.sharedHosts:
		return serversOnHosts
	case s.has(disconnects):
		return shortHeartbeats
	case slices.ContainsFunc(s.faults, func(f fault) bool { return slices.Contains(serverFaults, f.kind) }):
		return threeServers
	case s.access == noACLs:
		return openCluster
	default:
		return oneServer
	}
}

// needsLastNode keeps the third client idle where it would only add cost.
func (s *scenario) needsLastNode() bool {
	return s.has(spareDrained) || s.drain.address == byShortName || s.does(drainSpare) || len(s.rollFlags) > 0 ||
		slices.ContainsFunc(s.jobs, func(j *job) bool { return (j.spread && j.move != pinned) || j.oversize })
}

func (s *scenario) String() string {
	text := []string{
		fmt.Sprintf("%s %v%s; %s; history %v; events %v; faults %v %v", s.plot, s.operations,
			words(word{s.crowded, "crowded"}, word{s.sharedHosts, "on servers"}), s.access, s.history, s.events, s.faults, s.quirks) +
			words(word{s.skew != skew{}, fmt.Sprintf("clocks %s and %s off", s.skew.cluster, s.skew.gateway)},
				word{s.kill.nth > 0, fmt.Sprintf("kill %+v", s.kill)}, word{s.collectsBetween, "collects between"}),
	}
	if s.does(drainVictim) {
		text = append(text, fmt.Sprintf("%+v", s.drain))
	}
	for _, j := range s.jobs {
		text = append(text, j.String())
	}
	return strings.Join(text, "\n")
}
