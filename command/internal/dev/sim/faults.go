package sim

import (
	"os"
	"syscall"
	"time"
)

// writeFault is what happens around one write of a process.
type writeFault struct {
	before, after func()
	loseAnswer    bool
	reached       bool
}

func (p *Process) faultAt(n int) *writeFault {
	if p.faults[n] == nil {
		p.faults[n] = &writeFault{}
	}
	return p.faults[n]
}

// faultsRemain reports whether some fault still waits for its write.
func (w *World) faultsRemain() bool {
	for _, p := range w.processes {
		for _, fault := range p.faults {
			if !fault.reached {
				return true
			}
		}
	}
	return false
}

// BeforeWrite calls f when the process sends its nth write, which Nomad has yet to see.
// If f kills the process, it never does.
func (p *Process) BeforeWrite(n int, f func()) { p.faultAt(n).before = f }

// AfterWrite calls f when Nomad has acted on the nth write, and before the process hears so.
func (p *Process) AfterWrite(n int, f func()) { p.faultAt(n).after = f }

// LoseAnswer breaks the connection once Nomad has acted on the nth write.
func (p *Process) LoseAnswer(n int) { p.faultAt(n).loseAnswer = true }

// Kill is SIGKILL: nothing more of the process reaches Nomad, and its hook ends with it.
func (p *Process) Kill() { p.end(Killed) }

// Interrupt is Ctrl-C.
func (p *Process) Interrupt() { p.signal(os.Interrupt) }

// Terminate is SIGTERM.
func (p *Process) Terminate() { p.signal(syscall.SIGTERM) }

func (p *Process) signal(signal os.Signal) {
	p.deliver(func() {
		p.world.Note("%d gets the signal %q", p.pid, signal)
		select {
		case p.signals <- signal:
		default:
		}
	})
}

// Pause is SIGSTOP, as near as can be. The process sends and hears nothing, but its
// timers fire in their time rather than at the end. A hook of its goes on.
func (p *Process) Pause() {
	w := p.world
	if p.thaw != nil {
		return
	}
	w.Note("%d is paused", p.pid)
	w.mu.Lock()
	defer w.mu.Unlock()
	p.thaw = make(chan struct{})
}

// Resume ends a pause.
func (p *Process) Resume() {
	p.world.After(0, func() {
		w := p.world
		if p.ended || p.thaw == nil {
			return
		}
		w.Note("%d is resumed", p.pid)
		w.mu.Lock()
		close(p.thaw)
		p.thaw = nil
		w.mu.Unlock()
		for _, f := range p.held {
			p.deliver(f)
		}
		p.held = nil
	})
}

// PauseFor pauses the process, and resumes it after a while.
func (p *Process) PauseFor(d time.Duration) {
	p.Pause()
	p.world.After(d, p.Resume)
}

// Within gives a seeded duration up to a limit.
func (w *World) Within(limit time.Duration) time.Duration {
	return time.Duration(w.Random.Int64N(int64(limit)))
}

// Harass arms one seeded fault, or none, for one of a process's first writes: a kill,
// an interrupt, a pause of up to three minutes, a lost answer, or a collection.
func (w *World) Harass(p *Process, writes int) {
	n := 1 + w.Random.IntN(writes)
	pause := w.Within(3 * time.Minute)
	faults := []func(){
		func() {},
		func() { p.BeforeWrite(n, p.Kill) },
		func() { p.AfterWrite(n, p.Kill) },
		func() { p.AfterWrite(n, p.Interrupt) },
		func() { p.BeforeWrite(n, func() { p.PauseFor(pause) }) },
		func() { p.AfterWrite(n, func() { p.PauseFor(pause) }) },
		func() { p.LoseAnswer(n) },
		func() { p.AfterWrite(n, func() { w.After(pause/10, w.Collect) }) },
	}
	faults[w.Random.IntN(len(faults))]()
}

// SkewClocks sets the leader's clock, that of the Date header and each node's off by a
// seeded amount, up to a limit either way.
func (w *World) SkewClocks(limit time.Duration) {
	w.LeaderClock = w.Within(2*limit) - limit
	w.DateClock = w.Within(2*limit) - limit
	for _, n := range w.Nodes() {
		n.Clock = w.Within(2*limit) - limit
	}
}
