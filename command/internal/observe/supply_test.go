package observe

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// unknownWant has no source.
type unknownWant struct{}

func (unknownWant) Key() string { return "" }

func TestAWantThatCannotBeMetIsTriedOnceARound(t *testing.T) {
	server := scripted.New(t)
	client, err := cluster.New(cluster.Config{Address: "nomad.invalid", Dial: server.Dial})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	collected := &model.Allocation{ID: "gone", JobID: "web", TaskGroup: "g"}
	judgements := 0
	v, err := New(client).Judge(t.Context(), func(*judge.Evidence) verdict.Verdict {
		judgements++
		if judgements > 10 {
			t.Fatal("it spins")
		}
		return verdict.Verdict{Wants: []verdict.Want{judge.WantRevision{Allocation: collected}, unknownWant{}}}
	})
	if err != nil || v.State(false) != verdict.Waiting || len(server.Requests()) != 1 {
		t.Errorf("%s and %v after %v", v.State(false), err, server.Requests())
	}
}
