package guest

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// ErrWentDown says that the guest went down before a script had ended.
var ErrWentDown = errors.New("the guest went down")

// Answer is how a script ended.
type Answer struct {
	Code   int
	Output string
}

// fromShell reads what root/usr/local/bin/test-shell writes.
func (g *Guest) fromShell(line string) {
	if boot, isUp := strings.CutPrefix(line, "up "); isUp {
		g.boot = boot
		return
	}
	var id, code int
	var encoded string
	// A script that printed nothing has no third word.
	if words, _ := fmt.Sscan(line, &id, &code, &encoded); words >= 2 {
		output, _ := base64.StdEncoding.DecodeString(encoded)
		g.answers[id] = Answer{Code: code, Output: strings.TrimSpace(string(output))}
	}
}

// Run waits until the guest is up, and runs a script there as root, with "sh -e".
func (g *Guest) Run(ctx context.Context, script string) (answer Answer, err error) {
	var boot string
	var id int
	err = g.await(ctx, "the boot of "+g.Name, func() (bool, error) {
		g.scripts++
		id = g.scripts
		boot = g.boot
		return boot != "", nil
	})
	if err != nil {
		return answer, err
	}
	if _, err := fmt.Fprintln(g.shell, boot, id, base64.StdEncoding.EncodeToString([]byte(script))); err != nil {
		return answer, err
	}
	err = g.await(ctx, "a script on "+g.Name, func() (ended bool, err error) {
		answer, ended = g.answers[id]
		if !ended && g.boot != boot {
			return false, ErrWentDown
		}
		return ended, nil
	})
	return answer, err
}

func (g *Guest) await(ctx context.Context, what string, done func() (bool, error)) error {
	return testcluster.WaitFor(ctx, what, func() (bool, error) {
		g.mu.Lock()
		defer g.mu.Unlock()
		return done()
	})
}
