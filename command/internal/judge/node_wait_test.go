package judge

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestNodesReach(t *testing.T) {
	type change func(*systemScene, *NodesSnapshot)
	running := func(s *systemScene, _ *NodesSnapshot) { s.place(model.DesiredRun, model.ClientRunning) }
	unjudged := func(s *systemScene, _ *NodesSnapshot) {
		s.place(model.DesiredRun, model.ClientRunning).DeploymentStatus.Healthy = nil
	}
	full := func(s *systemScene, _ *NodesSnapshot) { s.evaluated("n", model.EvalComplete, noRoom) }
	down := func(s *systemScene, _ *NodesSnapshot) { s.node.Status = model.NodeDown }
	cordoned := func(s *systemScene, _ *NodesSnapshot) { s.node.SchedulingEligibility = model.Ineligible }
	sickDriver := func(s *systemScene, _ *NodesSnapshot) { s.node.Drivers["exec"] = model.Driver{Detected: true} }
	alone := func(s *systemScene, n *NodesSnapshot) { n.Nodes = []*model.Node{s.node} }
	vanished := func(s *systemScene, n *NodesSnapshot) {
		n.Nodes = nil
		n.Vanished = []*model.Node{s.node}
	}
	unseen := func(_ *systemScene, n *NodesSnapshot) {
		n.Nodes = nil
		n.Unseen = []string{"typo"}
	}
	noMatch := func(_ *systemScene, n *NodesSnapshot) {
		n.Nodes = nil
		n.Selected = true
	}
	count := func(count int) change {
		return func(_ *systemScene, n *NodesSnapshot) {
			n.Selected = true
			n.Count = count
		}
	}
	const notReady = "waiting>waiting node-not-ready"
	for name, c := range map[string]struct {
		until   Until
		changes []change
		want    string
	}{
		"ready":                        {UntilReady, []change{unjudged}, "done>done"},
		"ready, not healthy":           {UntilHealthy, []change{unjudged}, "waiting>waiting health-pending"},
		"healthy":                      {UntilHealthy, []change{running}, "done>done"},
		"no room":                      {UntilReady, []change{full}, "waiting>unplaced placement-blocked"},
		"down":                         {UntilReady, []change{running, down}, notReady},
		"ineligible":                   {UntilReady, []change{running, cordoned}, notReady},
		"an unhealthy driver":          {UntilReady, []change{running, sickDriver}, notReady},
		"not registered":               {UntilReady, []change{unseen}, notReady},
		"no longer registered":         {UntilReady, []change{vanished}, notReady},
		"none selected":                {UntilReady, []change{noMatch}, "waiting>waiting too-few-nodes"},
		"enough, beside a full one":    {UntilReady, []change{full, count(1)}, "done>done"},
		"too few, for lack of room":    {UntilReady, []change{full, count(2)}, "waiting>unplaced placement-blocked too-few-nodes"},
		"too few registered":           {UntilReady, []change{running, count(3)}, "waiting>waiting too-few-nodes"},
		"one that left does not count": {UntilReady, []change{vanished, count(1)}, "waiting>waiting too-few-nodes"},
		"still up":                     {UntilDown, []change{down}, "waiting>waiting node-still-up"},
		"one of two is down":           {UntilDown, []change{down, count(1)}, "done>done"},
		"down, and then purged":        {UntilDown, []change{vanished}, "done>done"},
		"a wrong name is not down":     {UntilDown, []change{unseen}, "failed>failed not-found"},
		"a wrong class is not down":    {UntilDown, []change{noMatch}, "failed>failed not-found"},
		"down is not gone":             {UntilGone, []change{down, alone}, "waiting>waiting node-still-registered"},
		"gone":                         {UntilGone, []change{vanished}, "done>done"},
		"gone before the wait":         {UntilGone, []change{unseen}, "done>done !not-found"},
	} {
		s := newSystemScene()
		snapshot := NodesSnapshot{Nodes: s.evidence.Fleet.Nodes, Jobs: []model.JobKey{s.state.Key}}
		for _, change := range c.changes {
			change(s, &snapshot)
		}
		if v, _ := NodesReach(s.evidence, snapshot, standardGoal(c.until)); summary(v) != c.want {
			t.Errorf("%s: got %q, want %q", name, summary(v), c.want)
		}
	}
}
