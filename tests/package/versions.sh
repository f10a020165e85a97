#!/usr/bin/env bash
# versions.sh VERSION: the packages have the version of meson.build.
cd "$(dirname "$0")/../.." || exit
echo 1..2
for place in "debian/changelog:1s/^weft (\(.*\)).*/\1/p" \
    'packaging/conda/recipe.yaml:s/^  version: \([0-9].*\)/\1/p'; do
    found=$(sed -n "${place#*:}" "${place%%:*}")
    [[ $found == "$1" ]] || printf '# it has "%s"\nnot ' "$found"
    echo "ok - ${place%%:*} has version $1"
done
