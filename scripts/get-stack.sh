#!/bin/sh
# Prints a directory with what the tests of the stack run, and fetches it if it
# has to: Docker and busybox from Debian's packages, and Consul, Redis, etcd and
# PostgreSQL from conda-forge.
# The packages are unpacked, not installed, so that no service starts.
set -eu

programs='consul==1.7.3 redis-server==8.8.0 etcd==3.4.16 postgresql==18.6'
packages='docker.io containerd runc tini busybox-static libdevmapper1.02.1'

cache=${XDG_CACHE_HOME:-$HOME/.cache}/nomad-ext
cached=$cache/stack-$(echo "$programs $packages" | cksum | awk '{ print $1 }')

say() { echo "get-stack: $*" >&2; }
die() { say "$@"; exit 1; }

# The package lists are kept apart from the machine's, which stay as they are.
apt() {
	apt-get -qq -o Dir::State::Lists="$work/apt/lists" -o Dir::Cache="$work/apt/cache" -o APT::Sandbox::User="$(id -un)" "$@" >&2
}

unpack_packages() {
	say "unpacking $packages"
	mkdir -p "$work/apt/lists/partial" "$work/apt/cache"
	cd "$work/apt"
	apt update
	# shellcheck disable=SC2086 # one argument for each package
	apt download $packages
	for package in ./*.deb; do dpkg -x "$package" "$work/debian"; done
	cd "$work"
	rm -rf apt
}

install_programs() {
	say "installing $programs from conda-forge"
	for tool in micromamba mamba conda; do
		command -v "$tool" >/dev/null || continue
		# shellcheck disable=SC2086 # one argument for each program
		"$tool" create --yes --quiet --prefix "$work/conda" --override-channels --channel conda-forge $programs >&2
		return
	done
	die "micromamba, mamba or conda is needed to install $programs"
}

if [ ! -d "$cached" ]; then
	mkdir -p "$cache"
	work=$(mktemp -d "$cache/download-stack.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	trap 'exit 1' HUP INT TERM
	chmod 755 "$work"
	unpack_packages
	install_programs
	# A conda environment cannot move, so a link publishes the directory. Of
	# concurrent calls the first link wins.
	[ -e "$cached" ] || rm -f "$cached"
	if ln -sT "$work" "$cached" 2>/dev/null; then trap - EXIT; fi
fi
echo "$cached"
