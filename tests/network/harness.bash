# shellcheck shell=bash source-path=SCRIPTDIR
# Runs each function test_NAME of the sourcing file in a sealed lab of its own, and speaks TAP.
#
#   BUILD=DIR tests/network/FILE.sh [NAME...]     DIR is meson's build directory
set -Eeuo pipefail
export LC_ALL=C
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
lab=$here/../lab
readonly SKIPPED=77 CASE_SECONDS=${CASE_SECONDS:-60}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

skip() {
  echo "$*"
  exit "$SKIPPED"
}

# note TEXT: shown as a TAP comment even when the case passes.
note() { echo "# $*"; }

# await COMMAND...: repeats it until it succeeds.
await() {
  local deadline=$((SECONDS + 30))
  until "$@"; do
    ((SECONDS < deadline)) || fail "never happened: $*"
    sleep 0.02
  done
}

# expect_text TEXT REGEX: some line of the text matches.
expect_text() { grep -qE -- "$2" <<<"$1" || fail "no /$2/ in: $1"; }
expect_no_text() { ! grep -qE -- "$2" <<<"$1" || fail "/$2/ in: $1"; }

# expect_between LOW NUMBER HIGH WHAT
expect_between() { (($1 <= $2 && $2 <= $3)) || fail "$4 is $2, not from $1 to $3"; }

source "$here/hosts.bash"
source "$here/jobs.bash"
source "$here/soaks.bash"

why_no_lab() {
  local tool
  for tool in ip ss nft unshare sysctl; do
    command -v "$tool" >/dev/null || { echo "$tool is not installed" && return; }
  done
  if [[ ! -w /run ]] || ! unshare --net --mount --uts --pid --fork --mount-proc true 2>/dev/null; then
    echo "no right to make namespaces"
  elif ! unshare --net sh -c 'ip link add type veth && ip link add type bridge &&
    nft add table inet probe && nft add table bridge probe' 2>/dev/null; then
    echo "the kernel lacks veth, bridges or nftables"
  fi
}

run_inside_lab() {
  trap 'echo "FAILED: ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
  trap 'exit 1' TERM
  trap '(($? == 0 || $? == SKIPPED)) || show_job' EXIT
  prepare_hosts
  "test_$1"
}

# run_case NUMBER NAME. The time limit is inside the lab, whose end then takes every process along.
run_case() {
  local output status=0
  output=$("$lab/netlab" 3 timeout -k 2 "$CASE_SECONDS" "$0" --inside "$2" 2>&1 </dev/null) || status=$?
  case $status in
    0) echo "ok $1 $2" && { grep '^# ' <<<"$output" || true; } ;;
    "$SKIPPED") echo "ok $1 $2 # SKIP ${output##*$'\n'}" ;;
    *) echo "not ok $1 $2" && echo "# ${output//$'\n'/$'\n# '}" && echo "# status $status" && return 1 ;;
  esac
}

run_tests() {
  if [[ ${1:-} == --inside && $HOSTNAME == head && -e /run/netlab/hosts ]]; then
    run_inside_lab "$2"
    return
  fi
  local names=("$@") name number=0 status=0 obstacle
  (($#)) || mapfile -t names < <(sed -n 's/^test_\([a-z0-9_]*\)().*/\1/p' "$0")
  obstacle=$(why_no_lab)
  echo "1..${#names[@]}"
  for name in "${names[@]}"; do
    number=$((number + 1))
    if [[ $obstacle ]]; then
      echo "ok $number $name # SKIP $obstacle"
    else
      run_case "$number" "$name" || status=1
    fi
  done
  return "$status"
}
