# shellcheck shell=bash disable=SC2153,SC2154 # sourced by harness.bash, which sets the rest
# Starts jobs in the lab, steps them through their stages, and checks what their ranks report.
programs=${BUILD:?set BUILD to the build directory}/tests/network
weft=$BUILD/tools/weft
readonly LARGE=$((1 << 20))
folder='' placement=() held=() scenario=() job_pid=''
usual_settings=(WEFT_PROVIDERS=tcp) # or ranks on one host would share memory

# hold STAGE...: the next job waits at these stages until they are released.
hold() { held=("$@"); }
release() { rm "$folder/hold-$1"; }

# under SCENARIO: the next job runs under it, and fails unless its fault hits.
under() { scenario=("$lab/scenarios/$1"); }

new_folder() {
  local stage
  folder=$(mktemp -d)
  for stage in "${held[@]}"; do touch "$folder/hold-$stage"; done
  held=()
}

# start "HOST..." [WEFT_NAME=VALUE...] COMMAND...: after new_folder.
start() {
  local settings=("${usual_settings[@]}")
  read -ra placement <<<"$1"
  shift
  while [[ $1 == WEFT_*=* ]]; do settings+=("$1") && shift; done
  echo "job on ${placement[*]}: ${settings[*]} ${1##*/} ${*:2}"
  forget_sent
  "${scenario[@]}" netlab-job "${settings[@]}" "${placement[*]}" "$here/start-rank" "$folder" "$@" &
  job_pid=$! scenario=()
}

# start_exchange join|swap "HOST..." [WEFT_NAME=VALUE...]
start_exchange() {
  new_folder
  start "$2" "${@:3}" "$programs/exchange" "$folder" "$1"
}

# A rank that has complained would keep the others waiting.
no_rank_complained() {
  local file
  for file in "$folder"/err.*; do [[ ! -s $file ]] || fail "rank ${file##*.} wrote to stderr"; done
}

has_reached() {
  local arrived=("$folder/$1".*)
  no_rank_complained
  [[ -e ${arrived[0]} ]] && ((${#arrived[@]} == ${#placement[@]}))
}
await_stage() { await has_reached "$1"; }

# finish: the job succeeds, and weft has printed nothing.
finish() {
  while kill -0 "$job_pid" 2>/dev/null; do no_rank_complained && sleep 0.02; done
  wait "$job_pid" || fail "the job ended with status $?"
  no_rank_complained
}

finish_failing() { ! wait "$job_pid" || fail "the job succeeded"; }

exchange() {
  start_exchange "$@"
  finish
}

# bench "HOST..." ARGUMENTS...: `weft bench`, which checks its own data.
bench() {
  new_folder
  start "$1" "$weft" bench "${@:2}"
  finish
}

pid_of() { cat "$folder/pid.$1"; }
output() { cat "$folder/out.$1"; }
errors() { cat "$folder/err.$1"; }
logged() { cat "$folder"/err.* 2>/dev/null | grep -cE -- "$1" || true; }
has_logged() { (($(logged "$1") >= ${2:-1})); }

# reported RANK WORD: the rest of the rank's line that starts with the word.
reported() { sed -n "s/^$2 //p" "$folder/out.$1" | grep . || fail "rank $1 reported no $2"; }
counter() { sed -n "s/^counter $2=//p" "$folder/out.$1" | grep . || fail "no counter $2"; }

# expect_paths REGEX: every rank reached every other by TCP, and those on other hosts by a path
# that matches, with @ for the number of the other's host.
expect_paths() {
  local rank other path
  for rank in "${!placement[@]}"; do
    for other in "${!placement[@]}"; do
      ((rank != other)) || continue
      path=${1//@/${placement[other]#h}}
      [[ ${placement[rank]} != "${placement[other]}" ]] || path='.+'
      expect_text "$(reported "$rank" "path $other")" "^tcp $path\$"
    done
  done
}

# expect_sent_by NAME [HOST...]: the kernel saw a large message leave each host by this interface.
expect_sent_by() {
  local host hosts=("${@:2}")
  (($# > 1)) || hosts=("${placement[@]}")
  for host in $(printf '%s\n' "${hosts[@]}" | sort -u); do
    (($(sent "$host" "$1") >= LARGE)) || fail "$host sent only $(sent "$host" "$1") bytes by $1"
  done
}

# expect_unused NAME...: not even a SYN left by these interfaces.
expect_unused() {
  local host name
  for host in "${HOSTS[@]}"; do
    for name; do
      (($(sent "$host" "$name") == 0)) || fail "$host sent $(sent "$host" "$name") bytes by $name"
    done
  done
}

# expect_route ADDRESS NAME: weft and the kernel agree that the job went this way.
expect_route() {
  expect_paths "\[?$1(%[^]]+)?\]?:[0-9]+ via $2"
  expect_sent_by "$2"
}

# connects_by ADDRESS NAME [WEFT_NAME=VALUE...]: three hosts do, with a rendezvous at h1's ADDRESS
# and with none.
connects_by() {
  local rendezvous=${1//@/1}
  [[ $rendezvous != *:* ]] || rendezvous="[$rendezvous]"
  exchange swap "h1 h2 h3" "${@:3}"
  expect_route "$1" "$2"
  exchange join "h1 h2 h3" "WEFT_RENDEZVOUS=$rendezvous:7000" "${@:3}"
  expect_route "$1" "$2"
}

show_job() {
  local file
  for file in "$folder"/{err,out}.[0-5]; do
    [[ -s $file ]] || continue
    echo "--- ${file##*/}"
    grep -v '^setting ' "$file" | head -n 40 || true
  done
}
