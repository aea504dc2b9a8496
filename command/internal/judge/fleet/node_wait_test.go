package fleet_test

import (
	"testing"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestNodesReach(t *testing.T) {
	type change func(*systemScene, *fleet.NodesSnapshot)
	running := func(s *systemScene, _ *fleet.NodesSnapshot) { s.place(model.DesiredRun, model.ClientRunning) }
	unjudged := func(s *systemScene, _ *fleet.NodesSnapshot) {
		s.place(model.DesiredRun, model.ClientRunning).DeploymentStatus.Healthy = nil
	}
	full := func(s *systemScene, _ *fleet.NodesSnapshot) { s.evaluated("n", model.EvalComplete, noRoom) }
	down := func(s *systemScene, _ *fleet.NodesSnapshot) { s.node.Status = model.NodeDown }
	cordoned := func(s *systemScene, _ *fleet.NodesSnapshot) { s.node.SchedulingEligibility = model.Ineligible }
	sickDriver := func(s *systemScene, _ *fleet.NodesSnapshot) { s.node.Drivers["exec"] = model.Driver{Detected: true} }
	alone := func(s *systemScene, n *fleet.NodesSnapshot) { n.Nodes = []*model.Node{s.node} }
	vanished := func(s *systemScene, n *fleet.NodesSnapshot) {
		n.Nodes = nil
		n.Vanished = []*model.Node{s.node}
	}
	unseen := func(_ *systemScene, n *fleet.NodesSnapshot) {
		n.Nodes = nil
		n.Unseen = []string{"typo"}
	}
	noMatch := func(_ *systemScene, n *fleet.NodesSnapshot) {
		n.Nodes = nil
		n.Selected = true
	}
	count := func(count int) change {
		return func(_ *systemScene, n *fleet.NodesSnapshot) {
			n.Selected = true
			n.Count = count
		}
	}
	const notReady = "waiting>waiting node-not-ready"
	for name, c := range map[string]struct {
		until   judge.Until
		changes []change
		want    string
	}{
		"ready":                     {judge.UntilReady, []change{unjudged}, "done>done"},
		"ready, not healthy":        {judge.UntilHealthy, []change{unjudged}, "waiting>waiting health-pending"},
		"healthy":                   {judge.UntilHealthy, []change{running}, "done>done"},
		"no room":                   {judge.UntilReady, []change{full}, "waiting>unplaced placement-blocked"},
		"down":                      {judge.UntilReady, []change{running, down}, notReady},
		"ineligible":                {judge.UntilReady, []change{running, cordoned}, notReady},
		"an unhealthy driver":       {judge.UntilReady, []change{running, sickDriver}, notReady},
		"not registered":            {judge.UntilReady, []change{unseen}, notReady},
		"no longer registered":      {judge.UntilReady, []change{vanished}, notReady},
		"none selected":             {judge.UntilReady, []change{noMatch}, "waiting>waiting too-few-nodes"},
		"enough, beside a full one": {judge.UntilReady, []change{full, count(1)}, "done>done"},
		"too few, for lack of room": {judge.UntilReady, []change{full, count(2)},
			"waiting>unplaced placement-blocked too-few-nodes"},
		"too few registered":           {judge.UntilReady, []change{running, count(3)}, "waiting>waiting too-few-nodes"},
		"one that left does not count": {judge.UntilReady, []change{vanished, count(1)}, "waiting>waiting too-few-nodes"},
		"still up":                     {judge.UntilDown, []change{down}, "waiting>waiting node-still-up"},
		"one of two is down":           {judge.UntilDown, []change{down, count(1)}, "done>done"},
		"down, and then purged":        {judge.UntilDown, []change{vanished}, "done>done"},
		"a wrong name is not down":     {judge.UntilDown, []change{unseen}, "failed>failed not-found"},
		"a wrong class is not down":    {judge.UntilDown, []change{noMatch}, "failed>failed not-found"},
		"down is not gone":             {judge.UntilGone, []change{down, alone}, "waiting>waiting node-still-registered"},
		"gone":                         {judge.UntilGone, []change{vanished}, "done>done"},
		"gone before the wait":         {judge.UntilGone, []change{unseen}, "done>done !not-found"},
	} {
		s := newSystemScene()
		snapshot := fleet.NodesSnapshot{Nodes: s.evidence.Fleet.Nodes, Jobs: []model.JobKey{s.state.Key}}
		for _, change := range c.changes {
			change(s, &snapshot)
		}
		if v, _ := fleet.NodesReach(s.evidence, snapshot, StandardGoal(c.until)); Summary(v) != c.want {
			t.Errorf("%s: got %q, want %q", name, Summary(v), c.want)
		}
	}
}
