#!/bin/sh
# Runs the tests of the packages, the alert rules and the systemd files, and says
# which of them this machine or user cannot run. With CI set, that is a failure.
set -eu
cd "$(dirname "$0")/.."

have() { for tool; do command -v "$tool" >/dev/null || return 1; done; }
tests='' left_out=''

if have goreleaser dpkg git && [ "$(go env GOOS)/$(go env GOARCH)" = linux/amd64 ]; then
	tests="$tests|Packages"
else
	left_out="${left_out}NOT RUN: the test of the packages needs linux/amd64, goreleaser, dpkg and git.\n"
fi
if have promtool; then
	tests="$tests|Alerts"
else
	left_out="${left_out}NOT RUN: the test of the alert rules needs promtool.\n"
fi
if [ "$(id -u)" = 0 ] && have systemctl systemd-analyze unshare nsenter setpriv ip curl jq && grep -q ' cgroup2 ' /proc/mounts; then
	tests="$tests|Systemd|SystemdReboots"
else
	left_out="${left_out}NOT RUN: the test under a real systemd needs root, systemd, util-linux, iproute2, curl, jq and cgroup2.\n"
fi

trap 'printf %b "$left_out" >&2' EXIT
[ -z "${CI:-}" ] || [ -z "$left_out" ] || exit 1
[ -z "$tests" ] || go test -tags shipping -count=1 -timeout 20m -run "^TestShipped(${tests#|})\$" ./command/internal/dev/e2e
