#!/bin/sh
# Boots a systemd for tests, which can change nothing of the machine but one
# directory and one cgroup. Needs root, and a network namespace of its own.
#
# Usage: private-systemd.sh shared name cgroup
#
# It can write to shared, and keeps its own files in shared/name.
# There, etc becomes /etc, bin /usr/local/bin, and usr/share /usr/share.
# Units come from etc/systemd/system and usr/lib/systemd/system alone.
set -eu
shared=$1 name=$2 cgroup=$3
work=$shared/$name

if [ "$(ip -o link show up | grep -cv LOOPBACK)" != 0 ]; then
	echo "private-systemd: this network namespace has more than loopback" >&2
	exit 1
fi
if [ "${4:-}" != inside ]; then
	echo $$ >"$cgroup/cgroup.procs"
	exec unshare --pid --mount --cgroup --uts --ipc --fork --kill-child --propagation private "$0" "$shared" "$name" "$cgroup" inside
fi
[ $$ = 1 ]

root=$work/root
mkdir -p "$root" "$work/no-generators"
mount --bind / "$root"
mount -o remount,bind,ro "$root"
mount -t proc proc "$root/proc"
for path in sys sysrq-trigger; do
	[ -e "$root/proc/$path" ] || continue
	mount --bind "$root/proc/$path" "$root/proc/$path"
	mount -o remount,bind,ro "$root/proc/$path"
done
mount -t sysfs -o ro sysfs "$root/sys"
mount -t cgroup2 cgroup2 "$root/sys/fs/cgroup"
for path in run tmp var/tmp var/log dev; do
	mount -t tmpfs tmpfs "$root/$path"
done
for device in null zero random urandom; do
	touch "$root/dev/$device"
	mount --bind "/dev/$device" "$root/dev/$device"
done
touch "$work/console" "$root/dev/console"
mount --bind "$work/console" "$root/dev/console"
mkdir -p "$root$shared"
mount --bind "$shared" "$root$shared"
mount --bind "$work/etc" "$root/etc"
mount --bind "$work/bin" "$root/usr/local/bin"
mount --bind "$work/usr/share" "$root/usr/share"

cd "$root"
mkdir run/old
pivot_root . run/old
cd /
umount --lazy /run/old

exec setpriv --bounding-set -sys_time,-sys_module,-sys_boot,-sys_rawio,-mknod,-wake_alarm,-syslog \
	env -i container=test \
	SYSTEMD_UNIT_PATH="/etc/systemd/system:$work/usr/lib/systemd/system" \
	SYSTEMD_GENERATOR_PATH="$work/no-generators" SYSTEMD_ENVIRONMENT_GENERATOR_PATH="$work/no-generators" \
	/lib/systemd/systemd --system --unit=test.target --log-target=console
