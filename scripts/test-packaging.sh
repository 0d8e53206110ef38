#!/usr/bin/env bash
# Tries every way of adding sinter to a program from outside the checkout, the Go and Zig code, and the code in the
# manual. Arguments choose tests, as in `scripts/test-packaging.sh test_docs`.
#
# It builds the `dist` library in target/. With SINTER_CARGO_PROFILE=dev it takes the debug one, and skips the size.
set -euo pipefail
cd "$(dirname "$0")/../tests/packaging"
export PATH=$PATH:${HOME-}/.cargo/bin

../../scripts/setup.sh --tests
# The routes come first: their git clone is the newest copy of the sources, so cargo builds the library only for it.
(($#)) || set -- test_routes test_languages test_docs
python3 -B -m unittest --verbose "$@"
