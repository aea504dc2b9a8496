#!/bin/sh
# Copies what "make build" made to a prefix, or removes it from there.
#
# Usage: install.sh prefix [remove]
set -eu
prefix=$1 action=${2:-copy}
checkout=$(dirname "$0")/..

if [ "$action" = copy ] && [ ! -e "$checkout/bin/share/THIRD-PARTY-NOTICES.txt" ]; then
	echo 'install: run "make build" first, as a user who has Go on PATH' >&2
	exit 1
fi
umask 022
while read -r mode source target; do
	if [ "$action" = remove ]; then
		rm -f "$prefix/$target"
	else
		mkdir -p "$(dirname "$prefix/$target")"
		install -m "$mode" "$checkout/$source" "$prefix/$target"
	fi
done <<FILES
755 bin/nomad-ext bin/nomad-ext
644 bin/share/completions/nomad-ext.bash share/bash-completion/completions/nomad-ext
644 bin/share/completions/nomad-ext.zsh share/zsh/site-functions/_nomad-ext
644 bin/share/completions/nomad-ext.fish share/fish/vendor_completions.d/nomad-ext.fish
644 bin/share/THIRD-PARTY-NOTICES.txt share/nomad-ext/THIRD-PARTY-NOTICES.txt
644 scripts/systemd/nomad-ext-restore.service lib/systemd/system/nomad-ext-restore.service
644 scripts/systemd/nomad-ext-reboot.service lib/systemd/system/nomad-ext-reboot.service
644 scripts/systemd/nomad-ext-reboot-abort.service lib/systemd/system/nomad-ext-reboot-abort.service
644 scripts/systemd/nomad-ext-shutdown.service lib/systemd/system/nomad-ext-shutdown.service
644 scripts/systemd/nomad-ext-reboot.timer lib/systemd/system/nomad-ext-reboot.timer
644 scripts/systemd/nomad.slice.d/nomad-ext.conf lib/systemd/system/nomad.slice.d/nomad-ext.conf
644 scripts/systemd/80-nomad-ext.preset lib/systemd/system-preset/80-nomad-ext.preset
644 scripts/systemd/nomad.service.d/nomad-ext.conf share/nomad-ext/systemd/nomad.service.d/nomad-ext.conf
644 scripts/systemd/nomad.service share/nomad-ext/systemd/nomad.service
644 scripts/systemd/nomad-ext.env share/nomad-ext/systemd/nomad-ext.env
644 scripts/prometheus/nomad-ext.rules.yml share/nomad-ext/prometheus/nomad-ext.rules.yml
FILES
if [ "$action" = remove ]; then
	share=$prefix/share/nomad-ext
	rmdir "$prefix/lib/systemd/system/nomad.slice.d" 2>/dev/null || true
	rmdir "$share/systemd/nomad.service.d" "$share/systemd" "$share/prometheus" "$share" 2>/dev/null || true
fi
