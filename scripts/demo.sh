#!/bin/sh
# Drains a node of a throwaway cluster with Nomad and with nomad-ext, while requests go to its service.
# With the argument "cluster", it leaves the cluster up to play with instead.
set -eu
cd "$(dirname "$0")/.."

# Found here rather than by the launcher, so that a download shows its progress.
NOMAD_BIN=$(scripts/get-nomad.sh)
export NOMAD_BIN
make --no-print-directory binary

# "go run" would not pass SIGTERM on, and the cluster would miss its clean-up.
CGO_ENABLED=0 go build -trimpath -o bin/devcluster ./command/internal/dev/devcluster
if [ "${1:-}" = cluster ]; then
	exec bin/devcluster
fi
exec bin/devcluster demo bin/nomad-ext
