#!/usr/bin/env bash
# Measures weft beside perftest, between two RDMA devices of this host, in alternating rounds.
#
#   compare.sh WEFT DEVICE DEVICE [GID]     WEFT is the command; GID is perftest's index (1)
#
# Prints the figures of all rounds, the best first, and their ratios. Both programs are pinned to
# cores 0 and 1. perftest never sleeps, so neither does weft, unless WEFT_SPIN is set.
# shellcheck disable=SC2016 # the ranks' shells do the expanding
set -euo pipefail
(($# >= 3)) || { echo "usage: compare.sh WEFT DEVICE DEVICE [GID]" >&2; exit 2; }
weft=$1 first=$2 second=$3 gid=${4:-1} rounds=${ROUNDS:-3}
readonly TRIPS=2000 PUT_SIZE=1048576 PUTS=24 PORT=18515
export WEFT_PROVIDERS=verbs WEFT_IF_INCLUDE=lo WEFT_SPIN=${WEFT_SPIN:-1s}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Runs a command as both ranks.
ranks() {
    "$weft" run -n 2 sh -c '[ "$WEFT_RANK" = 0 ] && device=$0 || device=$1; shift
        WEFT_VERBS_DEVICE=$device exec taskset -c "$WEFT_RANK" "$@"' "$first" "$second" "$@"
}

# perftest COLUMN PROGRAM ARGUMENT...
perftest() {
    local tries
    timeout 120 taskset -c 1 "${@:2}" -F -p $PORT -x "$gid" -d "$second" >/dev/null 2>&1 &
    for ((tries = 0; tries < 200; tries++)); do
        [[ -z $(ss -Hltn "sport = $PORT") ]] || break
        sleep 0.05
    done
    timeout 120 taskset -c 0 "${@:2}" -F -p $PORT -x "$gid" -d "$first" 127.0.0.1 2>/dev/null |
        awk -v column="$1" '$1 ~ /^[0-9]+$/ && NF >= 5 { print $column }'
    wait $!
}

# compare FIGURE SORT_OPTION, which puts the best first
compare() {
    local name
    for name in weft perftest; do
        echo "$1 $name $(sort "$2" "$scratch/$name-$1" | paste -sd ' ')"
    done | awk '{ print; best[NR] = $3; median[NR] = $(int(NF / 2) + 2) } END {
        printf "ratio of the best %.2f, of the medians %.2f\n", best[1] / best[2], median[1] / median[2] }'
}

# bench FIELD ARGUMENT...
bench() {
    ranks "$weft" bench "${@:2}" --json | awk -v field="\"$1\":" '$1 == field { print $2 + 0 }'
}

# Latency varies more, so it gets three times the rounds.
for ((round = 0; round < 3 * rounds; round++)); do
    perftest 5 ib_send_lat -s 8 -n $TRIPS >>"$scratch/perftest-latency_us"
    bench median_us latency --sizes 8 --iterations $TRIPS >>"$scratch/weft-latency_us"
    ((round % 3 == 0)) || continue
    perftest 4 ib_write_bw -s $PUT_SIZE -n $PUTS -t 8 >>"$scratch/perftest-put_MiB_per_s"
    bench bytes_per_s put --sizes $PUT_SIZE --iterations $PUTS |
        awk '{ print $1 / 1048576 }' >>"$scratch/weft-put_MiB_per_s"
done
compare latency_us -g
compare put_MiB_per_s -gr
