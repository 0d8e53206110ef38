#!/usr/bin/env bash
# Builds dist/sinter-bundle: the library, the tests, the example and the benchmarks, for a Linux machine that has a
# GPU but no Rust. Copy the folder there and run its run.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
bundle=dist/sinter-bundle

scripts/setup.sh --tests
scripts/build.sh release

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,tests,c,tools,workloads/captures}
cp -r include tests/frames examples/interop/cuda_runtime.cu tests/sanitize/graph_loops.* "$bundle"
cp tests/c/*.py tests/c/warm_start.sh "$bundle/c"
cp "$(command -v glslangValidator)" "$bundle/tools"
localedef -i de_DE -f ISO-8859-1 "$bundle/tools/de_DE"
cp scripts/bundle-run.sh "$bundle/run.sh"
cp build/libsinter.so.0 build/bin/* "$bundle/bin"
(cd benches/changing/go && root=$OLDPWD && PKG_CONFIG=true CGO_CFLAGS="-I$root/include" \
    CGO_LDFLAGS="-L$root/build -lsinter -Wl,-rpath,\$ORIGIN" \
    "$root/scripts/toolchain.sh" go go build -o "$root/$bundle/bin/changing-go" .)

workloads=benches/workloads
"$workloads/capture/make.sh"
cp -r "$workloads"/{*.py,frames} "$bundle/workloads"
cp "$workloads"/capture/out/*.gz "$bundle/workloads/captures"
# The other machine may have no network and another Python, so the packages come too, but for numpy, which is large.
# Only cffi has a build for each version of Python, and the names of its libraries differ.
wheels=target/bundle-wheels
rm -rf "$wheels"
mapfile -t requirements < <(grep -v ^numpy "$workloads/requirements.txt")
for version in 3.11 3.12 3.13 3.14; do
    python3 -m pip download --quiet --no-deps --only-binary :all: --python-version "$version" --dest "$wheels" "${requirements[@]}"
done
for wheel in "$wheels"/*.whl; do
    python3 -m zipfile --extract "$wheel" "$bundle/workloads/packages"
done

# Cargo puts a hash in each program's name, and reports the paths as JSON.
cargo build --release --locked --tests --bench frames --bench pools --bench recording --bench start --message-format=json-render-diagnostics | python3 -c '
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
