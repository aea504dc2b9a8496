// Command nomad-ext blocks until an operation in a Nomad cluster is really over.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/mitchellh/cli"

	"github.com/nomad-ext/nomad-ext/command"
)

const name = "nomad-ext"

// version is set at link time.
var version = "dev"

func main() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	// Asking for a signal would undo nohup, which has set it to be ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	// A closed pipe must not kill the wait. Ignoring the signal instead would
	// pass that on to hooks.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	meta := command.NewMeta(os.Stdin, os.Stdout, os.Stderr)
	meta.Signals = signals
	meta.Version = version
	os.Exit(run(os.Args[1:], meta))
}

// run dispatches the arguments. Left to itself, cli.CLI exits 0 without running
// a named command if it sees -h as a flag's value, -v, an installer flag or a
// stray COMP_LINE, and exits 127 for an unknown one. So it is given only the
// invocations that cannot be mistaken for work.
func run(args []string, meta command.Meta) int {
	factories := commands(meta)
	first := ""
	if len(args) > 0 {
		first = args[0]
	}
	if slices.Contains([]string{"-v", "-version", "--version"}, first) && len(args) == 1 {
		first = "version"
	}
	if factory, ok := factories[first]; ok {
		c, _ := factory()
		return c.Run(args[1:])
	}

	app := &cli.CLI{
		Name: name, Args: args, Commands: factories, Autocomplete: true,
		HelpFunc: generalHelp, HelpWriter: meta.Streams.Stdout, ErrorWriter: meta.Streams.Stderr,
	}
	// Bash calls a completer with the program's name, and two words of the line.
	line := strings.Fields(os.Getenv("COMP_LINE"))
	if completing := len(line) > 0 && (len(args) == 0 || first == line[0]); !completing {
		_ = os.Unsetenv("COMP_LINE")
		switch {
		case slices.Contains([]string{"help", "-h", "-help", "--help"}, first) &&
			(len(args) == 1 || (len(args) == 2 && factories[args[1]] != nil)):
			app.Args = append(slices.Clone(args[1:]), "-h")
		case len(args) == 1 && (first == "-help-all" || first == "--help-all"):
			fmt.Fprint(meta.Streams.Stdout, generalHelp(factories), "\n\n", command.GeneralOptionsHelp(), "\n")
			return 0
		case len(args) == 1 &&
			slices.Contains([]string{"autocomplete-install", "autocomplete-uninstall"}, strings.TrimLeft(first, "-")) && first[0] == '-':
		default:
			fmt.Fprint(meta.Streams.Stderr, complaint(args), generalHelp(factories), "\n")
			return 1
		}
	}
	code, err := app.Run()
	if err != nil {
		fmt.Fprintln(meta.Streams.Stderr, "Error:", err)
	}
	return min(code, 1)
}

func complaint(args []string) string {
	switch {
	case len(args) == 0:
		return ""
	case strings.HasPrefix(args[0], "-"):
		return "Error: the command comes first, and its flags after it.\n\n"
	default:
		return fmt.Sprintf("Error: unknown command %.60q.\n\n", args[0])
	}
}

func generalHelp(factories map[string]cli.CommandFactory) string {
	_, list, _ := strings.Cut(cli.BasicHelpFunc(name)(factories), "\n\n")
	return "Usage: nomad-ext <command> [options] [arguments]\n\n" +
		"Takes Nomad nodes out of service, and puts them back, without taking services\n" +
		"down. Each command blocks until its operation is really over, then exits with\n" +
		"0 (done), 2 (cannot be scheduled) or 1 (anything else).\n\n" + list +
		"\nRun \"nomad-ext <command> -h\" for a command's examples and usual options,\n" +
		"\"nomad-ext -help-all\" for the general options, and\n" +
		"\"nomad-ext -autocomplete-install\" to set up tab completion."
}
