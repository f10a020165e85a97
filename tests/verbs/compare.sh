#!/usr/bin/env bash
# Measures weft beside perftest and UCX, between two RDMA devices of this host, in alternating rounds.
#
#   compare.sh WEFT DEVICE DEVICE [GID]     WEFT is the command; GID is perftest's index (1)
#
# FIGURES="latency put message" chooses what is measured, and ROUNDS=3 how often.
# Prints the figures of all rounds, the best first, and their ratios. All programs are pinned to
# cores 0 and 1. perftest never sleeps, so neither does weft, unless WEFT_SPIN is set.
# shellcheck disable=SC2016 # the ranks' shells do the expanding
set -euo pipefail
(($# >= 3)) || { echo "usage: compare.sh WEFT DEVICE DEVICE [GID]" >&2; exit 2; }
weft=$1 first=$2 second=$3 gid=${4:-1} rounds=${ROUNDS:-3}
readonly TRIPS=2000 PUT_SIZE=1048576 PUTS=24 MESSAGE_SIZE=131072 MESSAGES=64 PORT=18515
export WEFT_PROVIDERS=verbs WEFT_IF_INCLUDE=lo WEFT_SPIN=${WEFT_SPIN:-1s}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Runs a command as both ranks.
ranks() {
    "$weft" run -n 2 sh -c '[ "$WEFT_RANK" = 0 ] && device=$0 || device=$1; shift
        WEFT_VERBS_DEVICE=$device exec taskset -c "$WEFT_RANK" "$@"' "$first" "$second" "$@"
}

await_server() {
    local tries
    for ((tries = 0; tries < 200; tries++)); do
        [[ -z $(ss -Hltn "sport = $PORT") ]] || break
        sleep 0.05
    done
}

# perftest COLUMN PROGRAM ARGUMENT...
perftest() {
    timeout 120 taskset -c 1 "${@:2}" -F -p $PORT -x "$gid" -d "$second" >/dev/null 2>&1 &
    await_server
    timeout 120 taskset -c 0 "${@:2}" -F -p $PORT -x "$gid" -d "$first" 127.0.0.1 2>/dev/null |
        awk -v column="$1" '$1 ~ /^[0-9]+$/ && NF >= 5 { print $column }'
    wait $!
}

# Prints the MiB/s of tagged messages. With its defaults for datagrams, UCX hangs on Soft-RoCE.
ucx() {
    local run=(env UCX_TLS=rc "UCX_IB_GID_INDEX=$gid" UCX_UD_VERBS_ETH_DGID_CHECK=n
        UCX_UD_VERBS_TX_MIN_INLINE=128 UCX_UD_VERBS_RX_INLINE=0 timeout 120 ucx_perftest -p "$PORT")
    UCX_NET_DEVICES=$second:1 taskset -c 1 "${run[@]}" >/dev/null 2>&1 &
    await_server
    UCX_NET_DEVICES=$first:1 taskset -c 0 "${run[@]}" 127.0.0.1 -t tag_bw -s $MESSAGE_SIZE \
        -n $MESSAGES -w 8 -O 8 | awk '$1 == "Final:" { print $7 }'
    wait $!
}

# compare FIGURE SORT_OPTION PEER...: the option puts the best first.
compare() {
    local name
    for name in weft "${@:3}"; do
        echo "$1 $name $(sort "$2" "$scratch/$name-$1" | paste -sd ' ')"
    done | awk '{ print; best[NR] = $3; median[NR] = $(int(NF / 2) + 2) } NR > 1 {
        printf "ratio of the best %.2f, of the medians %.2f\n", best[1] / best[NR], median[1] / median[NR] }'
}

# bench FIELD ARGUMENT...
bench() {
    ranks "$weft" bench "${@:2}" --json | awk -v field="\"$1\":" '$1 == field { print $2 + 0 }'
}

# bandwidth BENCHMARK SIZE COUNT, in MiB/s
bandwidth() {
    bench bytes_per_s "$1" --sizes "$2" --iterations "$3" --window 8 | awk '{ print $1 / 1048576 }'
}

# Latency varies more, so it gets three times the rounds.
measure_latency() {
    for ((round = 0; round < 3 * rounds; round++)); do
        perftest 5 ib_send_lat -s 8 -n $TRIPS >>"$scratch/perftest-latency_us"
        bench median_us latency --sizes 8 --iterations $TRIPS >>"$scratch/weft-latency_us"
    done
    compare latency_us -g perftest
}

measure_put() {
    for ((round = 0; round < rounds; round++)); do
        perftest 4 ib_write_bw -s $PUT_SIZE -n $PUTS -t 8 >>"$scratch/perftest-put_MiB_per_s"
        bandwidth put $PUT_SIZE $PUTS >>"$scratch/weft-put_MiB_per_s"
    done
    compare put_MiB_per_s -gr perftest
}

measure_message() {
    local figure=message_MiB_per_s
    for ((round = 0; round < rounds; round++)); do
        perftest 4 ib_write_bw -s $MESSAGE_SIZE -n $MESSAGES -t 8 >>"$scratch/perftest-$figure"
        ucx >>"$scratch/ucx-$figure"
        bandwidth bandwidth $MESSAGE_SIZE $MESSAGES >>"$scratch/weft-$figure"
        WEFT_REGISTRATION_CACHE=0 bandwidth bandwidth $MESSAGE_SIZE $MESSAGES \
            >>"$scratch/uncached-$figure"
    done
    compare $figure -gr uncached perftest ucx
}

for figure in ${FIGURES:-latency put message}; do
    "measure_$figure"
done
