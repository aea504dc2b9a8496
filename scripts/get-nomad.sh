#!/bin/sh
# Prints the path of a nomad binary, and downloads one if it has to.
#
# Usage: get-nomad.sh [version]
#
#   NOMAD_BIN           use this binary, whatever its version
#   NOMAD_VERSION       the version, if no argument names one
#   NOMAD_RELEASES_URL  a mirror of HashiCorp's releases
set -eu

asked=${1:-${NOMAD_VERSION:-}}
version=${asked:-1.11.3}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/nomad-ext
cached=$cache/nomad-$version
releases=${NOMAD_RELEASES_URL:-https://releases.hashicorp.com/nomad}

say() { echo "get-nomad: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }
found() { echo "$1"; exit 0; }
is_wanted() { [ "$("$1" version 2>/dev/null | awk 'NR == 1 { print $2 }')" = "v$version" ]; }

# A conda environment cannot move, so each download keeps the directory that it
# began in, and a link publishes it. Of concurrent calls the first link wins,
# and nobody sees half a download or waits on a stale lock.
publish() {
	if ln -s "$1" "$cached" 2>/dev/null; then
		trap - EXIT
	elif [ ! -x "$cached" ]; then
		ln -sf "$1" "$cached"
		trap - EXIT
	fi
	found "$cached"
}

from_conda() {
	for tool in micromamba mamba conda; do
		have "$tool" || continue
		say "installing Nomad $version from conda-forge with $tool"
		if "$tool" create --yes --quiet --prefix "$work/$tool" --override-channels --channel conda-forge "nomad==$version" >&2 &&
			is_wanted "$work/$tool/bin/nomad"; then
			publish "$work/$tool/bin/nomad"
		fi
	done
}

fetch() {
	if have curl; then
		curl --fail --silent --show-error --location --connect-timeout 20 --output "$work/$1" "$releases/$version/$1"
	else
		wget --quiet --output-document "$work/$1" "$releases/$version/$1"
	fi || die "cannot download $releases/$version/$1; install Nomad and set NOMAD_BIN"
}

sha256() {
	if have sha256sum; then sha256sum; else shasum -a 256; fi <"$1" | awk '{ print $1 }'
}

from_release() {
	case $(uname -m) in
	x86_64) arch=amd64 ;;
	aarch64) arch=arm64 ;;
	*) arch=$(uname -m) ;;
	esac
	zip=nomad_${version}_$(uname -s | tr '[:upper:]' '[:lower:]')_$arch.zip
	sums=nomad_${version}_SHA256SUMS
	have unzip || die "unzip is needed to unpack $zip"
	say "downloading $releases/$version/$zip"
	fetch "$sums"
	fetch "$zip"
	expected=$(awk -v name="$zip" '$2 == name { print $1 }' "$work/$sums")
	if [ -z "$expected" ] || [ "$expected" != "$(sha256 "$work/$zip")" ]; then
		die "$zip does not match its checksum in $sums"
	fi
	unzip -q "$work/$zip" nomad -d "$work" >&2
	rm "$work/$zip"
	chmod +x "$work/nomad"
	publish "$work/nomad"
}

if [ -n "${NOMAD_BIN:-}" ]; then
	path=$(command -v "$NOMAD_BIN") || path=$NOMAD_BIN
	if [ ! -f "$path" ] || [ ! -x "$path" ]; then die "NOMAD_BIN is $NOMAD_BIN, which is not a program"; fi
	found "$path"
fi
case $version in
[!0-9]* | *[!0-9A-Za-z.+-]*) die "'$version' is not a version such as 1.11.3" ;;
esac
if [ -x "$cached" ]; then found "$cached"; fi
if have nomad && { [ -z "$asked" ] || is_wanted nomad; }; then found "$(command -v nomad)"; fi

mkdir -p "$cache"
work=$(mktemp -d "$cache/download-$version.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
from_conda
from_release
