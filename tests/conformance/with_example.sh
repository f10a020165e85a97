#!/usr/bin/env bash
# Installs weft aside, builds the example provider against that as its first lines say, and runs a
# command that uses both: with_example.sh COMMAND...
set -euo pipefail
example=$(realpath "$(dirname "$0")/../../docs/examples/provider/packets.c")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

meson install -C "${BUILD:?the build directory}" --no-rebuild --quiet --destdir "$work/root"
found=$(find "$work/root" -name weft.pc -printf %h)
COMMAND=$(find "$work/root" -name weft -type f)
read -ra flags < <(pkg-config --define-variable=prefix="${COMMAND%/*/weft}" --cflags "$found/weft.pc")
[[ ${SANITIZERS:-none} == none ]] || flags+=("-fsanitize=$SANITIZERS")
cp "$example" "$work"
(cd "$work" && cc -shared -fPIC packets.c -o packets.so "${flags[@]}")

export COMMAND MODULE=$work/packets.so LD_LIBRARY_PATH=${found%/*}
WEFT_PROVIDERS=$MODULE "$@"
