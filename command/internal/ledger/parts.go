package ledger

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
)

// A variable holds 64 KiB. A longer value is first written to variables of its own,
// which never change, and the record then names them. So a reader sees all of one
// value or all of another.
const (
	partSize = 60_000
	// smallPartSize is for Nomad 1.4, where it holds 16 KiB.
	smallPartSize = 16_000
	partMark      = "/~"
	itemText      = "text"
)

// errRewritten says that a record was replaced while its parts were being read.
var errRewritten = errors.New("the record was rewritten")

// textOf gives a record's value as JSON.
func textOf(ctx context.Context, client *cluster.Client, variable *cluster.Variable) (string, error) {
	if variable.Items[itemParts] == "" {
		return variable.Items[itemRecord], nil
	}
	var text strings.Builder
	for name := range strings.FieldsSeq(variable.Items[itemParts]) {
		if strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") != "" {
			return "", damaged(variable.Path)
		}
		part, err := client.Variable(ctx, variable.Path+partMark+name)
		if err != nil {
			return "", err
		}
		if part == nil {
			return "", missingPart(ctx, client, variable)
		}
		text.WriteString(part.Items[itemText])
	}
	return text.String(), nil
}

func missingPart(ctx context.Context, client *cluster.Client, variable *cluster.Variable) error {
	now, err := client.Variable(ctx, variable.Path)
	switch {
	case err != nil:
		return err
	case now != nil && now.ModifyIndex == variable.ModifyIndex:
		return damaged(variable.Path)
	default:
		return errRewritten
	}
}

// putParts stores a long text, and gives the names of its parts.
func putParts(ctx context.Context, client *cluster.Client, path string, text []byte, limit int) (string, error) {
	var names []string
	for len(text) > 0 {
		size := min(len(text), limit)
		for size < len(text) && !utf8.RuneStart(text[size]) {
			size--
		}
		name := rand.Text()[:12]
		part := cluster.Variable{Path: path + partMark + name, Items: map[string]string{itemText: string(text[:size])}}
		if _, err := client.Write().PutVariable(ctx, part); err != nil {
			return "", err
		}
		names = append(names, name)
		text = text[size:]
	}
	return strings.Join(names, " "), nil
}

// withoutOldParts makes a write, and then removes the parts that were there before it.
// Those of a process that died or lost a race go too: its check-and-set can no longer pass.
func withoutOldParts(ctx context.Context, client *cluster.Client, path string, anyParts bool, write func() error) error {
	if !anyParts {
		return write()
	}
	old, err := client.Variables(ctx, path+partMark)
	if err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	for _, part := range old {
		// The next write removes one that stays.
		_ = client.Write().DeleteVariable(ctx, part.Path, part.ModifyIndex)
	}
	return nil
}
