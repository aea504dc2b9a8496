package host

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"
)

// ShutdownLocks implements Machine. "systemctl reboot" from a service ignores them.
// A host with no bus, or no logind on it, has none.
func (Local) ShutdownLocks(ctx context.Context) ([]Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// ConnectSystemBus has no error of its own for a missing bus.
	address := cmp.Or(os.Getenv("DBUS_SYSTEM_BUS_ADDRESS"), "unix:path=/run/dbus/system_bus_socket")
	bus, err := dbus.Connect(address, dbus.WithContext(ctx))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer bus.Close()

	var locks []Lock
	logind := bus.Object("org.freedesktop.login1", "/org/freedesktop/login1")
	err = logind.CallWithContext(ctx, "org.freedesktop.login1.Manager.ListInhibitors", dbus.FlagNoAutoStart).Store(&locks)
	switch failure, _ := errors.AsType[dbus.Error](err); failure.Name {
	case "org.freedesktop.DBus.Error.NameHasNoOwner", "org.freedesktop.DBus.Error.ServiceUnknown":
		return nil, nil
	default:
		return slices.DeleteFunc(locks, func(l Lock) bool { return !l.blocksShutdown() }), err
	}
}
