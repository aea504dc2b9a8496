package chaos

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

const twoAtATime = "-batch-size=2"

// fatalWrite is the write at which the first command is killed, or none.
type fatalWrite struct {
	nth int
	// applied lets that write reach Nomad.
	applied bool
}

// rivalries are the pairs of commands that may meet.
var rivalries = [][]operation{
	{drainVictim, restartLead}, {restartLead, drainVictim}, {drainVictim, rescheduleJob}, {drainVictim, rebalanceAll},
	{drainVictim, drainVictim}, {restartLead, restartLead}, {rebalanceAll, restartLead},
	{rollVictim, rebootSpare}, {rollVictim, restartLead}, {rollVictim, drainSpare},
}

func (s *scenario) chooseOperations(d dice) {
	s.operations = map[plot][]operation{
		drainPlot: {drainVictim}, hastyPlot: {drainVictim}, restorePlot: {drainVictim}, twinPlot: {drainVictim, drainSpare},
		rollPlot: {rollBoth},
		rebootPlot: pick(d,
			[]operation{rebootVictim}, []operation{rebootVictim, rebootSpare}, []operation{rebootSpare, rebootVictim}),
		restartPlot:   {pick(d, restartLead, rescheduleJob)},
		rebalancePlot: {rebalanceAll},
		serverPlot:    {rollServers},
		rivalPlot:     pick(d, rivalries...),
	}[s.plot]
	s.sharedHosts = s.plot == serverPlot || (slices.Contains([]plot{twinPlot, rollPlot, rebootPlot}, s.plot) && d.oneIn(5)) ||
		(s.plot == drainPlot && d.oneIn(15))
	s.crowded = s.crowded && !slices.Contains([]plot{twinPlot, rebootPlot, rivalPlot, serverPlot, rollPlot}, s.plot)
	if s.plot == rollPlot {
		s.rollFlags = pick(d, nil, nil, []string{"-run-id=chaos"}, []string{"-steer"}, []string{twoAtATime})
	}
}

// isOperation is true of the plots that are about more than one drain or wait.
func (p plot) isOperation() bool {
	return slices.Contains([]plot{rollPlot, rebootPlot, restartPlot, rebalancePlot, serverPlot, rivalPlot}, p)
}

func (s *scenario) does(operations ...operation) bool {
	return slices.ContainsFunc(s.operations, func(op operation) bool { return slices.Contains(operations, op) })
}

// simplify makes the jobs of a long plot cheap to move, and gives the first a floor to keep.
func (s *scenario) simplify(d dice) {
	s.jobs = s.jobs[:min(2, len(s.jobs))]
	if s.plot == serverPlot {
		s.jobs = s.jobs[:1]
	}
	for _, j := range s.jobs {
		j.oversize = false
		j.capped = false
		for _, g := range j.groups {
			g.backup = noBackup
			g.stopping /= 3
			g.settling = max(firstHealth, g.settling/2)
			if g.away == slow || g.away == stuck {
				g.away = well
			}
			if !d.oneIn(4) {
				*g = g.withOnlyMain()
			}
		}
	}
	lead := s.jobs[0].groups[0]
	if len(s.jobs[0].groups) == 1 && lead.count == 1 && s.plot != serverPlot && !d.oneIn(3) {
		lead.count = 2
	}
}

func (g group) withOnlyMain() group {
	g.init = false
	g.proxy = false
	g.helper = false
	g.notify = false
	g.leader = ""
	return g
}

// addOperationTrouble draws the history and the events of an operation's plot.
func (s *scenario) addOperationTrouble(d dice) {
	history := []eventKind{taskFails, checkFails, checkFails, poisoned, hostDies}
	events := []eventKind{collected, collected, taskFails, checkFails, signalled, hostDies}
	switch {
	case s.plot == serverPlot:
		history = nil
		events = []eventKind{collected, signalled}
	case s.plot == rollPlot && !slices.Contains(s.rollFlags, twoAtATime):
		events = append(events, doneHostDies, doneHostDies, doneHostDies)
	}
	if len(history) > 0 && d.oneIn(3) {
		s.history = s.with(s.history, d, pick(d, history...))
	}
	if d.oneIn(3) {
		s.events = s.with(s.events, d, pick(d, events...))
	}
	s.finishBatchWork(d)
}

// allows keeps apart the events that the harness could not see through together.
func (s *scenario) allows(kind eventKind) bool {
	switch kind {
	case hostDies:
		return !s.does(rebootSpare, drainSpare) && !s.has(disconnects) && !s.has(hostDies) && !s.has(spareDrained)
	case doneHostDies:
		return !s.sharedHosts && !s.has(hostDies)
	case disconnects:
		return !s.sharedHosts && !s.has(hostDies)
	default:
		return true
	}
}

// addMishaps draws the token, the clocks and the kill.
func (s *scenario) addMishaps(d dice) {
	s.access = pick(d, noACLs, management, operator, leastRights, leastRights, leastRights)
	if s.access == noACLs && s.shape() != openCluster {
		s.access = management
	}
	if d.oneIn(3) {
		s.skew = pick(d,
			skew{gateway: 3 * time.Second}, skew{gateway: -3 * time.Second}, skew{gateway: 5 * time.Minute},
			skew{cluster: 26 * time.Hour}, skew{cluster: -26 * time.Hour}, skew{cluster: -time.Minute, gateway: 10 * time.Second})
	}
	if s.plot != waitPlot && d.oneIn(3) {
		writes := 8
		if s.does(rollBoth, rollServers) {
			writes = 30
		}
		s.kill = fatalWrite{nth: 1 + d.random.IntN(writes), applied: d.oneIn(2)}
		s.collectsBetween = d.oneIn(3)
	}
}

// drainRole is the least that the seed's drain needs.
func (s *scenario) drainRole() role {
	needsMore := slices.ContainsFunc(s.jobs, func(j *job) bool {
		return j.asksToMove() || j.kind == api.JobTypeSystem || slices.ContainsFunc(j.groups, func(g *group) bool { return g.disk })
	})
	if s.drain.preflight || needsMore {
		return hostRole
	}
	return plainRole
}
