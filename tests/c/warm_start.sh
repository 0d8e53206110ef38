#!/usr/bin/env bash
# Runs the engine example on CUDA twice with one kernel cache, the second time with no NVRTC. Both runs must make the
# same launches and give the cloth the same energy. Usage: SINTER_DEVICES=cuda:0 warm_start.sh ENGINE
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

engine() {
    "$1" --patches 2 --frames 2 --unfused-frames 1 --cache "$scratch/kernel cache" --output "$scratch/engine.png" |
        tee "$scratch/output" | grep -oE '^Device: cuda.*|^(un)?fused +[0-9]+ +[0-9]+|[0-9.]+ J in the cloth'
}

cold=$(engine "$1")
cold_start=$(grep -oE 'planned in .*' "$scratch/output")
warm=$(SINTER_NVRTC=$scratch/none engine "$1")
[[ $cold == "Device: cuda"* ]]
diff <(echo "$cold") <(echo "$warm")
echo "The same without NVRTC: $cold_start, then $(grep -oE 'planned in .*' "$scratch/output")"
