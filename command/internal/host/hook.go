// Package host deals with the machine that nomad-ext runs on: its processes,
// systemd and syslog.
package host

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// hookLinger is how long a hook's background children may hold its output open.
	hookLinger  = 300 * time.Millisecond
	maxHookLine = 4096
)

// NodeEnv gives the variables that tell a command of a node. It reaches the command only
// through the environment, because a node's name is chosen by whoever runs its agent.
func NodeEnv(node *model.Node) []string {
	return []string{"NOMAD_EXT_NODE_ID=" + node.ID, "NOMAD_EXT_NODE_NAME=" + node.Name, "NOMAD_EXT_NODE_ADDR=" + NodeAddress(node)}
}

// NodeAddress is that of a full node's agent, without the port.
func NodeAddress(node *model.Node) string {
	address, _, err := net.SplitHostPort(node.HTTPAddr)
	if err != nil {
		return node.HTTPAddr
	}
	return address
}

// ServerEnv is NodeEnv for a server.
func ServerEnv(server model.Server) []string {
	return []string{
		"NOMAD_EXT_SERVER_NAME=" + server.Name, "NOMAD_EXT_SERVER_ID=" + server.ID,
		"NOMAD_EXT_SERVER_ADDRESS=" + server.Address, "NOMAD_EXT_SERVER_VERSION=" + server.Version,
	}
}

// RunCommand runs an operator's shell command, and gives its exit code, or -1 if a signal ended it.
func RunCommand(ctx context.Context, command string, env []string, onLine func(string)) (int, error) {
	output := &LineWriter{OnLine: onLine, Limit: maxHookLine}
	defer output.Flush()
	return Of(ctx).Shell(ctx, command, env, output)
}

// Shell implements Machine.
func (Local) Shell(ctx context.Context, command string, env []string, output io.Writer) (int, error) {
	cmd := shell(ctx, command)
	cmd.Env = append(os.Environ(), env...)
	return runShell(ctx, cmd, output)
}

// Feed implements Machine.
func (Local) Feed(ctx context.Context, command string, input []byte, output io.Writer) (int, error) {
	cmd := shell(ctx, command)
	cmd.Stdin = bytes.NewReader(input)
	return runShell(ctx, cmd, output)
}

func runShell(ctx context.Context, cmd *exec.Cmd, output io.Writer) (int, error) {
	cmd.Stdout = output
	cmd.Stderr = output
	cmd.WaitDelay = hookLinger
	err := runTethered(cmd)
	if ctx.Err() != nil {
		return -1, ctx.Err()
	}
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited && !errors.Is(err, exec.ErrWaitDelay) {
		return -1, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

// LineWriter splits what is written to it into lines of at most Limit bytes.
type LineWriter struct {
	OnLine  func(string)
	Limit   int
	pending []byte
}

func (w *LineWriter) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	for {
		end := bytes.IndexByte(w.pending, '\n')
		switch {
		case end >= 0 && end <= w.Limit:
			w.OnLine(string(w.pending[:end]))
			w.pending = w.pending[end+1:]
		case len(w.pending) > w.Limit:
			w.OnLine(string(w.pending[:w.Limit]))
			w.pending = w.pending[w.Limit:]
		default:
			return len(p), nil
		}
	}
}

// Flush passes on a last line that has no newline.
func (w *LineWriter) Flush() {
	if len(w.pending) > 0 {
		w.OnLine(string(w.pending))
		w.pending = nil
	}
}

// Tail keeps the last Limit lines of a command's output, to explain its failure.
type Tail struct {
	Limit int
	Lines []string
}

// Add takes in one more line.
func (t *Tail) Add(line string) {
	t.Lines = append(t.Lines[max(0, len(t.Lines)-t.Limit+1):], line)
}
