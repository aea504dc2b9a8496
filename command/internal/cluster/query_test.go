package cluster

import (
	"context"
	"errors"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestAPanicInParallelWorkIsAnInternalError(t *testing.T) {
	err := Each(t.Context(), []int{1, 2}, func(_ context.Context, _, item int) error {
		if item == 2 {
			panic("a bug")
		}
		return nil
	})
	if reason, _ := errors.AsType[verdict.Reason](err); reason.Code != verdict.CodeInternal {
		t.Fatalf("got %v, want an internal error", err)
	}
}
