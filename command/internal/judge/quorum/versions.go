package quorum

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// release gives the three numbers of a version, such as 1.11.3+ent, or nil if it has none.
func release(version string) []int {
	numbers := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &numbers[0], &numbers[1], &numbers[2]); err != nil {
		return nil
	}
	return numbers
}

// CanHandOver reports whether a leader of this version can hand leadership over.
func CanHandOver(version string) bool { return slices.Compare(release(version), []int{1, 7}) >= 0 }

// Upgraded judges the version on which a server came back. Nomad enforces no rule about it,
// but an older server can crash on an entry that a newer one wrote.
func Upgraded(server model.Server, before string) verdict.Verdict {
	subject := verdict.Subject{Server: server.Name}
	was := release(before)
	now := release(server.Version)
	v := verdict.Passed()
	switch {
	case was == nil || now == nil:
	case slices.Compare(now, was) < 0:
		fell := verdict.Because(verdict.CodeVersionFell, subject, fmt.Sprintf(
			"Server %q came back on Nomad %s, and ran %s; Nomad does not support downgrades", server.Name, server.Version, before))
		// Its version comes by gossip, which may be behind.
		v.Add(verdict.Part{Reason: fell, Quiet: true, Poll: true}.Lapses(Silence, verdict.Failed, fell.Code, fell.Message))
	case now[0] == was[0] && now[1] > was[1]+2:
		v.Warnings = []verdict.Reason{verdict.Because(verdict.CodeVersionsDiffer, subject,
			fmt.Sprintf("Server %q went from Nomad %s to %s; only versions two releases apart are meant to work together",
				server.Name, before, server.Version))}
	}
	return v
}

// Differing names the servers' versions if they are not all the same.
func Differing(servers []model.Server) []verdict.Reason {
	var versions, lines []string
	for _, server := range Present(servers) {
		versions = append(versions, server.Version)
		lines = append(lines, fmt.Sprintf("Server %q runs %s", server.Name, server.Version))
	}
	if len(slices.Compact(versions)) <= 1 {
		return nil
	}
	return []verdict.Reason{verdict.Because(verdict.CodeVersionsDiffer, verdict.Subject{},
		"The servers run different versions of Nomad", lines...)}
}
