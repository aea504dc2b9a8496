//go:build !linux

package testcluster

import "syscall"

func agentAttributes() *syscall.SysProcAttr { return nil }

// removeLeftovers needs /proc. Elsewhere, a task lasts until its script ends.
func removeLeftovers(string) error { return nil }
