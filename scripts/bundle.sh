#!/usr/bin/env bash
# Builds dist/sinter-bundle: the library, the tests, the example and the benchmarks, for a Linux machine that has a
# GPU but no Rust. Copy the folder there and run its run.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
bundle=dist/sinter-bundle

scripts/setup.sh --tests
scripts/build.sh release

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,tests,c,tools}
cp -r include tests/frames examples/interop/cuda_runtime.cu "$bundle"
cp tests/c/*.py tests/c/warm_start.sh "$bundle/c"
cp "$(command -v glslangValidator)" "$bundle/tools"
localedef -i de_DE -f ISO-8859-1 "$bundle/tools/de_DE"
cp scripts/bundle-run.sh "$bundle/run.sh"
cp build/libsinter.so.0 build/bin/* "$bundle/bin"

# Cargo puts a hash in each program's name, and reports the paths as JSON.
cargo build --release --locked --tests --bench frames --bench pools --message-format=json-render-diagnostics | python3 -c '
import json, shutil, sys
for message in map(json.loads, sys.stdin):
    target = message.get("target", {})
    if message.get("executable") and target["name"] != "header":
        folder = "bin/bench-" if target["kind"] == ["bench"] else "tests/"
        shutil.copy(message["executable"], sys.argv[1] + "/" + folder + target["name"])
' "$bundle"
strip "$bundle"/{bin,tests}/*
ln -s libsinter.so.0 "$bundle/bin/libsinter.so"
echo "Built $bundle"
