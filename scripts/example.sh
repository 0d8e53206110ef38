#!/usr/bin/env bash
# Installs what is missing, builds into build/, and runs the engine example with the arguments given. Try --help.
set -euo pipefail

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")

"$root/scripts/setup.sh"
"$root/scripts/build.sh" release engine

# Without this variable, as in a container, Mesa's Vulkan layer prints an error that means nothing here.
export XDG_RUNTIME_DIR=${XDG_RUNTIME_DIR:-$root/build}
exec "$root/build/bin/engine" "$@"
