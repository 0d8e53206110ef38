#!/usr/bin/env bash
# Brings include/sinter.h up to date with src/ffi, and adds what is new in it to the record of the ABI.
# It fails if something that is recorded has changed or gone, unless it is given --break.
set -euo pipefail
cd "$(dirname "$0")/.."
SINTER_UPDATE_HEADER=1 cargo test --test header
python3 -B tests/c/abi.py "${1---extend}"
