#!/usr/bin/env bash
# Runs the rustc command that it is given, with AddressSanitizer for all but a build script.
[[ $* == *build_script_build* ]] || set -- "$@" -Zsanitizer=address -Cforce-frame-pointers=yes
RUSTC_BOOTSTRAP=1 exec "$@"
