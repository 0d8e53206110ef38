#!/usr/bin/env bash
# Fuzzes each target, or those named, for some seconds. It needs `cargo install --locked cargo-fuzz` and glslang.
#
#     fuzz/run.sh SECONDS [TARGET...]
#
# FUZZ_OPTIONS replaces the options of `cargo fuzz run`. Those by default work with stable Rust. For AddressSanitizer:
#
#     RUSTC_BOOTSTRAP=1 FUZZ_OPTIONS='--sanitizer address' fuzz/run.sh SECONDS
set -euo pipefail
cd "$(dirname "$0")"
seconds=${1:?usage: $0 SECONDS [TARGET...]}
read -ra options <<<"${FUZZ_OPTIONS---sanitizer none}"
export LSAN_OPTIONS=suppressions=$PWD/../tests/sanitize/leaks.txt:print_suppressions=0
(($# > 1)) || set -- "$seconds" api cache capture devices planners translate

# The library's own versions of its dependencies, and real kernels and a capture to start from.
cp ../Cargo.lock .
mkdir -p corpus/capture corpus/translate
cp ../tests/captures/*.sinter corpus/capture
python3 -m zipfile --extract ../tests/captures/version-1.sinter corpus/capture
cp ../src/kernel/builtin/*.wgsl ../benches/frames/kernels/*.wgsl corpus/translate
glslangValidator --quiet -V -g0 seed.comp -o corpus/translate/plain.spv
glslangValidator --quiet -V -g0 -Os --target-env vulkan1.3 seed.comp -o corpus/translate/optimised.spv

for target in "${@:2}"; do
    cargo fuzz run "${options[@]}" "$target" -- -max_total_time="$seconds" -timeout=60 -print_final_stats=1
done
