package sim_test

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// drainInTurn starts a drain that waits for the only turn.
func drainInTurn(w *sim.World, args ...string) jsonRun {
	return drainJSON(w, append(args, "-max-concurrent=1")...)
}

func expectNoTurns(w *sim.World) {
	w.Helper()
	expectSame(w, "turns", readStatus(w).Turns, "[]")
}

// returnBroken brings n1 back with a system job that fails until it is mended, so that it
// keeps the only turn. next is a drain of n2, which waits for that turn.
func returnBroken(w *sim.World) (mend func(), next jsonRun) {
	w.Submit(sim.System("agent"))
	drainInTurn(w, "n1").exits(0)
	broken := true
	w.Behave(func(i *nomad.Instance) {
		if broken {
			i.RunFor = time.Second
			i.ExitCode = 1
		}
	})
	restoreJSON(w, "n1").exits(1).warns(verdict.CodeTurnKept)
	return func() { broken = false }, drainInTurn(w, "n2").says("not seen to be healthy")
}

func TestTurnsEnd(t *testing.T) {
	s := scenes{t, withACL(sim.Nodes(3))}
	s.play("unbegun, for a token without variables", func(w *sim.World) {
		drainInTurn(w, "-guard=false", "n1").lacking(nomad.Variables).changesNothing().exits(1, verdict.CodeDenied)
		drainJSON(w, "-turn-group=a", "n1").changesNothing().exits(1, verdict.CodeUsage)
	})
	s.play("in order, and by the way out", func(w *sim.World) {
		drainInTurn(w, "n1").exits(0)
		drainInTurn(w, "n1").exits(0)
		second := drainInTurn(w, "n2").says("-release-turn " + w.Node("n1").ID[:8])
		third := drainInTurn(w, "n3").says(`behind node "n2"`)
		expectSame(w, "status", readStatus(w).Turns, "[{default [{n1}] [{n2} {n3}]}]")
		restoreJSON(w, "-release-turn", "n1").exits(0)
		expectEmpty(w, "n1")
		second.exits(0)
		third.says("-release-turn " + w.Node("n2").ID[:8])
		expectInService(w, "n3")
		w.SetEligible("n2", true)
		third.exits(0)
		drainInTurn(w, "-timeout=1m", "n2").exits(1, verdict.CodeTimeout)
		drainInTurn(w, "-turn-group=other", "n2").exits(0)
		for _, n := range w.Nodes() {
			restoreJSON(w, n.Name).exits(0)
		}
		expectNoTurns(w)
	})
	s.play("with a refusal, and with a rollback", func(w *sim.World) {
		w.Submit(pinnedTo("n1", "tied"))
		drainInTurn(w, "n1").exits(2, verdict.CodePreflightRefused)
		expectNoTurns(w)
		drainInTurn(w, "-guard=false", "-rollback", "n1").exits(2).warns(verdict.CodeRolledBack)
		expectNoTurns(w)
	})
	s.play("for a node that came back broken, only by a release", func(w *sim.World) {
		_, next := returnBroken(w)
		restoreJSON(w, "-release-turn", "n1").exits(0)
		next.exits(0)
	})
	s.play("or once that is mended, even by a drain that asks for none", func(w *sim.World) {
		mend, next := returnBroken(w)
		drainInTurn(w, "n1").exits(0)
		restoreJSON(w, "n1").exits(1).warns(verdict.CodeTurnKept)
		drainJSON(w, "n1").exits(0)
		expectInService(w, "n2")
		mend()
		restoreJSON(w, "n1").exits(0).says("given up its turn")
		next.exits(0)
	})
	s.play("with a return by hand, though a roll then takes the node", func(w *sim.World) {
		drainInTurn(w, "n1").exits(0)
		w.SetEligible("n1", true)
		w.Hook("fail", func(call *sim.Call) { call.Code = 1 })
		startJSON(w, "node-roll", "-yes", "-exec=fail", "-wait-restart=none", "n1").exits(1, verdict.CodeHookFailed)
		expectNoTurns(w)
	})
}

func TestANodeNeverWaitsForItself(t *testing.T) {
	s := scenes{t, sim.Nodes(3)}
	s.play("in a second process", func(w *sim.World) {
		drainInTurn(w, "n3").exits(0)
		first := drainInTurn(w, "n1").says("-release-turn")
		other := drainInTurn(w, "n2").says(`behind node "n1"`)
		second := drainInTurn(w, "n1").says(`behind node "n2"`)
		restoreJSON(w, "n3").exits(0)
		first.exits(0)
		second.exits(0)
		expectInService(w, "n2")
		restoreJSON(w, "n1").exits(0)
		other.exits(0)
	})
	s.play("in the shutdown that its roll has asked for, though others wait for the roll", func(w *sim.World) {
		drainInTurn(w, "n1").exits(0)
		hooked := false
		w.Hook("patch", func(call *sim.Call) {
			hooked = true
			call.Takes = time.Minute
		})
		roll := startJSON(w, "node-roll", "-yes", "-run-id=june", "-exec=patch", "-wait-restart=none", "n2").says("waits for hosts")
		host := drainInTurn(w, "n3").says("Waiting for a turn")
		expectInService(w, "n2")
		restoreJSON(w, "n1").exits(0)
		host.says(`run "june"`)
		w.Until("the hook", func() bool { return hooked })
		drainInTurn(w, "n2").exits(0)
		expectSame(w, "the roll has ended", roll.Ended(), false)
		expectInService(w, "n3")
		roll.exits(0)
		host.exits(0)
	})
}
