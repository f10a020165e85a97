#!/usr/bin/env bash
# Counts the instructions of one blocking send and one receive of 8 bytes, for each library.
#
#   WEFT_PROVIDERS=verbs instructions.sh WEFT     WEFT is the command; needs valgrind
#
# The rank under callgrind is much the slower, so it seldom polls in vain. The difference between
# two runs leaves out the set-up.
# shellcheck disable=SC2016 # the ranks' shells do the expanding
set -euo pipefail
weft=${1:?usage: instructions.sh WEFT}
readonly FEW=500 MANY=2500
export WEFT_IF_INCLUDE=lo WEFT_SPIN=10s
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for trips in $FEW $MANY; do
    "$weft" run -n 2 sh -c '[ "$WEFT_RANK" = 0 ] || shift 7; exec "$@"' - \
        valgrind -q --tool=callgrind --toggle-collect=weft_{send,recv} --compress-strings=no \
        "--callgrind-out-file=$scratch/$trips" \
        "$weft" bench latency --sizes 8 --iterations "$trips" >/dev/null
done

# The warm-up adds a tenth to the trips. The line after "calls=" repeats the callee's cost.
awk -v trips=$(((MANY - FEW) * 11 / 10)) '
    FNR == 1 { sign = NR == 1 ? -1 : 1 }
    /^ob=/ { sub(/.*\//, ""); object = $0; next }
    /^calls=/ { getline; next }
    /^[0-9+*-]/ { cost[object] += sign * $2; cost["all"] += sign * $2 }
    END { for (name in cost) if (cost[name] >= trips) printf "%6d %s\n", cost[name] / trips, name }
' "$scratch/$FEW" "$scratch/$MANY" | sort -rn
