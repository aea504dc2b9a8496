package disk

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestALossIsForgottenOnlyWhenItsDirectoryIsSurelyGone(t *testing.T) {
	type answer struct {
		status int
		body   string
	}
	known := answer{200, `{"ID": "a", "TaskGroup": "g", "Job": {"ID": "db", "TaskGroups": [{"Name": "g"}]}}`}
	collected := answer{404, "alloc not found"}
	present := answer{200, `[{"Name": "data", "FileMode": "-rw-r--r--"}]`}
	deleted := answer{404, `Unknown allocation "a"`}
	away := answer{404, "No path to node"}
	denied := answer{403, "Permission denied"}
	for name, c := range map[string]struct {
		allocation, client answer
		accepted, gone     bool
		// restoring is how long the client calls every allocation unknown.
		restoring time.Duration
	}{
		"it is still there":                    {allocation: known, client: present},
		"the client deleted it":                {allocation: known, client: deleted, gone: true},
		"so, but a rerun needs its acceptance": {allocation: known, client: deleted, accepted: true},
		"the client is just starting":          {allocation: known, client: present, restoring: time.Second},
		"the client is away":                   {allocation: known, client: away},
		"the token lacks read-fs":              {allocation: known, client: denied},
		"the token cannot see the allocation":  {allocation: denied, client: deleted},
		"the servers collected it":             {allocation: collected, client: answer{200, "{}"}, accepted: true, gone: true},
		"so, but the client has not heard":     {allocation: collected, client: away},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				session, server := newSession(t)
				restored := time.Now().Add(c.restoring)
				server.SetFault(func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
					reply := c.allocation
					if strings.HasPrefix(r.URL.Path, "/v1/client/") {
						reply = c.client
						if time.Now().Before(restored) {
							reply = deleted
						}
					}
					w.Header().Set("X-Nomad-Index", "1")
					w.WriteHeader(reply.status)
					fmt.Fprint(w, reply.body)
				})
				l := &Losses{session: session, node: &model.Node{ID: "n"}}
				if gone, err := l.gone(t.Context(), model.LostDisk{AllocID: "a", Accepted: c.accepted}); err != nil || gone != c.gone {
					t.Errorf("gone: %t, %v", gone, err)
				}
			})
		})
	}
}

func TestOnlyAnAcceptedLossLetsADrainPass(t *testing.T) {
	for _, c := range []struct {
		accepted []string
		failing  string
	}{{nil, "[new old]"}, {[]string{"old"}, "[new]"}, {[]string{"new"}, "[old]"}, {[]string{"new", "old"}, "[]"}} {
		session, _ := newSession(t)
		l := &Losses{session: session, node: &model.Node{}, accepted: c.accepted}
		l.add(model.LostDisk{AllocID: "old"})
		drain := verdict.Of(verdict.Failed, verdict.Because(verdict.CodeDiskLost, verdict.Subject{AllocID: "new"}, "lost"))
		v := l.Close(drained.ExcuseLosses(drain, l.accepts), nil)
		var failing []string
		for _, reason := range v.Reasons() {
			failing = append(failing, reason.AllocID)
		}
		if fmt.Sprint(failing) != c.failing || len(v.Warnings) != len(c.accepted) || len(l.losses) != 2 {
			t.Errorf("accepting %v: %v fail, with warnings %v and record %v", c.accepted, failing, v.Warnings, l.losses)
		}
	}
}

func TestWhatAnotherProcessRecordedIsKept(t *testing.T) {
	ours := &Losses{dropped: []string{"forgotten"}, losses: []model.LostDisk{{AllocID: "kept"}, {AllocID: "ours"}}}
	theirs := []model.LostDisk{{AllocID: "forgotten"}, {AllocID: "kept", Accepted: true}, {AllocID: "theirs"}}
	want := []model.LostDisk{{AllocID: "kept", Accepted: true}, {AllocID: "ours"}, {AllocID: "theirs"}}
	if got := ours.Merge(theirs); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
