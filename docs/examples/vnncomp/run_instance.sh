#!/bin/sh
# VNN-COMP calls this for each instance, with: v1 CATEGORY NETWORK QUERY RESULT-FILE SECONDS.
set -eu
[ "$1" = v1 ] || { echo "expected version v1 of the interface, not $1" >&2; exit 1; }
echo error > "$5" # in case the solver cannot even start
PATH="$(dirname "$0")/../../../.venv/bin:$PATH"
exec reinproof-vnnlib verify --network "$3" --result "$5" --timeout "$6" -- "$4"
