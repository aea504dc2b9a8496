#!/bin/sh
# Prints the licence of everything that is linked into nomad-ext, on any system.
set -eu
cd "$(dirname "$0")/.."

# notice prints a title, and the licence files in a directory.
notice() {
	printf '\n%s\n%s\n' ================================================================================ "$1"
	files=$(find "$2/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' -o -iname 'patents*' \) | sort)
	if [ -z "$files" ]; then
		echo "notices: $1 has no licence file in $2" >&2
		exit 1
	fi
	echo "$files" | while read -r file; do
		printf '\n--- %s\n\n' "${file##*/}"
		cat "$file"
	done
}

modules=$(for system in linux darwin windows; do
	GOOS=$system CGO_ENABLED=0 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' . || exit
done)

echo "nomad-ext contains the following software, unmodified. The source of each"
echo "module is available from its path, at the version given (go mod download)."

# Some distributions of Go move its licence out of GOROOT.
goroot=$(go env GOROOT)
[ -e "$goroot/LICENSE" ] || goroot=$goroot/src/vendor/golang.org/x/crypto
notice "The Go standard library $(go env GOVERSION)" "$goroot"
echo "$modules" | LC_ALL=C sort -u | while read -r path version dir; do
	notice "$path $version" "$dir"
done
