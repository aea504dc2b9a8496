package host

import (
	"os"
	"os/user"
	"strconv"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Self describes this process as the holder of something.
func Self(command string) model.Holder {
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

// Exited reports whether a holder's process is known to have ended. That can be
// known only on its own machine, and before the next boot.
func Exited(holder model.Holder) bool {
	space, started, _ := strings.Cut(holder.Process, " ")
	return space != "" && space == processSpace() && processEnded(holder.PID, started)
}
