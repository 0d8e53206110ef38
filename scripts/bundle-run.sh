#!/usr/bin/env bash
# Runs the folder that scripts/bundle.sh builds. The frame cases need python3 and a C compiler, and the workloads numpy.
#
#     run.sh                        every test on cuda:0, on wgpu:0 and on both together, then the benchmarks
#     run.sh test [DEVICES...]      the tests, once for each device list
#     run.sh bench [ARGUMENT...]    the benchmarks of frames
#     run.sh recording [OPTION...]  the benchmark of recording into an engine's Vulkan command buffers
#     run.sh start                  the benchmark of a cold and a warm start, on the device that SINTER_DEVICES names
#     run.sh changing [OPTION...]   the benchmark of changing frames, through C, C++ and Go
#     run.sh workloads [OPTION...]  the workloads and captures at game size, or as race.py's options say
#     run.sh checks [DEVICES...]    the checking mode on the workloads at game size: its reports, and its time
#     run.sh sanitize               the tests on cuda:0 under compute-sanitizer's memcheck and racecheck
set -uo pipefail
cd "$(dirname "$0")" || exit
export PATH=$PWD/tools:$PATH LOCPATH=$PWD/tools
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# check NAME COMMAND...: prints the command's last line and what it skipped, or all its output if it fails.
check() {
    local output
    if output=$("${@:2}" 2>&1); then
        echo "ok     $SINTER_DEVICES $1: $(grep . <<<"$output" | tail -n 1)"
        grep -o 'skipped in .*' <<<"$output" | sort -u | awk -v prefix="       $SINTER_DEVICES $1:" '{ print prefix, $0 }' || true
    else
        printf 'FAILED %s %s:\n%s\n' "$SINTER_DEVICES" "$1" "$output"
        touch "$scratch/failed"
    fi
}

# Each case starts the driver several times, which is slow, so they run side by side.
frame_cases() {
    local flags=(--include include --library bin/libsinter.so.0)
    [[ $SINTER_DEVICES == *,* ]] || flags+=(--launches)
    [[ $SINTER_DEVICES == cuda:+([0-9]) ]] && flags+=(--same-bits)
    printf '%s\0' frames/*.json | xargs -0 -n 6 -P 5 python3 frames/check_frames.py "${flags[@]}" &&
        echo "$(find frames -name '*.json' | wc -l) cases passed"
}

interop_cuda() {
    local nvcc
    if nvcc=$(PATH=$PATH:/usr/local/cuda/bin command -v nvcc); then
        "$nvcc" -std=c++17 -O2 -arch=native -Iinclude cuda_runtime.cu -Lbin -lsinter -o "$scratch/interop-cuda" &&
            LD_LIBRARY_PATH=$PWD/bin${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$scratch/interop-cuda"
    else
        echo "skipped: there is no nvcc"
    fi
}

harness() {
    PYTHONPATH=$PWD/workloads/packages${PYTHONPATH:+:$PYTHONPATH} SINTER_LIBRARY=$PWD/bin/libsinter.so.0 \
        python3 -B "$@"
}

race() {
    harness workloads/race.py "$@"
}

test_on() {
    export SINTER_DEVICES=$1
    local program
    check frames frame_cases &
    for program in tests/* bin/*-test; do
        check "${program##*/}" "$program"
    done
    check workloads race workloads/frames/*.py --on plain "$1" "$1-eager"
    check abrupt-exit bin/abrupt-exit
    check sinter-info bin/sinter-info "$1"
    check refusals python3 -B c/refusals.py include/sinter.h bin/libsinter.so.0 bin/libhost-state.so
    check reload bin/reload bin/libplugin.so "${SINTER_RELOADS:-24}"
    [[ $1 == *,* ]] || check interop-vulkan bin/interop-vulkan "$scratch/$1-particles.png"
    [[ $1 != wgpu:0 ]] || check vulkan-engine bin/vulkan-engine "$scratch/galaxy.png"
    [[ $1 != cuda:0 ]] || check interop-cuda interop_cuda
    [[ $1 != cuda:+([0-9]) ]] || check warm-start c/warm_start.sh bin/engine
    check example bin/engine --frames 30 --output "$scratch/$1.png"
    wait
}

run_tests() {
    (($#)) || set -- cuda:0 wgpu:0 cuda:0,wgpu:0
    for devices; do
        test_on "$devices" &
    done
    wait
}

run_benchmarks() {
    bin/engine-case "$scratch/engine.json"
    bin/bench-frames --engine "$scratch/engine.json" "$@" || touch "$scratch/failed"
}

run_recording() {
    bin/bench-recording "$@" || touch "$scratch/failed"
}

# The captures have one size, and get means of their own. A later option overrides an earlier one.
run_workloads() {
    local options=(--size game --seconds 0.15 --on plain wgpu:0-unfused wgpu:0 cuda:0-unfused cuda:0 "$@")
    race workloads/frames/*.py "${options[@]}" || touch "$scratch/failed"
    race workloads/captures/*.gz "${options[@]}" || touch "$scratch/failed"
}

# The checking mode must be quiet on the workloads. Then it is timed.
run_checks() {
    (($#)) || set -- cuda:0 wgpu:0
    local device job
    for device; do
        for job in quiet time; do
            echo "$job on $device"
            harness workloads/check.py "$job" workloads/frames/*.py --size game --on "$device" || touch "$scratch/failed"
        done
    done
}

# sanitize TOOL COMMAND...: sinter tries calls that may fail, and handles that, so those are not faults.
sanitize() {
    check "$1 ${*:2}" timeout "${SINTER_SANITIZE_SECONDS:-3600}" compute-sanitizer --tool "$1" --error-exitcode 9 \
        --report-api-errors no --print-limit 10 "${@:2}" &
}

run_sanitizers() {
    export SINTER_DEVICES=cuda:0 PATH=$PATH:/usr/local/cuda/bin
    # The tool loses track of launches from several threads, and needs more stack.
    export RUST_TEST_THREADS=1 RUST_MIN_STACK=$((64 << 20)) SINTER_TEST_STACK_KIB=1024
    # It needs more memory or stack than the first two allow, drops the variables of the next two, and ends the fifth's
    # capture. The rest have graphs with loops on which it faults, as it does on such graphs without sinter.
    local tool suite name skipped=()
    for name in limits::absurd stack:: cache::a_ cache::damaged its_capture a_loop_ends_at loops_nest repeats_nest; do
        skipped+=(--skip "$name")
    done
    for tool in memcheck racecheck; do
        for suite in sinter fusion images interop kernels lineage memory runtime vello wgsl; do
            sanitize "$tool" "tests/$suite" "${skipped[@]}"
        done
        # Seed 29 has such a graph.
        SINTER_RANDOM_CASES=$([[ $tool == memcheck ]] && echo 29 || echo 32) sanitize "$tool" taskset -c 0 tests/random
        sanitize "$tool" bin/c-abi-test
        sanitize "$tool" bin/engine --patches 6 --frames 2 --unfused-frames 1 --output "$scratch/$tool.png"
    done
    wait
}

case ${1-all} in
all) run_tests && run_benchmarks && run_recording && run_workloads ;;
test) run_tests "${@:2}" ;;
sanitize) run_sanitizers ;;
workloads) run_workloads "${@:2}" ;;
checks) run_checks "${@:2}" ;;
recording) run_recording "${@:2}" ;;
start) bin/bench-start "${@:2}" || touch "$scratch/failed" ;;
changing) harness workloads/changing.py bin/changing-{c,cpp,go} "${@:2}" || touch "$scratch/failed" ;;
bench) run_benchmarks "${@:2}" ;;
*) sed -n '2,12s/^# \?//p' run.sh >&2 && exit 2 ;;
esac
[[ ! -e $scratch/failed ]]
