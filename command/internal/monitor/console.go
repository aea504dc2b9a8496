// Package monitor turns events into everything that a command prints: text, JSON
// and syslog.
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
	// DataOnStdout moves progress to standard error, as JSON does.
	DataOnStdout bool
	// Secrets are kept out of all output.
	Secrets []string
}

// console is the terminal, or the pipes, that all monitors of a command share.
type console struct {
	options Options
	streams *Streams
	// bare is the command's Ui, and plain the same with progress moved to standard
	// error if standard output carries data. prefixed wraps plain.
	bare, plain, prefixed cli.Ui
	// progress is the stream behind plain's Output.
	progress *stream
	// terminal is the file behind progress if it can show live lines.
	terminal  *os.File
	colorErr  bool
	colorOut  bool
	redaction *strings.Replacer
	// widthOut and widthErr give a stream's columns, or 0 if it is no terminal.
	widthOut, widthErr func() int

	mu sync.Mutex
	// copies get every line too, whatever -quiet says.
	copies []func(Level, string)
	// live counts the lines at the foot of the terminal that get redrawn.
	live int
	// printed is when the last message or table was.
	printed time.Time
}

func newConsole(ui cli.Ui, streams *Streams, options Options) *console {
	c := &console{options: options, streams: streams, bare: ui, plain: ui, progress: streams.out}
	stdout := streams.Stdout
	if options.JSON || options.DataOnStdout {
		c.plain = errorStreamUi{ui}
		c.progress = streams.err
		stdout = streams.Stderr
	}
	c.prefixed = &cli.PrefixedUi{OutputPrefix: "    ", InfoPrefix: "==> ", WarnPrefix: "==> ", ErrorPrefix: "==> ", Ui: c.plain}
	colored := func(w io.Writer) bool {
		return !options.NoColor && (options.ForceColor || (terminalOf(w) != nil && os.Getenv("NO_COLOR") == ""))
	}
	c.colorOut = colored(stdout)
	c.colorErr = colored(streams.Stderr)
	c.widthOut = widthOf(stdout)
	c.widthErr = widthOf(streams.Stderr)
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

func terminalOf(w io.Writer) *os.File {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return file
	}
	return nil
}

// widthOf asks a terminal each time, since its window can be resized.
func widthOf(w io.Writer) func() int {
	file := terminalOf(w)
	return func() int {
		if file == nil {
			return 0
		}
		width, _, err := term.GetSize(int(file.Fd()))
		if err != nil || width < 1 {
			return 80
		}
		return width
	}
}

// clean is the one gate through which other people's text passes.
func (c *console) clean(text string, limit int) string {
	return clean(c.redaction.Replace(text), limit)
}

// print writes a message and the lines under it as one block.
func (c *console) print(level Level, limit int, text string, details ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lines := []string{c.clean(text, limit)}
	for _, detail := range details {
		lines = append(lines, "  "+c.clean(detail, limit))
	}
	c.copy(level, lines)
	c.printed = time.Now()
	if level < Warning && c.options.Quiet {
		return
	}
	c.eraseLive()
	width := c.widthOut()
	if level >= Warning {
		width = c.widthErr()
	}
	stamp := time.Now().Format(time.RFC3339) + ": "
	if width > 0 {
		stamp = time.Now().Format(time.TimeOnly) + " "
	}
	// PrefixedUi prefixes only the first line of a message, so each goes alone.
	for i, line := range lines {
		pieces := []string{line}
		// Other people's output, which has the longer limit, keeps its own lines.
		if width > 0 && limit == maxLine {
			pieces = fold(line, width-len("==> ")-len(stamp))
		}
		c.writer(level, i == 0)(stamp + c.paint(level, pieces[0]))
		for _, piece := range pieces[1:] {
			c.writer(level, false)(strings.Repeat(" ", len(stamp)) + c.paint(level, piece))
		}
	}
}

// writer picks the Ui's method for a line of a message.
func (c *console) writer(level Level, first bool) func(string) {
	switch {
	case level >= Warning && !first:
		// PrefixedUi's only indented level goes to standard output.
		return func(line string) { c.plain.Error("    " + line) }
	case level == Failure:
		return c.prefixed.Error
	case level == Warning:
		return c.prefixed.Warn
	case level == Heading && first:
		return c.prefixed.Info
	default:
		return c.prefixed.Output
	}
}

var levelColors = map[Level]color.Attribute{Heading: color.Bold, Warning: color.FgYellow, Failure: color.FgRed}

func (c *console) paint(level Level, line string) string {
	colored := c.colorOut
	if level >= Warning {
		colored = c.colorErr
	}
	if !colored || level == Detail {
		return line
	}
	paint := color.New(levelColors[level])
	paint.EnableColor()
	return paint.Sprint(line)
}

func (c *console) copy(level Level, lines []string) {
	for _, send := range c.copies {
		for _, line := range lines {
			send(level, line)
		}
	}
}

// table writes rows that have no prefix, after a blank line.
func (c *console) table(rows [][]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lines := Columns(rows)
	for i, line := range lines {
		lines[i] = c.redaction.Replace(line)
	}
	c.copy(Detail, lines)
	c.printed = time.Now()
	if c.options.Quiet {
		return
	}
	if width := c.widthOut(); width > 0 {
		header := rows[0]
		lines = foldTable(lines, strings.LastIndex(lines[0], header[len(header)-1]), width)
	}
	c.eraseLive()
	c.plain.Output("\n" + strings.Join(lines, "\n"))
}

func (c *console) printedAt() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.printed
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
		width = 80
		height = 24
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
