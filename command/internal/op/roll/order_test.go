package roll

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// loadsFor spreads 400 groups, which may move one to three at a time, over nodes.
func loadsFor(r *rand.Rand, size int) []Load {
	loads := make([]Load, size)
	for i := range loads {
		node := &model.Node{ID: fmt.Sprint("id", i), Name: fmt.Sprint("node", i), SchedulingEligibility: model.Eligible}
		if r.IntN(50) == 0 {
			node.SchedulingEligibility = model.Ineligible
		}
		loads[i] = Load{Node: node, Groups: map[verdict.Subject]Share{}}
		for range r.IntN(8) {
			group := r.IntN(400)
			loads[i].Groups[verdict.Subject{JobID: fmt.Sprint(group)}] = Share{Count: 1 + r.IntN(2), Limit: 1 + group%3}
		}
	}
	return loads
}

func TestFiveThousandNodesAreOrderedAndBatched(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	loads := loadsFor(r, 5000)
	ordered := Order(loads)
	for i, load := range ordered[1:] {
		before := ordered[i]
		if same := before.Node.Eligible() == load.Node.Eligible(); (same && before.moves() > load.moves()) || (!same && load.Node.Eligible()) {
			t.Fatalf("%s comes before %s", before.Node.Name, load.Node.Name)
		}
	}
	r.Shuffle(len(loads), func(i, j int) { loads[i], loads[j] = loads[j], loads[i] })
	if !slices.Equal(idsOfLoads(Order(loads)), idsOfLoads(ordered)) {
		t.Fatal("the order depends on that of the input")
	}

	const size = 25
	seen := map[string]bool{}
	batches := 0
	for rest := ordered; len(rest) > 0; batches++ {
		first := rest[0].Node
		var batch []Load
		batch, rest = NextBatch(rest, size)
		if len(batch) > size || batch[0].Node != first {
			t.Fatalf("batch %d has %d nodes, and starts with %s", batches, len(batch), batch[0].Node.Name)
		}
		moving := map[verdict.Subject]int{}
		for _, load := range batch {
			if seen[load.Node.ID] {
				t.Fatalf("%s is in two batches", load.Node.Name)
			}
			seen[load.Node.ID] = true
			for key, share := range load.Groups {
				moving[key] += share.Count
				if moving[key] > max(share.Limit, share.Count) {
					t.Fatalf("batch %d moves %d of job %s, whose limit is %d", batches, moving[key], key.JobID, share.Limit)
				}
			}
		}
	}
	if len(seen) != 5000 || batches > 2*5000/size {
		t.Fatalf("%d nodes in %d batches", len(seen), batches)
	}
}

func TestASurgingOrPinnedJobIsOnOneNodeOfABatch(t *testing.T) {
	job := &model.Job{ID: "web", TaskGroups: []*model.TaskGroup{{Name: "g", Migrate: model.MigrateStrategy{MaxParallel: 5}}}}
	for name, c := range map[string]struct {
		options drain.Options
		want    int
	}{
		"plain":  {drain.Options{}, 2},
		"surged": {drain.Options{Consent: consent.Given{Surge: consent.Patterns{"web"}}}, 1},
		"pinned": {drain.Options{Consent: consent.Given{Pinned: consent.Patterns{"w*"}}}, 1},
	} {
		var loads []Load
		for _, id := range []string{"a", "b"} {
			a := &model.Allocation{NodeID: id, JobID: "web", JobType: model.Service, TaskGroup: "g", DesiredStatus: model.DesiredRun, Job: job}
			loads = append(loads, LoadOf(&model.Node{ID: id}, []*model.Allocation{a}, c.options))
		}
		if batch, _ := NextBatch(loads, 2); len(batch) != c.want {
			t.Errorf("%s: a batch of %d, want %d", name, len(batch), c.want)
		}
	}
}

func TestNodesWithDifferentPinnedJobsAreNotBatched(t *testing.T) {
	load := func(id string, pinned ...model.JobKey) Load { return Load{Node: &model.Node{ID: id}, Pinned: pinned} }
	batch, rest := NextBatch([]Load{load("a", model.JobKey{ID: "etcd"}), load("b", model.JobKey{ID: "zk"}), load("c"), load("d")}, 2)
	if got := fmt.Sprint(idsOfLoads(batch), idsOfLoads(rest)); got != "[a c] [b d]" {
		t.Fatalf("got %s", got)
	}
}

func TestBatchSize(t *testing.T) {
	for text, want := range map[string]int{"1": 1, " 7 ": 7, "25%": 2, "1%": 1, "100%": 10, "0": 0, "0%": 0, "101%": 0, "-1": 0, "1.5": 0, "%": 0, "": 0} {
		size, err := ParseBatchSize(text)
		if (err != nil) != (want == 0) || (err == nil && size.Of(10) != want) {
			t.Errorf("%q gives %d of 10, %v; want %d", text, size.Of(10), err, want)
		}
	}
}

func BenchmarkOrder5000(b *testing.B) {
	loads := loadsFor(rand.New(rand.NewPCG(1, 2)), 5000)
	for b.Loop() {
		for rest := Order(loads); len(rest) > 0; {
			_, rest = NextBatch(rest, 25)
		}
	}
}
