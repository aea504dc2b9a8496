package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestAClientThatRemembers(t *testing.T) {
	bubble(t, "asks once, past a failure, and gives each caller its own list", Config{}, func(t *testing.T, r *rig) {
		r.Set("/v1/nodes", []model.Node{{ID: "a"}, {ID: "b"}})
		r.client.Remember()
		before := len(r.Requests())
		r.SetFault(func(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
			r.SetFault(nil)
			scripted.Status(http.StatusBadGateway, "")(w, request, serve)
		})
		for range 3 {
			nodes, err := r.client.Nodes(t.Context())
			if err != nil || len(nodes) != 2 || nodes[0].ID != "a" {
				t.Fatalf("got %v, %v", nodes, err)
			}
			nodes[0] = nodes[1]
		}
		if sent := r.Requests()[before:]; len(sent) != 2 {
			t.Errorf("it sent %q", sent)
		}
	})
	bubble(t, "leaves the leader as long between plans as each took", Config{}, func(t *testing.T, r *rig) {
		r.client.Remember()
		r.SetFault(func(w http.ResponseWriter, request *http.Request, _ http.HandlerFunc) {
			_, _ = io.Copy(io.Discard, request.Body)
			time.Sleep(time.Second)
			fmt.Fprint(w, `{"Annotations": {"DesiredTGUpdates": {"g0": {}}}}`)
		})
		start := time.Now()
		err := Each(t.Context(), make([]int, 4), func(ctx context.Context, _, _ int) error {
			_, err := r.client.Plan(ctx, jobOfGroups(1), 0)
			return err
		})
		if took := time.Since(start); err != nil || took != 8*time.Second {
			t.Errorf("four plans of a second took %s, with %v", took, err)
		}
	})
}

func TestOnlyALongSeriesOfSmallAnswersGoesUncompressed(t *testing.T) {
	for name, c := range map[string]struct{ reads, bytes, least, most int }{
		"short": {longSeries - 1, 10, 0, 0},
		"small": {longSeries, 10, longSeries, longSeries},
		"large": {longSeries, 2 * smallSize, 1, maxReads},
	} {
		bubble(t, name, Config{}, func(t *testing.T, r *rig) {
			r.Set("/v1/job/a", model.Job{ID: "a", ParentID: strings.Repeat("x", c.bytes)})
			var plain atomic.Int64
			r.SetFault(func(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
				if request.Header.Get("Accept-Encoding") == "identity" {
					plain.Add(1)
				}
				serve(w, request)
			})
			err := Each(t.Context(), make([]int, c.reads), func(ctx context.Context, _, _ int) error {
				_, err := r.client.Job(ctx, model.JobKey{ID: "a"})
				return err
			})
			if got := int(plain.Load()); err != nil || got < c.least || got > c.most {
				t.Errorf("%d were uncompressed, with %v", got, err)
			}
		})
	}
}
