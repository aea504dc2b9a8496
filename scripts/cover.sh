#!/bin/sh
# Prints the share of the product's statements that the tests without a Nomad reach.
set -eu
cd "$(dirname "$0")/.."

product=$(go list ./... | grep -v /dev/ | paste -sd, -)
mkdir -p bin
go list ./... | grep -vE '/dev/(e2e|testcluster)' |
	GOGC=400 xargs go test -short -coverpkg="$product" -coverprofile=bin/cover.out >/dev/null
go tool cover -func=bin/cover.out | tail -n 1
