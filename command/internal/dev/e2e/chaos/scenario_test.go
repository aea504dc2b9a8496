package chaos

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

type kind string

const (
	service kind = "service"
	disk    kind = "disk"
	system  kind = "system"
	batch   kind = "batch"
	// A pinned service fits only on the victim, and a doomed one fails elsewhere.
	pinned kind = "pinned"
	doomed kind = "doomed"
	// An endless batch job holds the drain open.
	endless kind = "endless"
)

// twist is what happens to a drain besides the faults. The oracle is not told.
type twist string

const (
	plain       twist = "plain"
	noRoom      twist = "no room"
	lateRoom    twist = "room comes late"
	crash       twist = "the replacement fails"
	brokenCopy  twist = "the copy fails"
	canceled    twist = "drain cancelled"
	interrupted twist = "signal"
	purged      twist = "job purged"
)

// farewellFile is written by a task with a disk as it stops.
const farewellFile = "alloc/data/farewell"

type job struct {
	id, namespace string
	kind          kind
	count         int
	// stopping is how long its task takes to exit, and settling to turn healthy.
	stopping, settling time.Duration
	poststop           bool
	content            uint64
}

// scenario is all that a seed decides. Nomad's timing is not among it.
type scenario struct {
	seed    uint64
	agent   int
	jobs    []job
	twist   twist
	twistAt time.Duration
	faults  []fault
	quirks  []quirk
	// deadline is a flag, and attach has somebody else begin the drain.
	deadline string
	attach   bool
}

func pick[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit))).Round(10 * time.Millisecond)
}

func newScenario(seed uint64) scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	s := scenario{seed: seed, agent: random.IntN(5), twistAt: upTo(random, 2*time.Second), twist: plain, deadline: "-no-deadline"}
	if random.IntN(2) == 0 {
		s.twist = pick(random, noRoom, lateRoom, crash, brokenCopy, canceled, interrupted, purged)
	}
	kinds := []kind{pick(random, service, disk)}
	if needed, ok := map[twist]kind{noRoom: pinned, lateRoom: disk, crash: doomed, brokenCopy: disk, canceled: endless, interrupted: endless}[s.twist]; ok {
		kinds[0] = needed
	}
	for range 1 + random.IntN(2) {
		kinds = append(kinds, pick(random, service, disk, system, batch))
	}
	for i, kind := range kinds {
		j := job{
			id: fmt.Sprintf("%s-%d-%d", kind, seed, i), namespace: pick(random, api.DefaultNamespace, otherNamespace), kind: kind, count: 1,
			stopping: upTo(random, 1500*time.Millisecond), settling: 200*time.Millisecond + upTo(random, time.Second), content: random.Uint64(),
			poststop: random.IntN(6) == 0,
		}
		if kind == service {
			j.count = pick(random, 1, 1, 2)
		}
		s.jobs = append(s.jobs, j)
	}
	for range 1 + random.IntN(3) {
		s.faults = append(s.faults, fault{
			kind:  pick(random, pick(random, clusterFaults...), pick(random, proxyFaults...)),
			after: upTo(random, 1500*time.Millisecond), lasts: 300*time.Millisecond + upTo(random, 3*time.Second),
		})
	}
	s.quirks = slices.DeleteFunc(slices.Clone(quirks), func(quirk) bool { return random.IntN(5) > 0 })
	if kinds[0] != endless {
		s.deadline = pick(random, "-deadline=1h", "-deadline=1h", "-no-deadline", "-deadline=2s", "-force")
	}
	// What leaves the API before the command first looks cannot be known to it.
	forgets := s.twist == purged || slices.ContainsFunc(s.faults, func(f fault) bool { return f.kind == collected })
	s.attach = !forgets && random.IntN(5) == 0
	return s
}

func (s scenario) String() string {
	var jobs []string
	for _, j := range s.jobs {
		jobs = append(jobs, fmt.Sprintf("%s x%d", j.kind, j.count))
	}
	return fmt.Sprintf("%s; %s; attach %t; jobs %q; via agent %d; faults %v; %q", s.twist, s.deadline, s.attach, jobs, s.agent, s.faults, s.quirks)
}

// latch is the file that lets a batch job finish.
func (j job) latch(dir string) string { return filepath.Join(dir, "latch-"+j.id) }

func (j job) spec(victim, dir string) *api.Job {
	farewell := ":"
	if j.kind == disk {
		farewell = "echo bye >$NOMAD_ALLOC_DIR/../" + farewellFile
	}
	script := fmt.Sprintf(`sleep 3600 & trap 'kill $!; sleep %.2f; %s; exit 0' TERM INT; wait`, j.stopping.Seconds(), farewell)

	spec := testcluster.ServiceJob(j.id, j.count)
	group := spec.TaskGroups[0]
	group.Migrate.MinHealthyTime, group.Update.MinHealthyTime = &j.settling, new(100*time.Millisecond)
	switch j.kind {
	case system:
		spec = testcluster.SystemJob(j.id)
	case batch:
		spec, script = testcluster.BatchJob(j.id, ""), fmt.Sprintf("until [ -e %s ]; do sleep 0.3; done", j.latch(dir))
	case endless:
		spec = testcluster.BatchJob(j.id, "")
	case disk:
		group.EphemeralDisk = &api.EphemeralDisk{Sticky: new(true), Migrate: new(true), SizeMB: new(50)}
	case doomed:
		group.ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
		group.Tasks = append(group.Tasks, testcluster.Prestart("init", `[ "${node.unique.name}" = `+victim+` ]`))
	}
	if j.poststop {
		after := testcluster.ShellTask("after", "sleep 0.7")
		after.Lifecycle = &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststop}
		spec.TaskGroups[0].AddTask(after)
	}
	if j.kind == pinned || j.kind == system {
		spec.Constrain(api.NewConstraint("${node.unique.name}", "=", victim))
	}
	spec.Namespace, spec.TaskGroups[0].Tasks[0].Config["args"] = &j.namespace, []string{"-c", script}
	return spec
}

// files are a disk's contents, by path from the allocation's directory.
func (j job) files() map[string][]byte {
	random := rand.New(rand.NewPCG(j.content, 0))
	files := map[string][]byte{}
	for i := range random.IntN(5) {
		content := make([]byte, pick(random, 0, 100, 64<<10, 4<<20))
		_, _ = rand.NewChaCha8([32]byte{byte(j.content), byte(i)}).Read(content)
		files[fmt.Sprintf("%s/f%d", pick(random, "alloc/data", "alloc/data/a/b", "main/local"), i)] = content
	}
	return files
}
