#!/usr/bin/env bash
# Builds the library and the C and C++ programs with CMake. It shares target/ with plain cargo commands.
#
#     scripts/build.sh release [TARGET...]    into build/
#     scripts/build.sh dev [TARGET...]        into target/cmake-tests, with Rust's overflow checks
set -euo pipefail
cd "$(dirname "$0")/.."

case ${1-} in
release) folder=build ;;
dev) folder=target/cmake-tests ;;
*) echo "usage: $0 release|dev [TARGET...]" >&2 && exit 2 ;;
esac
cmake -S . -B "$folder" --log-level=WARNING -DSINTER_BUILD_TESTS=ON \
    -DSINTER_CARGO_PROFILE="$1" -DSINTER_CARGO_TARGET_DIR="$PWD/target"
shift
cmake --build "$folder" --parallel "$(getconf _NPROCESSORS_ONLN)" --target "${@:-all}"
