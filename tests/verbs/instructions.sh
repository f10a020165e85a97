#!/usr/bin/env bash
# Counts the instructions of one blocking send and one receive of 8 bytes, for each library.
#
#   WEFT_PROVIDERS=verbs instructions.sh WEFT     WEFT is the command; needs valgrind
#
# The rank under callgrind is much the slower, so on an idle machine it seldom polls in vain. The
# benchmark sorts its samples after each size, which sets the last size apart from the set-up.
# shellcheck disable=SC2016 # the ranks' shells do the expanding
set -euo pipefail
weft=${1:?usage: instructions.sh WEFT}
readonly TRIPS=1000
export WEFT_IF_INCLUDE=lo WEFT_SPIN=10s WEFT_HANDSHAKE_TIMEOUT=60s
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$weft" run -n 2 sh -c '[ "$WEFT_RANK" = 0 ] || shift 8; exec "$@"' - \
    valgrind -q --tool=callgrind --toggle-collect=weft_{send,recv} --compress-strings=no \
    --dump-before=qsort "--callgrind-out-file=$scratch/part" \
    "$weft" bench latency --sizes 4,8 --iterations $TRIPS >/dev/null
last=$(grep -l '^totals: [1-9]' "$scratch"/part.* | sort -V | tail -n 1)

# The warm-up adds a tenth to the trips. The line after "calls=" repeats the callee's cost.
awk -v trips=$((TRIPS * 11 / 10)) '
    /^ob=/ { sub(/.*\//, ""); object = $0; next }
    /^calls=/ { getline; next }
    /^[0-9+*-]/ { cost[object] += $2; cost["all"] += $2 }
    END { for (name in cost) if (cost[name] >= trips) printf "%6d %s\n", cost[name] / trips, name }
' "$last" | sort -rn
