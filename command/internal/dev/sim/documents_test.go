package sim_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// scenes plays each of some scenes in a world of its own.
type scenes struct {
	t      *testing.T
	config nomad.Config
}

func (s scenes) play(name string, scene func(*sim.World)) {
	s.t.Run(name, func(t *testing.T) { sim.Run(t, s.config, scene) })
}

// jsonRun is a command that runs with -json.
type jsonRun struct {
	*sim.Process
	w *sim.World
}

func startJSON(w *sim.World, command string, args ...string) jsonRun {
	return jsonRun{w.Start(slices.Concat([]string{command, "-json"}, args)...), w}
}

func drainJSON(w *sim.World, args ...string) jsonRun { return startJSON(w, "node-drain-wait", args...) }

func restoreJSON(w *sim.World, args ...string) jsonRun { return startJSON(w, "node-restore", args...) }

// lacking gives the command a token without some rights.
func (r jsonRun) lacking(rights ...nomad.Right) jsonRun {
	r.Token = r.w.NewToken(rights...)
	return r
}

// says lets time pass until the command has printed a text.
func (r jsonRun) says(text string) jsonRun {
	r.w.Helper()
	r.w.Until(text, func() bool { return r.Ended() || strings.Contains(r.Output(), text) })
	if !strings.Contains(r.Output(), text) {
		r.w.Fatalf("%s never said %q", r, text)
	}
	return r
}

func (r jsonRun) decode(document any) {
	r.w.Helper()
	r.Wait()
	r.w.Must(json.Unmarshal([]byte(r.Stdout()), document))
}

// exits checks the exit code, and that each of some codes is among the reasons.
func (r jsonRun) exits(code int, reasons ...verdict.Code) jsonRun {
	r.w.Helper()
	r.Expect(code)
	var document struct{ Reasons []verdict.Reason }
	r.decode(&document)
	for _, reason := range reasons {
		r.find(document.Reasons, reason)
	}
	return r
}

func (r jsonRun) warns(code verdict.Code) jsonRun {
	r.w.Helper()
	var document struct{ Warnings []verdict.Reason }
	r.decode(&document)
	r.find(document.Warnings, code)
	return r
}

func (r jsonRun) find(reasons []verdict.Reason, code verdict.Code) {
	r.w.Helper()
	if !slices.ContainsFunc(reasons, func(reason verdict.Reason) bool { return reason.Code == code }) {
		r.w.Fatalf("%s did not give %s", r, code)
	}
}

// changesNothing checks that the cluster is as it was once the command has ended.
func (r jsonRun) changesNothing() jsonRun {
	r.w.Helper()
	before := r.w.Index()
	r.Wait()
	if r.w.Index() != before {
		r.w.Fatalf("%s changed the cluster", r)
	}
	return r
}

type statusDocument struct {
	Nodes []struct{ WaitsFor []string }
	Turns []struct {
		Name         string
		Turns, Queue []struct{ NodeName string }
	}
	RaisedCounts []struct {
		JobID            string
		Original, Raised int
		Live             bool
	}
}

func readStatus(w *sim.World) (document statusDocument) {
	w.Helper()
	startJSON(w, "status").exits(0).decode(&document)
	return document
}

func expectSame(w *sim.World, what string, got, want any) {
	w.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// runningOn counts a job's instances on a node.
func runningOn(w *sim.World, job, name string) int {
	return len(slices.DeleteFunc(w.Running(job), func(i *nomad.Instance) bool { return i.Node.Name != name }))
}

// sickElsewhere makes some jobs' instances sick on every node but n1.
func sickElsewhere(w *sim.World, jobs ...string) {
	w.Behave(func(i *nomad.Instance) { i.Sick = i.Sick || (slices.Contains(jobs, i.Job) && i.Node.Name != "n1") })
}

// withACL turns a cluster's ACLs on.
func withACL(config nomad.Config) nomad.Config {
	config.ACL = true
	return config
}
