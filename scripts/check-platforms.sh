#!/usr/bin/env bash
# Type-checks the library, the headers and the tools for Windows and macOS. Nothing is linked or run.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/toolchain.sh cross cargo clippy --locked --lib --target-dir target/platforms \
    --target x86_64-pc-windows-msvc --target aarch64-apple-darwin -- -D warnings

# Zig brings Clang, and the system headers of both.
for platform in x86_64-windows-gnu aarch64-macos; do
    flags=(-target "$platform" -Iinclude -Wall -Wextra -Werror -c -o target/platforms/unused.o)
    for source in tools/*/*.c; do
        scripts/toolchain.sh zig zig cc -std=c99 "${flags[@]}" "$source"
    done
    for source in tests/c/wrapper*.cpp; do
        scripts/toolchain.sh zig zig c++ -std=c++20 "${flags[@]}" "$source"
    done
done
