#!/bin/sh
# Prints the checkout's version in a form that deb and rpm accept and sort:
# 1.2.0 at the tag v1.2.0, and 1.2.0+3.gabc1234 three commits later.
set -eu
cd "$(dirname "$0")/.."

if described=$(git describe --tags --match 'v[0-9]*' --long --dirty=.dirty 2>/dev/null); then
	echo "${described#v}" | sed -E 's/-0-g[0-9a-f]+$//; s/-([0-9]+)-(g[0-9a-f]+)/+\1.\2/'
elif commit=$(git describe --always --exclude '*' --dirty=.dirty 2>/dev/null); then
	echo "0.0.0+$(git rev-list --count HEAD).g$commit"
else
	echo 0.0.0+unknown
fi
