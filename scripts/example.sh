#!/usr/bin/env bash
# Installs what is missing, builds into build/, and runs the engine example with the arguments given. Try --help.
set -euo pipefail

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")

"$root/scripts/setup.sh"
"$root/scripts/build.sh" release engine
exec "$root/build/bin/engine" "$@"
