#!/bin/sh
# Prints a directory with the kernel, initrd and disk of a Debian 12 machine for
# qemu, and builds it if it has to. Needs root, debootstrap and e2fsprogs.
set -eu

packages=systemd,systemd-sysv,dbus,udev,kmod,iproute2,procps,busybox-static,libpam-systemd
packages=$packages,linux-image-cloud-amd64,initramfs-tools,zstd,docker.io,apparmor,iptables
files=$(cd "$(dirname "$0")/../command/internal/dev/guest/root" && pwd)

cache=${XDG_CACHE_HOME:-$HOME/.cache}/nomad-ext
debian=$cache/debian-$(echo "$packages" | cksum | awk '{ print $1 }')
guest=$cache/guest-$({ cat "$0"; find "$files" -type f -print0 | sort -z | xargs -0 cat; } | cksum | awk '{ print $1 }')

say() { echo "get-guest: $*" >&2; }

# In namespaces of its own, so that its mounts and the packages' scripts end with it.
install_debian() {
	say "installing Debian 12, which takes some minutes"
	rm -rf "$debian.new"
	unshare --mount --pid --fork --mount-proc \
		debootstrap --variant=minbase --include="$packages" bookworm "$debian.new" >"$debian.log" 2>&1 ||
		{ tail "$debian.log" >&2; exit 1; }
	rm "$debian.new"/var/cache/apt/archives/*.deb "$debian.log"
	mv "$debian.new" "$debian"
}

make_disk() {
	say "making the guest's disk"
	rm -rf "$guest.new"
	mkdir "$guest.new"
	root=$guest.new/root
	cp -al "$debian" "$root"
	cp -r --remove-destination "$files/." "$root"
	rm -f "$root/etc/resolv.conf" "$root/etc/hostname"
	mkdir "$root/kit"
	ln -s /kit/nomad "$root/usr/bin/nomad"
	systemctl --root="$root" --quiet enable test-shell systemd-networkd
	systemctl --root="$root" --quiet mask getty.target ldconfig.service systemd-networkd-wait-online.service
	# Docker is off until a test asks for it, and nothing looks for updates.
	for unit in 'docker.*' 'containerd.*' 'apt-daily*' 'e2scrub*' 'fstrim*' 'dpkg-db*'; do
		find "$root/etc/systemd/system" -path '*.wants/*' -name "$unit" -delete
	done
	cp "$root"/boot/vmlinuz-* "$guest.new/kernel"
	cp "$root"/boot/initrd.img-* "$guest.new/initrd"
	mke2fs -q -t ext4 -d "$root" "$guest.new/disk" 6G >&2
	rm -rf "$root"
	mv "$guest.new" "$guest"
}

mkdir -p "$cache"
exec 9>"$cache/guest.lock"
flock 9
[ -d "$debian" ] || install_debian
[ -d "$guest" ] || make_disk
echo "$guest"
