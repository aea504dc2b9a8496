#!/bin/sh
# Runs the tests that install the deb in Debian machines under qemu, and reboot them.
# They run in namespaces that have only loopback, and all that they start ends with them.
#
# Usage: test-host.sh [flag of go test...]
set -eu
cd "$(dirname "$0")/.."

need() {
	echo "NOT RUN: the tests of real reboots need $1." >&2
	exit 1
}
have() { for tool; do command -v "$tool" >/dev/null || return 1; done; }

[ "$(id -u)" = 0 ] || need root
[ "$(uname -sm)" = "Linux x86_64" ] || need "Linux on amd64"
have qemu-system-x86_64 debootstrap mke2fs systemctl unshare setpriv ip ||
	need "qemu-system-x86, debootstrap, e2fsprogs, systemd, util-linux and iproute2"
have goreleaser || need goreleaser

# Inside the namespaces there is no network, so everything is built first.
GUEST_DIR=$(scripts/get-guest.sh)
built=$(ONLY_LINUX_AMD64=1 make dist 2>&1) || { echo "$built" >&2; exit 1; }
GUEST_DEB=$(echo "$PWD"/dist/*_amd64.deb)
export GUEST_DIR GUEST_DEB

go test -tags shipping -exec 'setpriv --pdeathsig KILL unshare --net --pid --mount-proc --fork --kill-child' \
	-count=1 -timeout 4h -parallel 1 -v -run '^TestGuest' ./command/internal/dev/e2e "$@"
