package command

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/mitchellh/cli"
)

// answer runs a command that ends before it asks Nomad anything, and gives its output and exit code.
func answer(c definition, args ...string) (string, int) {
	var output strings.Builder
	meta := NewMeta(strings.NewReader(""), &output, io.Discard)
	code := meta.execute(c, args, nil, nil)
	return output.String(), code
}

func TestHelpFitsOnAScreen(t *testing.T) {
	const mostLines, mostColumns = 70, 80
	for _, c := range allCommands() {
		text, code := answer(c, "-h")
		if lines := strings.Count(text, "\n"); code != 0 || lines > mostLines {
			t.Errorf("%s -h exits %d with %d lines", c.Name(), code, lines)
		}
		for _, phrase := range []string{"Usage: nomad-ext " + c.Name(), "Examples:", "-help-all", c.(cli.Command).Help()} {
			if !strings.Contains(text, phrase) {
				t.Errorf("%s -h lacks %q", c.Name(), phrase)
			}
		}
		for line := range strings.SplitSeq(text, "\n") {
			if len(line) > mostColumns {
				t.Errorf("%s -h has a line of %d columns: %s", c.Name(), len(line), line)
			}
		}
	}
}

func TestEveryFlagIsInTheFullHelpOnceAndCompletes(t *testing.T) {
	for _, c := range allCommands() {
		text, code := answer(c, "-help-all")
		completions := c.(cli.CommandAutocomplete).AutocompleteFlags()
		if _, completes := completions["-help-all"]; code != 0 || !completes {
			t.Errorf("%s -help-all exits %d, and completes: %v", c.Name(), code, completes)
		}
		for _, info := range flagsOf(c).flags {
			_, completes := completions["-"+info.name]
			if count := strings.Count(text, "\n  "+info.synopsis()+"\n"); count != 1 || !completes {
				t.Errorf("%s -%s is described %d times, and completes: %v", c.Name(), info.name, count, completes)
			}
		}
	}
}

func TestTheExamplesInHelpParse(t *testing.T) {
	quoted := regexp.MustCompile(`'[^']*'`)
	for _, c := range allCommands() {
		examples := quoted.ReplaceAllString(strings.ReplaceAll(c.manual().examples, "\\\n", " "), "00:00-24:00")
		found := regexp.MustCompile(`nomad-ext `+c.Name()+`([^\n|&]*)`).FindAllStringSubmatch(examples, -1)
		if len(found) == 0 {
			t.Errorf("%s has no example", c.Name())
		}
		for _, example := range found {
			if _, err := flagsOf(c).parse(strings.Fields(example[1])); err != nil {
				t.Errorf("%s: %v", example[0], err)
			}
		}
	}
}

func TestAFlagThatWouldMeanNothingIsRefused(t *testing.T) {
	for c, names := range map[definition][]string{
		&FreezeCommand{}:     {"-namespace", "-fail-fast", "-verbose", "-yes", "-dry-run"},
		&ServerRollCommand{}: {"-namespace", "-fail-fast", "-deadline", "-surge", "-batch-size", "-wait-restart", "-all"},
		&JobRestartCommand{}: {"-deadline", "-force", "-surge", "-pinned", "-until", "-guard"},
		&RebalanceCommand{}:  {"-deadline", "-force", "-surge", "-pinned", "-until", "-guard"},
		&CheckCommand{}:      {"-deadline", "-force", "-surge", "-pinned", "-yes", "-placement-grace"},
	} {
		for _, name := range names {
			flags := flagsOf(c)
			_, err := flags.parse([]string{name + "=1"})
			_, completes := flags.completions()[name]
			if err == nil || !strings.Contains(err.Error(), name) || completes {
				t.Errorf("%s %s: got %v, and it completes: %v", c.Name(), name, err, completes)
			}
		}
	}
}
