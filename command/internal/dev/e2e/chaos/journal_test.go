package chaos

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// happening is what a line of the journal reports.
type happening string

// Tasks write these.
const (
	started  happening = "started"
	stopping happening = "stopping"
	killed   happening = "killed"
	finished happening = "done"
	crashed  happening = "failed"
)

// The harness writes these.
const (
	eventBegan happening = "event"
	// eventKnown says that Nomad shows what the event did.
	eventKnown happening = "known"
	remark     happening = "note"
	// These have a host's name in place of an allocation, and its part in place of a task.
	hooked  happening = "hook"
	wentOff happening = "off"
	cameOn  happening = "on"
	// cutOff is the end of a process whose host lost its power.
	cutOff happening = "cut-off"
)

// blank stands for a field that does not apply.
const blank = "-"

// line is an entry of the journal. In the harness's lines, task names the event.
type line struct {
	at                            time.Duration
	what                          happening
	job, group, alloc, task, node string
	version, pid, parent          int
	// found is what the task read on its disk as it started.
	found string
}

func (l line) byTask() bool { return l.pid != 0 }

// journal is one file to which every task and the harness append, so that it puts
// all that happened in order without Nomad's help.
type journal struct{ path string }

// uptime is the journal's clock: a shell reads it without starting a process.
func uptime() time.Duration {
	var now float64
	text, _ := os.ReadFile("/proc/uptime")
	_, _ = fmt.Sscan(string(text), &now)
	return time.Duration(now * float64(time.Second))
}

func (j journal) write(what happening, text, job, alloc string) error {
	file, err := os.OpenFile(j.path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, seconds(uptime()), what, cmp.Or(job, blank), blank,
		cmp.Or(alloc, blank), strings.ReplaceAll(text, " ", "-"), blank, 0, 0, 0, blank)
	return errors.Join(err, file.Close())
}

// note records something that only the reader of a failure needs.
func (j journal) note(format string, args ...any) {
	_ = j.write(remark, fmt.Sprintf(format, args...), "", "")
}

func (j journal) read() []line {
	text, _ := os.ReadFile(j.path)
	var lines []line
	for entry := range strings.Lines(string(text)) {
		var l line
		var at float64
		_, err := fmt.Sscan(entry,
			&at, &l.what, &l.job, &l.group, &l.alloc, &l.task, &l.node, &l.version, &l.pid, &l.parent, &l.found)
		if err == nil && strings.HasSuffix(entry, "\n") {
			l.at = time.Duration(at * float64(time.Second))
			lines = append(lines, l)
		}
	}
	return lines
}

func short(id string) string { return id[:min(8, len(id))] }

func describe(lines []line) string {
	var text strings.Builder
	for _, l := range lines {
		fmt.Fprintf(&text, "%7s %-8s %s", seconds(l.at-lines[0].at), l.what, l.task)
		if l.byTask() {
			fmt.Fprintf(&text, " of %s %s.%s v%d on %s, disk signed %d times",
				short(l.alloc), l.job, l.group, l.version, l.node, strings.Count(l.found, ","))
		} else if l.job != blank || l.alloc != blank {
			fmt.Fprintf(&text, " %s %s", l.job, short(l.alloc))
		}
		text.WriteString("\n")
	}
	return text.String()
}

// process is the latest run of one task of an instance.
type process struct {
	// parent is its executor.
	pid, parent int
	since       time.Duration
	last        happening
	alive       bool
}

// instance is an allocation as its tasks tell of it.
type instance struct {
	id, job, group, node string
	version              int
	tasks                map[string]process
	// found is what its main task first read on its disk, or empty before that.
	found string
	// red says that the harness made its check fail.
	red bool
}

// replay gives the instances as the lines leave them, in the order of their starts.
func replay(lines []line) []*instance {
	var instances []*instance
	for _, l := range lines {
		i := find(instances, l.alloc)
		if !l.byTask() {
			switch {
			case l.what == wentOff && part(l.task) == clientPart:
				cutAll(instances, l.alloc)
			case i == nil:
			case l.what == eventBegan && eventKind(l.task) == checkFails:
				i.red = true
			case eventKind(l.task) == checkRecovers:
				i.red = false
			}
			continue
		}
		if i == nil {
			i = &instance{id: l.alloc, job: l.job, group: l.group, node: l.node, version: l.version, tasks: map[string]process{}}
			instances = append(instances, i)
		}
		p := i.tasks[l.task]
		if l.what == started {
			p.since = l.at
		}
		i.tasks[l.task] = process{
			pid: l.pid, parent: l.parent, since: p.since, last: l.what, alive: l.what == started || l.what == stopping,
		}
		if l.task == mainTask && i.found == "" {
			i.found = l.found
		}
	}
	return instances
}

func cutAll(instances []*instance, node string) {
	for _, i := range instances {
		for name, p := range i.tasks {
			if i.node == node && p.alive {
				i.tasks[name] = process{pid: p.pid, parent: p.parent, since: p.since, last: cutOff}
			}
		}
	}
}

func find(instances []*instance, id string) *instance {
	index := slices.IndexFunc(instances, func(i *instance) bool { return i.id == id })
	if index < 0 {
		return nil
	}
	return instances[index]
}

// owns asks the kernel whether pid is still a process of the instance: a task that
// gets SIGKILL writes no last line.
func (i *instance) owns(pid int) bool {
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return strings.Contains(string(environ), "NOMAD_ALLOC_ID="+i.id)
}

func (i *instance) signal(task string, signal syscall.Signal) {
	pid := i.tasks[task].pid
	if i.owns(pid) {
		_ = syscall.Kill(pid, signal)
	}
}

// alive reports whether any of its tasks has a process.
func (i *instance) alive() bool {
	for _, p := range i.tasks {
		if p.alive {
			return true
		}
	}
	return false
}

// runs reports whether a task has a process that was not told to stop.
func (i *instance) runs(task string) bool {
	return i.tasks[task].alive && i.tasks[task].last == started
}

func (i *instance) String() string {
	return fmt.Sprintf("%s (%s.%s on %s)", short(i.id), i.job, i.group, i.node)
}
