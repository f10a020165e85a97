#!/usr/bin/env bash
# Counts libweft's instructions for a short message through shared memory, for sender and receiver
# together, and for a poll that finds none. The limits are for the default build, with gcc on x86-64.
#
#   instructions.sh MESSAGES     MESSAGES is the program built from messages.c; needs valgrind
set -euo pipefail
program=${1:?usage: instructions.sh MESSAGES}
readonly COUNT=50000
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# check NUMBER KIND MOST WHAT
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
    echo "ok $1 - $4_takes_few_instructions"
}

echo 1..3
check 1 active 700 a_short_active_message
check 2 tagged 875 a_short_tagged_message
check 3 none 125 an_idle_poll
