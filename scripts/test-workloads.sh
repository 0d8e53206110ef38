#!/usr/bin/env bash
# Runs the frames of benches/workloads at their test sizes, with default and eager plans, on wgpu and on the CUDA shim.
# It compares each result with plain wgpu's, and with the frame's model in numpy. Two small captures run too,
# and the benchmark of changing frames.
#
#     scripts/test-workloads.sh                                    all of them
#     scripts/test-workloads.sh benches/workloads/frames/heat.py   only these, named from the checkout's root
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PATH:${HOME-}/.cargo/bin
workloads=benches/workloads

cargo build --locked --lib
mapfile -t requirements <"$workloads/requirements.txt"
PYTHONPATH=$(scripts/python-packages.sh "${requirements[@]}")
export PYTHONPATH PYTHONDONTWRITEBYTECODE=1 SINTER_LIBRARY=$PWD/target/debug/libsinter.so

python3 "$workloads/test_harness.py"
if (($# == 0)); then
    scripts/build.sh dev changing-c changing-cpp
    python3 "$workloads/changing.py" target/cmake-tests/bin/changing-{c,cpp} --on wgpu:0 --size test --checked 6 --ways
    # The other captures are too large for a CPU.
    "$workloads/capture/make.sh"
    set -- "$workloads"/frames/*.py "$workloads"/capture/out/three_{bitonic,scan}.json.gz
fi
# Most of the time goes on compiling kernels, which takes one core. So the frames run side by side.
printf '%s\0' "$@" | xargs -0 -P "$(getconf _NPROCESSORS_ONLN)" -I FRAME \
    scripts/cuda-shim.sh python3 "$workloads/race.py" FRAME --on plain wgpu:0 wgpu:0-eager cuda:0 cuda:0-eager
