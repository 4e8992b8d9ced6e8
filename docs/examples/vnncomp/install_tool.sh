#!/bin/sh
# VNN-COMP calls this once, with the argument v1.
set -eu
root=$(cd "$(dirname "$0")/../../.." && pwd)
python3 -m venv "$root/.venv"
"$root/.venv/bin/pip" install -c "$root/constraints.txt" "$root"
# A first query compiles the bound engine's kernels, so that no instance pays for that.
"$root/.venv/bin/reinproof-vnnlib" verify "$root/specs/examples/highway-action.vnnlib" \
    --network "$root/specs/examples/models/highway-kinematics.onnx"
