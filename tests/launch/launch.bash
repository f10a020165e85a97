# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2154,SC2034 # shared with harness.bash and the tests
# Runs tests/launch/member under a launcher in the lab, and checks what its ranks print.
source "$(dirname "${BASH_SOURCE[0]}")/../network/harness.bash"
member=$BUILD/tests/launch/member
unset "${!WEFT_@}" "${!SLURM_@}" "${!PMI@}" "${!SSH_@}"
export WEFT_PROVIDERS=tcp PATH=$BUILD/tools:$PATH:/usr/sbin

need() { command -v "$1" >/dev/null || skip "$1 is not installed"; }
need_pmix() { [[ -e $BUILD/lib/libweft-pmix.so ]] || skip "the PMIx module was not built"; }

said() { tr -d '\0' <"$TMPDIR/said"; }
succeeds() { "$@" >"$TMPDIR/said" 2>&1 || fail "status $? from $*: $(said)"; }
fails() { ! "$@" >"$TMPDIR/said" 2>&1 || fail "success from $*: $(said)"; }
expect_said() { expect_text "$(said)" "$1"; }

# expect_lines COUNT REGEX
expect_lines() {
  (($(grep -acE -- "$2" "$TMPDIR/said") == $1)) || fail "not $1 lines of /$2/ in: $(said)"
}

# expect_joined LAUNCHER "LOCAL_RANK of LOCAL_SIZE"...: one for each rank.
expect_joined() {
  local launcher=$1 rank=0 place
  shift
  for place; do
    expect_said "^rank $rank of $#, local $place, by $launcher\$"
    rank=$((rank + 1))
  done
}

# expect_job LAUNCHER PLACE...: the same, and each rank's step `all` reached the others by TCP.
expect_job() {
  expect_joined "$@"
  expect_lines $(($# - 1)) "^rank [0-9]+ reached $(($# - 2)) by tcp\$"
}

# After the step `ring` among six: a rank knows itself, its neighbours and perhaps rank 0, which
# passes on connect-back requests.
expect_few_fetched() { expect_lines 5 '^rank ([15] knows 3|[2-4] knows [34])$'; }

# The places of ranks 0 to 2, with two on the first host and one on the second.
two_and_one=("0 of 2" "1 of 2" "0 of 1")

# in_background NAME COMMAND...: for `gather`, which waits for all and succeeds if all do.
started=()
in_background() {
  "${@:2}" >"$TMPDIR/said.$1" 2>&1 &
  started+=($!)
}

gather() {
  local pid status=0
  for pid in "${started[@]}"; do wait "$pid" || status=$?; done
  started=()
  cat "$TMPDIR"/said.* && rm "$TMPDIR"/said.*
  return "$status"
}
