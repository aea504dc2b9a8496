package lease

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestAHolderThatWasPausedProvesItsPlaceBeforeAWrite(t *testing.T) {
	lease := Lease[string]{
		Kind: ledger.Kind[Places[string]]{Prefix: ledger.Root, Format: 1}, Name: "test", Renewal: time.Second,
		Lost: verdict.Because(verdict.CodeClaimLost, verdict.Subject{}, "lost"),
	}
	for _, taken := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var gone atomic.Bool
			var writes atomic.Int32
			server := scripted.New(t)
			server.SetFault(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
				answer := scripted.Status(http.StatusOK, `{"ModifyIndex": 1, "EvalID": "e"}`)
				switch {
				case !strings.HasPrefix(r.URL.Path, "/v1/var/"):
					writes.Add(1)
				case gone.Load() && r.Method == http.MethodGet:
					answer = scripted.Status(http.StatusNotFound, "variable not found")
				case gone.Load():
					answer = scripted.Status(http.StatusConflict, "{}")
				}
				answer(w, r, serve)
			})
			client, err := cluster.New(cluster.Config{Address: "http://nomad.invalid", Dial: server.Dial})
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			held, err := lease.Enter(t.Context(), lease.Watch(client), model.Place[string]{})
			if err != nil {
				t.Fatal(err)
			}
			// A paused process has no heartbeat, and so does not learn that its place was taken.
			held.Abandon()
			time.Sleep(time.Minute)
			gone.Store(taken)

			err = client.Write().Evaluate(held.Guard(t.Context()), model.JobKey{Namespace: "default", ID: "web"})
			reason, _ := errors.AsType[verdict.Reason](err)
			if refused := reason.Code == verdict.CodeClaimLost; refused != taken || (writes.Load() == 0) != taken {
				t.Errorf("with the place taken: %t, there were %d writes and the error %v", taken, writes.Load(), err)
			}
		})
	}
}
