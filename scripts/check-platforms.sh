#!/usr/bin/env bash
# Type-checks the library for Windows and macOS. Nothing is linked or run.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/toolchain.sh cross cargo clippy --locked --lib --target-dir target/platforms \
    --target x86_64-pc-windows-msvc --target aarch64-apple-darwin -- -D warnings
