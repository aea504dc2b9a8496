#!/bin/sh
# Runs a command in namespaces of its own: it has no network but loopback, its
# temporary files are in memory, and whatever it starts ends with it. Needs root.
#
# Usage: STACK_DIR=$(get-stack.sh) private-stack.sh command [argument...]
set -eu

if [ $$ = 1 ]; then
	ip link set lo up
	mount -t tmpfs tmpfs /run
	debian=$STACK_DIR/debian
	# A CSI plugin's socket lies deep in its agent's directory, so TMPDIR is short.
	export TMPDIR=/run PATH="$debian/usr/bin:$debian/usr/sbin:$PATH"
	exec tini -- "$@"
fi

# Control groups are the one thing that the namespaces do not take with them.
export STACK_CGROUP=nomad-ext-stack-$$
remove_cgroups() {
	for group in /sys/fs/cgroup/"$STACK_CGROUP" /sys/fs/cgroup/*/"$STACK_CGROUP"; do
		[ ! -d "$group" ] || find "$group" -depth -type d -exec rmdir {} +
	done
}
trap remove_cgroups EXIT
trap 'exit 1' HUP INT TERM
setpriv --pdeathsig KILL unshare --net --pid --mount-proc --fork --kill-child "$0" "$@"
