package chaos

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// The tasks that a group may have.
const (
	initTask   = "init"   // prestart
	proxyTask  = "proxy"  // prestart sidecar
	mainTask   = "main"   // in every group
	helperTask = "helper" // a second main task, which never ends by itself
	notifyTask = "notify" // poststart
	backupTask = "backup" // poststop
)

// retry is a reschedule policy.
type retry string

const (
	never  retry = "never"
	once   retry = "once"
	always retry = "always"
)

// away is how a group behaves on any node but the one that it starts on.
type away string

const (
	well    away = ""
	slow    away = "slow"
	stuck   away = "stuck"
	crashes away = "crashes"
	sick    away = "sick"
)

// backup is how a group's poststop task behaves, if it has one.
type backup string

const (
	noBackup      backup = ""
	quickBackup   backup = "quick"
	longBackup    backup = "long"
	failingBackup backup = "failing"
)

// move is a value of a job's nomad_ext_move.
type move string

const (
	usual   move = ""
	surge   move = "surge"
	pinned  move = "pinned"
	anytime move = "anytime"
)

const (
	forever = time.Hour
	// sickDeadline is the healthy_deadline of a group whose checks fail away from home.
	sickDeadline = 5 * time.Second
	// firstHealth is the min_healthy_time of a deployment.
	firstHealth = 200 * time.Millisecond
)

type group struct {
	name                        string
	count                       int
	init, proxy, helper, notify bool
	backup                      backup
	leader                      string
	restarts                    int
	retry                       retry
	retryDelay                  time.Duration
	// maxParallel and settling are the migrate block's.
	maxParallel int
	settling    time.Duration
	// stopping is how long the main task takes to exit.
	stopping, shutdownDelay time.Duration
	noUpdates, canary       bool
	disconnect              bool
	// An ignored check always fails, and the job says that it does not count.
	checks, ignoredCheck bool
	// A disk migrates, and a sticky one does not.
	disk, sticky bool
	away         away
}

type job struct {
	id, namespace, kind string
	groups              []*group
	// A spread job has one instance on each of two nodes. A tied one fits only on
	// its first node, and an oversize one only on the last.
	spread, tied, oversize bool
	// oneService has every group register the same service.
	oneService bool
	// These are the job's metadata. With inGroups, each group has it instead.
	move                 move
	disposable, inGroups bool
	// Nothing finishes endless batch work, and max_run_duration cuts capped work off.
	endless, capped bool
	content         uint64
}

func (j *job) isBatch() bool { return j.kind == api.JobTypeBatch || j.kind == api.JobTypeSysbatch }
func (j *job) onEveryNode() bool {
	return j.kind == api.JobTypeSystem || j.kind == api.JobTypeSysbatch
}

func (j *job) asksToMove() bool { return j.move != usual }

// strands reports whether a move would leave data behind that the group needs.
func (j *job) strands(g *group) bool { return g.sticky && !g.disk && !j.disposable }

// service gives the groups that share a floor with one.
func (j *job) service(g *group) []*group {
	if j.oneService || j.move == pinned {
		return j.groups
	}
	return []*group{g}
}

func (j *job) size(g *group) int {
	size := 0
	for _, member := range j.service(g) {
		size += member.count
	}
	return size
}

// floor is how many instances of a group's service must stay up. Only a drain surges.
func (j *job) floor(g *group, inDrain bool) int {
	if j.move == surge && inDrain {
		return j.size(g)
	}
	spare := g.maxParallel
	for _, member := range j.service(g) {
		spare = min(spare, member.maxParallel)
	}
	return j.size(g) - spare
}

// dice draws all that a seed decides.
type dice struct{ random *rand.Rand }

func (d dice) oneIn(n int) bool { return d.random.IntN(n) == 0 }

func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.random.Int64N(int64(limit))).Round(10 * time.Millisecond)
}

func pick[T any](d dice, items ...T) T { return items[d.random.IntN(len(items))] }

func newJob(d dice, id, kind string) *job {
	j := &job{id: id, kind: kind, namespace: pick(d, api.DefaultNamespace, otherNamespace), content: d.random.Uint64()}
	j.spread = kind == api.JobTypeService && d.oneIn(6)
	j.tied = kind == api.JobTypeService && !j.spread && d.oneIn(14)
	j.oversize = kind == api.JobTypeSystem && d.oneIn(4)
	j.endless = j.isBatch() && d.oneIn(4)
	j.capped = kind == api.JobTypeBatch && d.oneIn(4)
	j.groups = append(j.groups, newGroup(d, j, "a"))
	if !j.onEveryNode() && !j.spread && d.oneIn(3) {
		j.oneService = kind == api.JobTypeService && !d.oneIn(3)
		second := newGroup(d, j, "b")
		second.count = 1
		second.noUpdates = d.oneIn(2)
		j.groups = append(j.groups, second)
	}
	j.addMetadata(d)
	return j
}

func (j *job) addMetadata(d dice) {
	j.inGroups = d.oneIn(3)
	switch {
	case j.kind == api.JobTypeBatch:
		j.move = pick(d, usual, usual, anytime)
	case j.kind != api.JobTypeService:
		return
	case j.tied || j.spread:
		j.move = pick(d, usual, pinned, pinned)
	default:
		j.move = pick(d, usual, usual, usual, usual, usual, surge, surge, pinned, anytime)
	}
	g := j.groups[0]
	if j.move == surge || j.move == pinned {
		for _, member := range j.groups {
			member.disk = member.disk && d.oneIn(5)
		}
	}
	g.sticky = j.kind == api.JobTypeService && !g.disk && d.oneIn(7)
	j.disposable = (g.sticky && d.oneIn(2)) || (g.disk && d.oneIn(8))
}

func newGroup(d dice, j *job, name string) *group {
	g := &group{
		name: name, count: 1, maxParallel: pick(d, 1, 1, 2),
		init: d.oneIn(7), proxy: d.oneIn(5), notify: d.oneIn(9),
		restarts: pick(d, 0, 0, 0, 1), retry: pick(d, never, once, always, always),
		// Five seconds is the shortest delay that every Nomad takes.
		retryDelay: pick(d, 5*time.Second, 5*time.Second, 8*time.Second),
		settling:   200*time.Millisecond + d.upTo(800*time.Millisecond), stopping: d.upTo(time.Second),
		shutdownDelay: pick(d, 0, 0, 0, 500*time.Millisecond),
		disk:          !j.onEveryNode() && d.oneIn(2),
	}
	if d.oneIn(4) {
		g.backup = pick(d, quickBackup, failingBackup)
	}
	if j.isBatch() && d.oneIn(3) {
		g.proxy = true
	}
	switch {
	case g.proxy && d.oneIn(2):
		g.leader = proxyTask
	case d.oneIn(5):
		g.leader = mainTask
		g.helper = true
	}
	if j.capped {
		g.backup = longBackup
	}
	if j.isBatch() && (j.capped || g.backup == failingBackup) {
		g.limitRetries()
	}
	if !j.isBatch() {
		g.checks = d.oneIn(3)
		g.ignoredCheck = g.checks && d.oneIn(3)
	}
	if j.kind == api.JobTypeService {
		g.makeService(d, j)
	}
	return g
}

func (g *group) makeService(d dice, j *job) {
	g.count = pick(d, 1, 1, 1, 2, 2, 3)
	g.noUpdates = d.oneIn(8)
	g.canary = d.oneIn(3)
	if j.spread {
		g.count = 2
		g.noUpdates = g.noUpdates || d.oneIn(3)
	}
	switch {
	case j.spread && g.noUpdates:
		g.behave(stuck)
	case !j.spread && d.oneIn(4):
		g.behave(pick(d, slow, slow, crashes, sick))
	}
}

// behave sets how the group does away from home, and gives it what that takes.
func (g *group) behave(how away) {
	g.away = how
	switch how {
	case slow, stuck:
		g.init = true
	case sick:
		g.checks = true
	case crashes:
		g.limitRetries()
	case well:
	}
}

// limitRetries lets a cluster in which the group keeps failing come to rest.
func (g *group) limitRetries() {
	if g.retry == always {
		g.retry = once
	}
}

// lasting names the tasks that run for as long as the allocation serves.
func (g *group) lasting() []string {
	tasks := []string{mainTask}
	if g.proxy {
		tasks = append(tasks, proxyTask)
	}
	if g.helper {
		tasks = append(tasks, helperTask)
	}
	return tasks
}

func (j *job) String() string {
	text := j.id + words(
		word{j.spread, "spread"}, word{j.tied, "tied"}, word{j.oversize, "oversize"},
		word{j.endless, "endless"}, word{j.capped, "capped"}, word{j.oneService, "one-service"},
		word{j.asksToMove(), "move=" + string(j.move)}, word{j.disposable, "disposable"})
	for _, g := range j.groups {
		text += fmt.Sprintf(" [%s x%d by %d retry=%s", g.name, g.count, g.maxParallel, g.retry) + words(
			word{g.init, initTask}, word{g.proxy, proxyTask}, word{g.helper, helperTask}, word{g.notify, notifyTask},
			word{g.backup != noBackup, "backup=" + string(g.backup)}, word{g.leader != "", "leader=" + g.leader},
			word{g.restarts > 0, "restarts"}, word{g.noUpdates, "no-updates"}, word{g.canary, "canary"},
			word{g.disconnect, "disconnect"}, word{g.checks, "checks"}, word{g.ignoredCheck, "ignored-check"},
			word{g.disk, "disk"}, word{g.sticky, "sticky"}, word{g.away != well, "away=" + string(g.away)}) + "]"
	}
	return text
}

type word struct {
	applies bool
	text    string
}

func words(all ...word) string {
	var text strings.Builder
	for _, w := range all {
		if w.applies {
			text.WriteString(" " + w.text)
		}
	}
	return text.String()
}

// files are what the harness puts on a job's disks, by path from the allocation's directory.
func (j *job) files() map[string][]byte {
	d := dice{rand.New(rand.NewPCG(j.content, 0))}
	files := map[string][]byte{}
	for i := range d.random.IntN(4) {
		content := make([]byte, pick(d, 0, 100, 64<<10, 2<<20))
		_, _ = rand.NewChaCha8([32]byte{byte(j.content), byte(i)}).Read(content)
		files[fmt.Sprintf("%s/f%d", pick(d, "alloc/data", "alloc/data/a/b", "main/local"), i)] = content
	}
	return files
}
