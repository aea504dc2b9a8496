//go:build !linux

package host

import "context"

// ShutdownLocks implements Machine.
func (Local) ShutdownLocks(context.Context) ([]Lock, error) { return nil, nil }
