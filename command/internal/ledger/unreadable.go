package ledger

import (
	"errors"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Unreadable reports whether an error is about a record that is damaged, or that a
// later release wrote.
func Unreadable(err error) bool {
	reason, _ := errors.AsType[verdict.Reason](err)
	return reason.Code == verdict.CodeRecordUnreadable
}

func damaged(path string) error {
	return verdict.Because(verdict.CodeRecordUnreadable, verdict.Subject{}, fmt.Sprintf("Our record %q is damaged", path),
		"To clear it, and with it what it remembers, run: "+purge(path))
}

func damagedIf(err error, path string) error {
	if err != nil {
		return damaged(path)
	}
	return nil
}

func newer(path string, format, known int) error {
	return verdict.Because(verdict.CodeRecordUnreadable, verdict.Subject{},
		fmt.Sprintf("Our record %q has format %d, and this release reads up to format %d", path, format, known),
		"Upgrade nomad-ext. To clear the record instead, run: "+purge(path))
}

// purge needs no quoting: Nomad allows only letters, digits and -_~/ in a path.
func purge(path string) string {
	return "nomad var purge -namespace=" + model.DefaultNamespace + " " + path
}
