//go:build !linux

package host

// BootID implements Machine.
func (Local) BootID() string { return "" }

// Elsewhere than on Linux, only a missed heartbeat shows that a holder has died.

func processSpace() string { return "" }

func processStart(int) string { return "" }

func processEnded(int, string) bool { return false }
