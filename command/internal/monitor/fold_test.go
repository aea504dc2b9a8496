package monitor

import (
	"regexp"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestFolding(t *testing.T) {
	for line, want := range map[string]string{
		"This one fits the thirty-two ok":          "",
		"Dry run: nothing stands in the way of it": "Dry run: nothing stands in the|  way of it",
		"Größe und Länge zählen je einmal":         "",
		"The disk of this allocation is verified, " +
			"since its copy came": "The disk of this allocation is|  verified, since its copy came",
		"  A detail keeps its own indent when it is folded":           "  A detail keeps its own indent|    when it is folded",
		`To undo the drain, use "nomad-ext node-restore" on it`:       `To undo the drain, use|  "nomad-ext node-restore" on it`,
		"To stop it, run: tar -x -f a-long-name -C another-long-name": "To stop it, run:|  tar -x -f a-long-name -C another-long-name",
		"Remove it: nomad node meta apply -node-id=abc -unset=key":    "Remove it:|  nomad node meta apply -node-id=abc -unset=key",
		"  nomad-ext alloc-disk-save -output=FILE 0a1b2c3d":           "",
		"  0a1b2c3d  web.g[0]  default  worker-1  running":            "",
	} {
		if want == "" {
			want = line
		}
		if got := strings.Join(fold(line, 32), "|"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOnlyATerminalGetsShortFoldedLines(t *testing.T) {
	const long = "This message is longer than the terminal is wide"
	p := monitored(t, Options{}, "", func(m *Monitor) verdict.Verdict {
		m.console.mu.Lock()
		m.console.widthOut = func() int { return 50 }
		m.console.mu.Unlock()
		m.say(Heading, long)
		m.Log("task", long)
		m.say(Warning, long)
		return verdict.Passed()
	})
	p.stdout = regexp.MustCompile(`\d\d:\d\d:\d\d`).ReplaceAllString(p.stdout, "hh:mm:ss")
	p.want(t, 0, `
==> hh:mm:ss This message is longer than the
               terminal is wide
    hh:mm:ss task | `+long+`
==> hh:mm:ss All is well
`, "==> T: "+long+"\n")
}

func TestATableFoldsOnlyItsLastColumn(t *testing.T) {
	lines := Columns([][]string{{"Node", "Why"}, {"größe", "No eligible node is ready in the datacenter"}, {"n2", "fine"}})
	for width, want := range map[int]string{
		80: "Node   Why|größe  No eligible node is ready in the datacenter|n2     fine",
		40: "Node   Why|größe  No eligible node is ready in the|         datacenter|n2     fine",
		32: "Node   Why|größe|    No eligible node is ready in|      the datacenter|n2     fine",
	} {
		if got := strings.Join(foldTable(lines, len("Node   "), width), "|"); got != want {
			t.Errorf("at %d columns: got %q, want %q", width, got, want)
		}
	}
}
