package host

import (
	"os"
	"path/filepath"
	"testing"
)

func TestALeakedHelperOfNomadsIsNoTask(t *testing.T) {
	for name, c := range map[string]struct {
		line string
		// children is nil where the kernel does not tell.
		children *string
		idle     bool
	}{
		"a task":                    {line: "sleep\x00100\x00", children: new("")},
		"an executor with its task": {line: "nomad\x00executor\x00{}\x00", children: new("12 ")},
		"an executor alone":         {line: "nomad\x00executor\x00{}\x00", children: new(""), idle: true},
		"an executor that may be":   {line: "nomad\x00executor\x00{}\x00"},
		"a reader of logs":          {line: "nomad\x00logmon\x00", idle: true},
		"a container's writer":      {line: "nomad\x00docker_logger\x00", children: new("")},
	} {
		process := t.TempDir()
		files := map[string]*string{"cmdline": &c.line, "task/7/children": c.children}
		err := os.MkdirAll(filepath.Join(process, "task/7"), 0o755)
		for file, text := range files {
			if err == nil && text != nil {
				err = os.WriteFile(filepath.Join(process, file), []byte(*text), 0o644)
			}
		}
		if err != nil || servesNoTask(process) != c.idle {
			t.Errorf("%s: want %t, with error %v", name, c.idle, err)
		}
	}
}
