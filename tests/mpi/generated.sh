#!/usr/bin/env bash
# Runs the generated cases on the MPI's own TCP (the control) and on weft. Every case that is right
# in the control must be right on weft, with the same digest. Under Open MPI, valid one-sided
# calls must also be right where the control is not.
#
#   CASES=REGEX     only the cases whose names match; a whole name need not be in the sample
#   STRICT=1        no control: every case must be right on weft
#   THOROUGH=1      a sample ten times the size
#   PATIENCE=N      the seconds after which a case on weft has hung
#   KEEP=DIR        leaves every verdict there
CASE_SECONDS=${THOROUGH:+3000} CASE_SECONDS=${CASE_SECONDS:-300}
# shellcheck source-path=SCRIPTDIR source=mpi.bash
source "$(dirname "$0")/mpi.bash"
# A control that is wrongly taken to hang costs one comparison, and fails nothing.
readonly CONTROL_PATIENCE=2 MOST_RESTARTS=${THOROUGH:+200}

# list_cases FAMILIES HOSTS
list_cases() {
  local rounds=${THOROUGH:+10} families
  IFS='|' read -ra families <<<"$1"
  {
    "$mpi_programs/generated" list "${rounds:-1}" "${families[@]}"
    [[ ! ${CASES:-} =~ ^[a-z]+/hosts=[h0-9:,]+/threads=[a-z]+(/[a-z]+=[A-Za-z0-9_]+){3,}$ ]] ||
      echo "$CASES"
  } | awk -v job="^($1)/hosts=$2/" -v wanted="${CASES:-}" '$0 ~ job && $0 ~ wanted && !seen[$0]++'
}

# pending NAMES VERDICTS
pending() { awk 'FILENAME == ARGV[1] { done[$1]; next } !($1 in done)' "$2" "$1"; }

# skip_doomed NAMES VERDICTS: gives up on the cases with a value, or a pair of values, that has
# ended three jobs and has never come through.
skip_doomed() {
  local skipped
  skipped=$(awk '
    function pairs(name, keys,    part, n, i, j) {
      n = split(name, part, "/")
      for (i = 3; i <= n; i++) for (j = i; j <= n; j++) keys[part[1] " " part[i] " " part[j]]
    }
    { split("", keys); pairs($1, keys) }
    FILENAME == ARGV[1] {
      done[$1]
      for (key in keys) if ($2 ~ /crashed|hung/) ended[key]++; else if ($2 != "skipped") survived[key]
      next
    }
    !($1 in done) {
      for (key in keys) if (ended[key] >= 3 && !(key in survived)) { print $1, "skipped after", key; break }
    }' "$2" "$1")
  [[ -z $skipped ]] || echo "$skipped" >>"$2"
}

# run_jobs HOSTS NAMES VERDICTS PATIENCE CHECK: a case that ends its job gets its verdict here, and
# a new job takes the rest. CHECK looks at a job that came to its end.
run_jobs() {
  local restarts=0 name verdict
  while pending "$2" "$3" >left && [[ -s left ]]; do
    if ((restarts++ > ${MOST_RESTARTS:-20})); then
      sed 's/$/ skipped after too many crashes/' left >>"$3"
    elif launch "$1" -- generated run "$PWD/left" "$PWD/$3" "$4"; then
      "$5" "$1"
    else
      ! said | grep -aE '^generated: (no |the job|this MPI)' || fail "the cases cannot be run"
      name=$(pending left "$3" | sed -n 1p) verdict=crashed
      [[ $(said) != *'generated: the case hung'* ]] || verdict=hung
      echo "${name:-MPI_Finalize} $verdict" >>"$3"
      { echo "--- $name" && said | sed -n 1,25p; } >>"$3.log"
      skip_doomed "$2" "$3"
    fi
  done
}

# run_cases HOSTS NAMES VERDICTS PATIENCE CHECK
run_cases() {
  local level
  export OMPI_MCA_odls_base_sigkill_timeout=0
  for level in single multiple; do
    awk "/threads=$level/" "$2" >at-level
    run_jobs "$1" at-level "${@:3}"
  done
}

expect_no_weft() { expect_no_text "$(said)" 'weft: '; }

expect_weft_carried() {
  local payload counted
  if [[ $1 != *,* ]]; then
    uses_hydra || expect_carried 0 1 1 shm # MPICH and Intel MPI keep their own
    return
  fi
  payload=$(said | sed -n 's/^generated: \([0-9]*\) bytes between hosts/\1/p')
  counted=$(said | sed -nE 's/.*weft: rank .*: ([0-9]+) bytes sent, [0-9]+ received by tcp .*/\1/p' |
    awk '{ sum += $1 } END { printf "%.0f", sum }')
  ((counted > 0 && counted >= payload)) || fail "weft carried $counted of $payload bytes: $(said)"
}

tally() { cut -d ' ' -f 2 "$1" | sort | uniq -c | xargs; }

# The cases that weft must get right, and did not, or for which it has another digest.
differences() {
  awk 'FILENAME == ARGV[1] { control[$1] = $2; digest[$1] = $3; next }
    $1 == "MPI_Finalize" && $1 in control { next }
    $2 != "right" { print; next }
    control[$1] == "right" && digest[$1] != $3 { print $1, "has another digest than in the control" }
  ' control weft
}

# The valid one-sided cases, which weft must get right under Open MPI whatever the control does.
# osc/rdma needs two round trips for each piece of an accumulate, too long for the largest ones.
valid_one_sided_cases() {
  local slow='^$'
  uses_components || slow='accumulate/.*/count=(65600|300000)B/'
  awk -v slow="$slow" '/^(rma|arithmetic|atomic|contention|ordering)\// && $0 !~ slow' names
}

# compare FAMILIES HOSTS
compare() {
  cd "$TMPDIR"
  list_cases "$@" >names
  [[ -s names ]] || skip "no case matches"
  touch control weft weft.log
  if [[ ${STRICT:-} ]]; then
    cp names demanded
  else
    (use_own_tcp && run_cases "$2" names control "$CONTROL_PATIENCE" expect_no_weft)
    awk '$2 == "right" { print $1 }' control >demanded
    ! uses_components || awk '$5 ~ /^MPI_Win_(create|allocate)/ { print $1 }' control >>demanded
    uses_hydra || valid_one_sided_cases >>demanded
    awk '!seen[$0]++' demanded >unique && mv unique demanded
    # In their own shared memory, MPICH and Intel MPI report truncation only now and then, with or
    # without weft.
    ! uses_hydra || [[ $2 == h1,h2 ]] || sed -Ei '\,/to=(same_host|ring)/.*/room=truncating,d' demanded
    [[ $mpi != impi || $2 == h1,h2 ]] || sed -i '\,/receive=recv_init/.*/room=truncating/,d' demanded
    note "the control: $(tally control)"
  fi
  (use_weft && run_cases "$2" demanded weft "${PATIENCE:-20}" expect_weft_carried)
  note "weft: $(tally weft)"
  for file in ${KEEP:+control control.log weft weft.log}; do
    [[ ! -e $file ]] || cp "$file" "$KEEP/$mpi-${1%%|*}-$2-$file"
  done
  [[ -z $(differences) ]] || fail "$(differences | sed -n 1,40p && sed -n 1,50p weft.log)"
  [[ -s demanded || ${CASES:-} ]] || fail "no case is right in the control: $(sed -n 1,5p control)"
}

readonly ONE_SIDED='rma|arithmetic|atomic|contention|ordering|misuse'
# Partitioned cases come last, when the ranks have different context ids free. Open MPI 5's first
# such call starts two MPI_Comm_idup at once, which weft must keep from racing.
readonly MESSAGES='message|sendrecv|partitioned'

test_one_sided_on_one_host() { compare "$ONE_SIDED" h1:2; }
test_one_sided_on_two_hosts() { compare "$ONE_SIDED" h1,h2; }
test_one_sided_on_two_ranks_and_one() { compare "$ONE_SIDED" h1:2,h2; }
test_one_sided_on_three_ranks_and_one() { compare "$ONE_SIDED" h1:3,h2; }
test_messages_on_one_host() { compare "$MESSAGES" h1:2; }
test_messages_on_two_hosts() { compare "$MESSAGES" h1,h2; }
test_messages_on_two_ranks_and_one() { compare "$MESSAGES" h1:2,h2; }
test_messages_on_three_ranks_and_one() { compare "$MESSAGES" h1:3,h2; }

run_tests "$@"
