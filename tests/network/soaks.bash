# shellcheck shell=bash disable=SC2154 # sourced by harness.bash, which sets the rest
# Soaks for faults to hit. One runs until end_soak, since a busy machine outlasts any short time.
# It fails on anything lost, repeated, reordered or applied twice.

# start_soak "HOST..." [WEFT_NAME=VALUE...]: its log tells the test what has happened.
start_soak() {
  new_folder
  start "$1" WEFT_LOG=info "${@:2}" "$weft" bench soak --seconds "$CASE_SECONDS"
}

has_sent() { (($(sent "$1" "$2") >= $3)); }
await_traffic() { await has_sent h1 "${1:-eth0}" $((4 * LARGE)); }

have_all_linked() {
  local rank
  for rank in "${!placement[@]}"; do
    (($(grep -so "rank [0-9]* .* reached by $1" "$folder/err.$rank" | cut -d ' ' -f 2 | sort -u |
      wc -l) == ${#placement[@]} - 1)) || return
  done
}

# await_soak PROVIDER: a link that only one end knows yet would break unseen by the other.
await_soak() {
  await have_all_linked "$1"
  await_traffic eth0
}

# has_tallied NAME TIMES: the scenario that the job runs under has come this far.
has_tallied() { (($(cat /run/netlab/scenario.*/"$1" 2>/dev/null | wc -l) >= $2)); }

# end_soak PROVIDER: one more round follows, so the path must work again. Until the soak has
# begun, the signal would kill it.
end_soak() {
  kill -USR1 "$(pid_of 0)"
  wait "$job_pid" || fail "the job ended with status $?"
  expect_text "$(output 0)" "^provider $1\$"
  note "the longest stall was $(reported 0 soak_longest_stall)"
}
