#!/usr/bin/env bash
# Runs a command with another toolchain, which micromamba installs from conda-forge under target/toolchains.
#
#     scripts/toolchain.sh go go version
#     scripts/toolchain.sh zig zig version
#     scripts/toolchain.sh cross cargo check --target aarch64-apple-darwin
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

case ${1-} in
go) packages=(go=1.26.3) ;;
zig) packages=(zig=0.15.2) ;;
validation) packages=(vulkan-validation-layers=1.4.341.0) ;;
cross) packages=({rust,rust-std-x86_64-pc-windows-msvc,rust-std-aarch64-apple-darwin}"=1.96.0") ;;
*) echo "usage: $0 go|zig|cross|validation COMMAND [ARGUMENT...]" >&2 && exit 2 ;;
esac

prefix=$root/target/toolchains/${packages[0]/=/-}
if [[ ! -e $prefix/installed ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "toolchain.sh: micromamba is missing. Install it, so that it can fetch ${packages[*]}." >&2
        exit 1
    fi
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2
    touch "$prefix/installed"
fi

# Go would look for conda's C compiler, and would fetch other versions of itself.
export PATH=$prefix/bin:$PATH CC=cc CGO_ENABLED=1 GOTOOLCHAIN=local
if [[ $1 == validation ]]; then
    # The layer's manifest names its library without a folder.
    export VK_LAYER_PATH=$prefix/share/vulkan/explicit_layer.d LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$prefix/lib
fi
exec "${@:2}"
