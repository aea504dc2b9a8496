package command

import (
	"fmt"
	"runtime"
)

// VersionCommand prints the version.
type VersionCommand struct{ Meta }

// Name is the command's name.
func (c *VersionCommand) Name() string { return "version" }

// Synopsis is the command's line in the general help.
func (c *VersionCommand) Synopsis() string { return "Print the version of nomad-ext" }

// Help is the command's own help.
func (c *VersionCommand) Help() string {
	return "Usage: nomad-ext version\n\n  Prints the version of nomad-ext, and what it was built with and for."
}

// Run prints the version.
func (c *VersionCommand) Run(args []string) int {
	return c.print(c.Help(), args, func(args []string) (string, bool) {
		return fmt.Sprintf("nomad-ext %s (%s, %s/%s)\n", c.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH), len(args) == 0
	})
}
