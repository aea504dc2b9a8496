// Package monitor is everything that a command prints.
package monitor

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/fatih/color"
	"github.com/mitchellh/cli"
	"golang.org/x/term"
)

// Level is how much a line matters.
type Level uint8

// The levels of a line.
const (
	Detail Level = iota
	Heading
	Warning
	Failure
)

// Options are the output flags.
type Options struct {
	JSON, Verbose, Quiet bool
	NoColor, ForceColor  bool
	// Secrets are kept out of all output.
	Secrets []string
}

// console is the terminal, or the pipes, that all monitors of a command share.
type console struct {
	Options
	stdout, stderr *stream
	// progress is stdout, unless that is reserved for JSON.
	progress *stream
	// terminal is the file behind progress if it can show live lines.
	terminal  *os.File
	colorErr  bool
	colorOut  bool
	redaction *strings.Replacer

	mu sync.Mutex
	// copies get every line too, whatever -quiet says.
	copies []func(Level, string)
	// live counts the lines at the foot of the terminal that get redrawn.
	live int
}

func newConsole(stdout, stderr io.Writer, options Options) *console {
	c := &console{Options: options, stdout: newStream(stdout), stderr: newStream(stderr)}
	if sameFile(stdout, stderr) {
		// Two queues would reorder the lines.
		c.stderr = c.stdout
	}
	c.progress = c.stdout
	if options.JSON {
		c.progress, stdout = c.stderr, stderr
	}
	colored := func(w io.Writer) bool {
		return !options.NoColor && (options.ForceColor || (terminalOf(w) != nil && os.Getenv("NO_COLOR") == ""))
	}
	c.colorOut, c.colorErr = colored(stdout), colored(stderr)
	if !options.Quiet {
		c.terminal = terminalOf(stdout)
	}
	var pairs []string
	for _, secret := range options.Secrets {
		// Nomad's tokens are long; hiding a short one would garble other words.
		if len(secret) >= 8 {
			pairs = append(pairs, secret, "[token]")
		}
	}
	c.redaction = strings.NewReplacer(pairs...)
	return c
}

func sameFile(a, b io.Writer) bool {
	stat := func(w io.Writer) os.FileInfo {
		if file, ok := w.(*os.File); ok {
			info, _ := file.Stat()
			return info
		}
		return nil
	}
	first, second := stat(a), stat(b)
	return first != nil && second != nil && os.SameFile(first, second)
}

func terminalOf(w io.Writer) *os.File {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return file
	}
	return nil
}

// clean is the one gate through which other people's text passes.
func (c *console) clean(text string, limit int) string {
	return clean(c.redaction.Replace(text), limit)
}

// print writes a message and the lines under it as one block.
func (c *console) print(level Level, limit int, text string, details ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var block strings.Builder
	out, colored := c.progress, c.colorOut
	if level >= Warning {
		out, colored = c.stderr, c.colorErr
	}
	// PrefixedUi prefixes only the first line of a message, so each goes alone.
	ui := &cli.PrefixedUi{
		OutputPrefix: "    ", InfoPrefix: "==> ", WarnPrefix: "==> ", ErrorPrefix: "==> ",
		Ui: &cli.BasicUi{Writer: &block},
	}
	stamp := time.Now().Format(time.RFC3339) + ": "
	for i, line := range append([]string{text}, details...) {
		line, write := c.clean(line, limit), [...]func(string){ui.Output, ui.Info, ui.Warn, ui.Error}[level]
		if i > 0 {
			line, write = "  "+line, ui.Output
		}
		for _, send := range c.copies {
			send(level, line)
		}
		if colored && level != Detail {
			paint := color.New([...]color.Attribute{color.Reset, color.Bold, color.FgYellow, color.FgRed}[level])
			paint.EnableColor()
			line = paint.Sprint(line)
		}
		write(stamp + line)
	}
	if level >= Warning || !c.Quiet {
		c.eraseLive()
		_, _ = io.WriteString(out, block.String())
	}
}

// table writes lines that have no prefix, after a blank one.
func (c *console) table(out *stream, lines []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	text := c.redaction.Replace(strings.Join(lines, "\n"))
	for _, send := range c.copies {
		for line := range strings.SplitSeq(text, "\n") {
			send(Detail, line)
		}
	}
	if out != nil {
		c.eraseLive()
		_, _ = fmt.Fprintf(out, "\n%s\n", text)
	}
}

func (c *console) eraseLive() {
	if c.live > 0 {
		_, _ = fmt.Fprintf(c.progress, "\x1b[%dA\r\x1b[J", c.live)
		c.live = 0
	}
}

// drawLive replaces the lines at the foot of a terminal. They are cut to fit,
// because a line that wraps or scrolls could not be erased.
func (c *console) drawLive(lines []string) {
	if c.terminal == nil || !c.progress.flush(0, 0, nil) && len(lines) > 0 {
		return
	}
	width, height, err := term.GetSize(int(c.terminal.Fd()))
	if err != nil || width < 2 || height < 2 {
		width, height = 80, 24
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseLive()
	var block strings.Builder
	for _, line := range lines[max(0, len(lines)-height+1):] {
		runes := []rune(c.clean(line, maxLine))
		// Wrapping is off for the line, in case its characters are wide.
		block.WriteString("\x1b[?7l" + string(runes[:min(len(runes), width-1)]) + "\x1b[?7h\n")
		c.live++
	}
	_, _ = io.WriteString(c.progress, block.String())
}
