package host

import (
	"os"
	"os/user"
	"strconv"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Self implements Machine.
func (Local) Self(command string) model.Holder {
	holder := model.Holder{Command: command, User: strconv.Itoa(os.Getuid()), PID: os.Getpid()}
	if account, err := user.Current(); err == nil {
		holder.User = account.Username
	}
	holder.Host, _ = os.Hostname()
	if space := processSpace(); space != "" {
		holder.Process = space + " " + processStart(holder.PID)
	}
	return holder
}

// Exited implements Machine.
func (Local) Exited(holder model.Holder) bool {
	started, isLocal := localStart(holder)
	return isLocal && processEnded(holder.PID, started)
}

// Runs implements Machine.
func (Local) Runs(holder model.Holder) bool {
	started, isLocal := localStart(holder)
	return isLocal && !processEnded(holder.PID, started)
}

// localStart gives when a holder's process started, if its ID means anything here.
func localStart(holder model.Holder) (started string, isLocal bool) {
	space, started, _ := strings.Cut(holder.Process, " ")
	return started, space != "" && space == processSpace()
}
