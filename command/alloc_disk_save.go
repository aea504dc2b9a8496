package command

import (
	"context"
	"fmt"
	"os"

	"github.com/posener/complete"
	"golang.org/x/term"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// uuidLength is that of an ID with its dashes.
const uuidLength = 36

// AllocDiskSaveCommand writes an allocation's ephemeral disk as a tar.
type AllocDiskSaveCommand struct {
	Meta
	file    string
	results saveResults
}

// Name is the command's name.
func (c *AllocDiskSaveCommand) Name() string { return "alloc-disk-save" }

// Synopsis is the command's line in the general help.
func (c *AllocDiskSaveCommand) Synopsis() string {
	return "Save an allocation's ephemeral disk as a tar"
}

// Help is the command's own help.
func (c *AllocDiskSaveCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *AllocDiskSaveCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *AllocDiskSaveCommand) AutocompleteArgs() complete.Predictor {
	return c.predict(c, c.findAllocations)
}

func (c *AllocDiskSaveCommand) manual() manual {
	return manual{
		arguments: "-output=<file> <allocation>",
		description: `Writes an allocation's alloc/data and each task's local directory as a tar, with
paths relative to the allocation's directory. It works from any machine, also for
an allocation that has stopped, until Nomad collects it.

Exits 0 only if every plain file came whole, and none changed meanwhile. Otherwise
what could be read is kept as <file>.incomplete. Symbolic links, sockets and pipes
are named and left out, and owners are not kept: Nomad's API gives neither.`,
		acl: "read-fs in the allocation's namespace, and read-job to give only the start of its ID.",
		examples: `
nomad-ext alloc-disk-save -output=db.tar e2fc0b3b
nomad-ext alloc-disk-save -output=- e2fc0b3b | gzip >db.tar.gz`,
		common: []string{"output"},
	}
}

func (c *AllocDiskSaveCommand) declare(f *flagSet) {
	f.required("output", "file",
		`The archive to write, or "-" for standard output. Required.`, complete.PredictFiles("*"), func(text string) {
			c.file = text
			c.output.DataOnStdout = text == "-"
		})
	c.declareGeneral(f)
}

// Run runs the command.
func (c *AllocDiskSaveCommand) Run(args []string) int {
	c.results = saveResults{Disk: disk.Report{Omissions: []disk.Omission{}}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *AllocDiskSaveCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	out, err := c.open(ctx)
	if err != nil {
		return v, err
	}
	defer out.Discard()
	id, err := c.resolve(ctx, s, args)
	if err != nil {
		return v, err
	}
	c.results.AllocID = id
	s.Monitor.Tell(monitor.SavingDisk(id))
	if err := disk.Save(ctx, s, id, out, &c.results.Disk); err != nil {
		return v, err
	}
	v = c.results.Disk.Verdict(id)
	whole := v.Outcome() == verdict.Done
	c.results.Output, err = out.Finish(whole)
	if !whole && c.results.Output != "" {
		s.Monitor.Warn(v.Warnings...)
		s.Monitor.Fail(v)
		s.Monitor.Tell(monitor.DiskPartlySaved(c.results.Output))
	}
	return v, err
}

func (c *AllocDiskSaveCommand) open(ctx context.Context) (*disk.Output, error) {
	stdout, isFile := c.Streams.Stdout.(*os.File)
	switch {
	case c.file == "":
		return nil, usageError(`Say where the archive goes, with -output=FILE or -output=-`)
	case c.failFast:
		return nil, usageError("-fail-fast does not apply: a rescue saves all that it can")
	case c.file != "-":
		return disk.ToFile(ctx, c.file)
	case c.output.JSON:
		return nil, usageError("-json and -output=- both need standard output; write the archive to a file")
	case isFile && term.IsTerminal(int(stdout.Fd())):
		return nil, usageError("-output=- would write the archive to the terminal; redirect it, or name a file")
	default:
		return disk.ToStream(ctx, c.Streams.Stdout), nil
	}
}

// resolve gives the allocation's ID. A whole one needs no right to read the allocation.
func (c *AllocDiskSaveCommand) resolve(ctx context.Context, s wait.Session, args []string) (string, error) {
	given, err := c.readArguments(ctx, args, listSeparators)
	if err != nil {
		return "", err
	}
	if len(given.names) != 1 {
		return "", usageError("Give exactly one allocation ID")
	}
	ids, err := resolveAll(ctx, given.names, "allocation", func(ctx context.Context, prefix cluster.Prefix) (*string, error) {
		a, err := s.Client.ResolveAllocation(ctx, prefix, c.namespace)
		whole := len(prefix.String()) == uuidLength
		switch {
		case err == nil:
			return &a.ID, nil
		case whole && cluster.Is(err, cluster.Denied):
			return new(prefix.String()), nil
		}
		reason := wait.Cause(ctx, err)
		if !whole && (reason.Code == verdict.CodeNotFound || reason.Code == verdict.CodeDenied) {
			reason.Details = append(reason.Details, "With only read-fs, give the allocation's whole ID")
		}
		return nil, reason
	}, func(id *string) string { return *id })
	if err != nil {
		return "", err
	}
	return *ids[0], nil
}

type saveResults struct {
	AllocID string
	// Output is the file that was written, and is empty for a stream.
	Output string
	Disk   disk.Report
}

func (r *saveResults) Headline() string {
	headline := fmt.Sprintf("Saved %s (%s)", verdict.Plural(r.Disk.Files, "file"), verdict.ByteSize(r.Disk.Bytes))
	if r.Output == "" {
		return headline
	}
	return fmt.Sprintf("%s to %q", headline, r.Output)
}

func (r *saveResults) Summary(verdict.Names) [][]string { return nil }
