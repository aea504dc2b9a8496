#!/bin/sh
# Runs the tests against Docker, Consul and a CSI plugin, or says why this
# machine or user cannot. With CI set, that is a failure.
#
# Usage: test-stack.sh [flag of go test...]
set -eu
cd "$(dirname "$0")/.."

have() { for tool; do command -v "$tool" >/dev/null || return 1; done; }
leave_out() {
	echo "NOT RUN: the tests against Docker, Consul and CSI need $1." >&2
	[ -z "${CI:-}" ] || exit 1
	exit 0
}

[ "$(id -u)" = 0 ] || leave_out root
if ! grep -qs '^12\.' /etc/debian_version || [ "$(uname -m)" != x86_64 ]; then leave_out "Debian 12 on amd64"; fi
have unshare setpriv ip || leave_out "util-linux and iproute2"
have micromamba || have mamba || have conda || leave_out "micromamba, mamba or conda"
unshare --net --pid --mount-proc --fork true 2>/dev/null || leave_out "the right to create namespaces"
[ -w /sys/fs/cgroup/cgroup.procs ] || [ -w /sys/fs/cgroup/memory/cgroup.procs ] || leave_out "the right to create control groups"

# Inside the namespaces there is no network, so everything is fetched first.
NOMAD_BIN=$(scripts/get-nomad.sh)
STACK_DIR=$(scripts/get-stack.sh)
STACK_CSI_PLUGIN=$PWD/bin/csiplugin
export NOMAD_BIN STACK_DIR STACK_CSI_PLUGIN
go mod download
CGO_ENABLED=0 go build -C command/internal/dev/stack/csiplugin -buildvcs=false -o "$STACK_CSI_PLUGIN" .

go test -tags stack -exec "'$PWD/scripts/private-stack.sh'" -count=1 -timeout 20m -parallel 6 -run '^TestStack' ./command/internal/dev/e2e "$@"
