package crash

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestAPanicInAGoroutineEndsTheContextWithAReason(t *testing.T) {
	Go(func() { panic("a hole in an answer") })
	<-Context().Done()
	reason, ok := errors.AsType[verdict.Reason](context.Cause(Context()))
	if !ok || reason.Code != verdict.CodeInternal || !strings.Contains(reason.Message, "a hole in an answer") {
		t.Errorf("the cause is %v", context.Cause(Context()))
	}
}
