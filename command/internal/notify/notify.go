// Package notify tells an operator's command what unattended work is doing. Whatever
// that command does, it changes no outcome.
package notify

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// limit bounds one run of the command, and one wait for those that are pending.
	limit       = 10 * time.Second
	outputLines = 5
	maxLine     = 500
)

// Kind is what has happened to a host.
type Kind string

// The kinds of event.
const (
	Started Kind = "started"
	Back    Kind = "back"
	Failed  Kind = "failed"
	Stuck   Kind = "stuck"
)

// Target is the node or the server that an event is about.
type Target struct{ ID, Name string }

// Event is what the command reads.
type Event struct {
	Event   Kind
	Command string
	RunID   string `json:",omitempty"`
	// Host is where nomad-ext runs.
	Host string
	// Target is nil for an event that is about none, or came before it was known.
	Target  *Target
	Time    time.Time
	Message string
	Reasons []verdict.Reason
}

// Options are the flags.
type Options struct {
	Command string
	// After is how long a wait may show no progress before it counts as stuck; 0 is for ever.
	After time.Duration
}

// Notifier runs the command in the background, for one event at a time. Every method
// does nothing on a nil one.
type Notifier struct {
	options Options
	monitor *monitor.Monitor
	ctx     context.Context
	cancel  context.CancelFunc
	working sync.WaitGroup

	mu sync.Mutex
	// base has what all events share.
	base Event
	// sent is closed once the newest event has been dealt with.
	sent   chan struct{}
	failed bool
}

// New gives the notifier of a command, or nil if there is nobody to tell. It must be closed.
func New(ctx context.Context, mon *monitor.Monitor, command string, options Options) *Notifier {
	if options.Command == "" {
		return nil
	}
	n := &Notifier{options: options, monitor: mon, sent: make(chan struct{})}
	close(n.sent)
	n.base = Event{Command: command, Host: host.Of(ctx).Self(command).Host}
	n.ctx, n.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if options.After > 0 {
		n.working.Go(crash.Guard(n.watch))
	}
	return n
}

// About names the target, or the run, of the events that name none.
func (n *Notifier) About(target *Target, runID string) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.base.Target = target
	n.base.RunID = runID
}

// Overdue reports whether something that has waited this long counts as stuck.
func (n *Notifier) Overdue(waited time.Duration) bool {
	return n != nil && n.options.After > 0 && waited >= n.options.After
}

// Tell sends an event, and does not wait.
func (n *Notifier) Tell(kind Kind, target *Target, reasons ...verdict.Reason) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failed = n.failed || kind == Failed
	event := n.base
	event.Event = kind
	event.Target = cmp.Or(target, event.Target)
	event.Time = time.Now()
	event.Reasons = n.monitor.Cleaned(reasons)
	event.Message = sentence(event)

	earlier := n.sent
	sent := make(chan struct{})
	n.sent = sent
	n.working.Go(crash.Guard(func() {
		defer close(sent)
		<-earlier
		n.send(event)
	}))
}

func sentence(event Event) string {
	text := fmt.Sprintf("%s on %s", event.Command, event.Host)
	if event.Target != nil {
		text = fmt.Sprintf("%s: %q", event.Command, event.Target.Name)
	}
	text += map[Kind]string{Started: " has started", Back: " is back", Failed: " has failed", Stuck: " is stuck"}[event.Event]
	if len(event.Reasons) > 0 {
		text += ". " + event.Reasons[0].Message
	}
	return text
}

func (n *Notifier) send(event Event) {
	memory := memoryOf(n.ctx, event)
	if memory.recent() {
		return
	}
	ctx, cancel := context.WithTimeout(n.ctx, limit)
	defer cancel()
	// An event has only strings and a time of this century.
	input, _ := json.Marshal(event)
	tail := host.Tail{Limit: outputLines}
	output := &host.LineWriter{OnLine: tail.Add, Limit: maxLine}
	code, err := host.Of(ctx).Feed(ctx, n.options.Command, append(input, '\n'), output)
	output.Flush()

	problem := fmt.Sprintf("exited with code %d", code)
	switch {
	case ctx.Err() != nil:
		problem = fmt.Sprintf("did not end within %s", limit)
	case err != nil:
		problem = "could not be run: " + err.Error()
	case code == 0:
		memory.keep()
		return
	}
	n.monitor.Warn(verdict.Because(verdict.CodeNotifyFailed, verdict.Subject{}, "The -notify command "+problem, tail.Lines...))
}

// watch tells once of each stretch in which the command makes no progress.
func (n *Notifier) watch() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for told := false; ; {
		select {
		case <-n.ctx.Done():
			return
		case <-ticker.C:
		}
		line, idle := n.monitor.Status()
		stuck := n.Overdue(idle)
		if stuck && !told {
			message := fmt.Sprintf("Nothing has moved for %s. %s", n.options.After, cmp.Or(line, n.monitor.Activity()))
			n.Tell(Stuck, nil, verdict.Because(verdict.CodeNoProgress, verdict.Subject{}, message))
		}
		told = stuck
	}
}

// Flush waits a while for the events so far, as before this host goes down.
func (n *Notifier) Flush() {
	if n == nil {
		return
	}
	n.mu.Lock()
	sent := n.sent
	n.mu.Unlock()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-sent:
	case <-timer.C:
	}
}

// Close tells of the command's failure, unless one has been told or somebody stopped
// it, and ends what is still pending after a while.
func (n *Notifier) Close(v verdict.Verdict) {
	if n == nil {
		return
	}
	n.mu.Lock()
	told := n.failed
	n.mu.Unlock()
	if v.Outcome() != verdict.Done && !told && !v.Has(verdict.CodeInterrupted) {
		n.Tell(Failed, nil, v.Reasons()...)
	}
	n.Flush()
	n.cancel()
	n.working.Wait()
}
