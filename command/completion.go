package command

import (
	"strings"

	"github.com/posener/complete"
)

// The scripts find nomad-ext on PATH, so they hold wherever it is installed.
// Each passes only the text before the cursor, which is all that completion reads.
var completionScripts = map[string]string{
	"bash": "complete -C nomad-ext nomad-ext\n",
	"zsh": `#compdef nomad-ext
_nomad-ext() {
  local line="${(j: :)words[1,CURRENT-1]} $PREFIX"
  local -a candidates
  candidates=(${(f)"$(COMP_LINE=$line command nomad-ext)"})
  compset -P 1 '-*='
  compadd -a candidates
}
if [[ $funcstack[1] == _nomad-ext ]]; then
  _nomad-ext "$@"
else
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
  compdef _nomad-ext nomad-ext
fi
`,
	"fish": `function __nomad_ext_complete
    set -l flag (string match -r -- '^-[^=]*=' (commandline -ct))
    for candidate in (env COMP_LINE=(commandline -cp | string collect) nomad-ext)
        echo "$flag$candidate"
    end
end
complete -c nomad-ext -f -a '(__nomad_ext_complete)'
`,
}

// CompletionCommand prints a shell's completion script.
type CompletionCommand struct{ Meta }

// Name is the command's name.
func (c *CompletionCommand) Name() string { return "completion" }

// Synopsis is the command's line in the general help.
func (c *CompletionCommand) Synopsis() string { return "Print a shell's tab completion script" }

// Help is the command's own help.
func (c *CompletionCommand) Help() string {
	return `Usage: nomad-ext completion bash|zsh|fish

  Prints the script that makes a shell complete commands, flags, and the IDs
  of live nodes, jobs, evaluations and allocations.

Examples:

  echo 'eval "$(nomad-ext completion bash)"' >> ~/.bashrc
  echo 'eval "$(nomad-ext completion zsh)"' >> ~/.zshrc
  nomad-ext completion fish > ~/.config/fish/completions/nomad-ext.fish`
}

// AutocompleteFlags completes flags.
func (c *CompletionCommand) AutocompleteFlags() complete.Flags { return nil }

// AutocompleteArgs completes shells.
func (c *CompletionCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictSet("bash", "zsh", "fish")
}

// Run prints the script.
func (c *CompletionCommand) Run(args []string) int {
	return c.print(c.Help(), args, func(args []string) (string, bool) {
		if len(args) != 1 {
			return "", false
		}
		script, known := completionScripts[args[0]]
		return script, known
	})
}

// print is the frame of a command that only prints text.
func (m *Meta) print(help string, args []string, text func(args []string) (string, bool)) int {
	defer m.Streams.Flush()
	args, err := newFlagSet().parse(args)
	if isHelp(err) {
		m.Ui.Output(help)
		return 0
	}
	output, ok := text(args)
	if err != nil || !ok {
		m.Ui.Error(help)
		return 1
	}
	m.Ui.Output(strings.TrimSuffix(output, "\n"))
	return 0
}
