# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2154,SC2034 # shared with harness.bash and the tests
# Runs the doctor in the lab, and checks its report. SHOW=1 prints the findings and the time taken,
# and TIMEOUT=3 gives the cases that wait longest the default of --timeout.
source "$(dirname "${BASH_SOURCE[0]}")/../network/harness.bash"
unset "${!WEFT_@}" "${!FI_@}" "${!SLURM_@}" "${!PMI@}" "${!SSH_@}"
PATH=$BUILD/tools:$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/no-mpi:$PATH
usual_settings=()

report() { cat "$TMPDIR/report"; }

# ends_with STATUS COMMAND...: leaves the command's output as the report.
ends_with() {
  local status=0 start=${EPOCHREALTIME/./}
  "${@:2}" >"$TMPDIR/report" 2>"$TMPDIR/errors" || status=$?
  if [[ ${SHOW:-} ]]; then
    note "took $(((${EPOCHREALTIME/./} - start) / 1000)) ms"
    { jq '.findings[]' "$TMPDIR/report" 2>/dev/null || report; } | cat - "$TMPDIR/errors" | sed 's/^/# /'
  fi
  ((status == $1)) || fail "status $status, not $1: $(report) $(<"$TMPDIR/errors")"
}

job_output() {
  local status=0
  new_folder
  start "$@" >/dev/null
  wait "$job_pid" || status=$?
  cat "$folder"/out.*
  cat "$folder"/err.* >&2
  return "$status"
}

# examine STATUS "HOST..." [WEFT_NAME=VALUE...] [OPTION...]: the doctor as a job, with --json.
examine() {
  local status=$1 places=$2 settings=()
  shift 2
  while [[ ${1:-} == WEFT_*=* ]]; do settings+=("$1") && shift; done
  ends_with "$status" job_output "$places" "${settings[@]}" "$weft" doctor --json "$@"
  scenario=()
  expect ".format == 1 and .ok == ($status == 0)"
}

# expect FILTER: it is true of the report, which is one JSON object.
expect() {
  jq -es "length == 1 and (.[0] | $1)" "$TMPDIR/report" >/dev/null || fail "not $1 in: $(report)"
}

# expect_findings "KIND HOST..."...: these and no others, in any order.
expect_findings() {
  local found wanted
  found=$(jq -r '.findings[] | [.kind] + .hosts | join(" ")' "$TMPDIR/report" | sort)
  wanted=$(printf '%s\n' "$@" | sort)
  [[ $found == "$wanted" ]] || fail "found \"$found\", not \"$wanted\": $(report)"
}

# expect_words KIND TEXT CURE: regular expressions that one finding of the kind matches.
expect_words() {
  jq -e --arg kind "$1" --arg text "$2" --arg cure "$3" \
    'any(.findings[]; .kind == $kind and (.text | test($text)) and (.cure | test($cure)))' \
    "$TMPDIR/report" >/dev/null || fail "no $1 with /$2/ and /$3/ in: $(report)"
}

# expect_paths_where FILTER COUNT
expect_paths_where() { expect "[.paths[] | select($1)] | length == $2"; }

expect_dropped() { (($(total_packets fault dropped) > 0)) || fail "nothing was dropped"; }

# drop_on HOST MATCH: after drop_tcp, this host drops and counts these incoming packets too.
drop_on() { ip netns exec "$1" nft "add rule inet fault in $2 counter name dropped drop"; }
drop_nothing_yet() { drop_tcp 'iifname none'; }

# add_device HOST NAME PCI_DEVICE STATE
add_device() {
  local folder=$TMPDIR/class-$1/infiniband/$2
  [[ -e $TMPDIR/class-$1 ]] ||
    on_start "$1" "cp -a /sys/class/net $TMPDIR/class-$1/ && mount --bind $TMPDIR/class-$1 /sys/class"
  mkdir -p "$folder"/{device,ports/1}
  echo '1: CA' >"$folder/node_type"
  echo "$3" >"$folder/device/device"
  echo "$4" >"$folder/ports/1/state"
}

# preload HOST MODULE
preload() {
  on_start "$1" "export LD_PRELOAD=$2 ASAN_OPTIONS=\${ASAN_OPTIONS:-}:verify_asan_link_order=0"
}

# Like run_tests, but all at once. Most cases wait for silence, and the load is part of the test.
run_side_by_side() {
  if (($#)) || [[ $(why_no_lab) ]]; then
    run_tests "$@"
    return
  fi
  local names outputs=() output number status=0 text
  mapfile -t names < <(sed -n 's/^test_\([a-z0-9_]*\)().*/\1/p' "$0")
  echo "1..${#names[@]}"
  for number in "${!names[@]}"; do
    exec {output}< <(run_case $((number + 1)) "${names[number]}")
    outputs+=("$output")
  done
  for output in "${outputs[@]}"; do
    text=$(cat <&"$output")
    echo "$text"
    [[ $text == ok* ]] || status=1
  done
  return "$status"
}
