#!/usr/bin/env bash
# Counts libweft's instructions for a short message through shared memory, for sender and receiver
# together. The limits are for the default build, with gcc on x86-64.
#
#   instructions.sh MESSAGES     MESSAGES is the program built from messages.c; needs valgrind
set -euo pipefail
program=${1:?usage: instructions.sh MESSAGES}
readonly COUNT=50000
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# check NUMBER KIND MOST
check() {
    local count
    valgrind -q --fair-sched=yes --tool=callgrind --toggle-collect=counted --compress-strings=no \
        "--callgrind-out-file=$scratch/$2" "$program" "$2" $COUNT
    # The line after "calls=" repeats the callee's cost.
    count=$(awk -v messages=$COUNT '
        /^ob=/ { inside = /libweft/; next }
        /^calls=/ { getline; next }
        /^[0-9+*-]/ && inside { cost += $2 }
        END { printf "%d", cost / messages }' "$scratch/$2")
    echo "# $2: $count instructions"
    ((count > 0 && count <= $3)) || printf 'not '
    echo "ok $1 - a_short_$2_message_takes_few_instructions"
}

echo 1..2
check 1 active 700
check 2 tagged 875
