package conformance

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestStopsOnANodeThatStays(t *testing.T) {
	play(t, setting{nodes: 1}, func(s *stage) {
		s.register(database(), testcluster.SystemJob("logs"))
		s.becomes(s.versions("db"), "v0=1*")
		old := s.allocationsOf("db")[0]

		// The disk is renamed, and leaves the rest of its directory behind.
		s.is(put(s.api, "/v1/allocation/"+old.ID+"/stop", nil), "ok")
		s.becomes(s.allocations("db"), "n1 v0 run/running healthy previous", "n1 v0 stop/complete healthy migrate next "+migrated)
		s.is(s.inheritedDisk(s.allocationsOf("db")[1]), "true")
		s.is(s.files(old.ID, "alloc")(), "logs/ tmp/")

		// A system allocation is replaced only by a later evaluation.
		statuses := func() (text string) {
			for _, a := range s.allocationsOf("logs") {
				text = line(text, a.ClientStatus)
			}
			return text
		}
		s.becomes(statuses, "running")
		s.is(put(s.api, "/v1/allocation/"+s.allocationsOf("logs")[0].ID+"/stop", nil), "ok")
		s.becomes(statuses, "complete")
		_, _, err := s.api.Jobs().ForceEvaluate("logs", nil)
		must(s.T, err)
		s.becomes(statuses, "complete running")
	})
}
