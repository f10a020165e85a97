#!/usr/bin/env bash
# Runs libfabric's fabtests between two lab hosts, on weft and on the control tcp;ofi_rxm, and
# reports in TAP. A case that the control passes must pass on weft.
#
#   BUILD=build fabtests.sh [PATTERN]     only the cases that match this regular expression
#
# The cases are those of runfabtests.sh's quick set that are not for other types of endpoint, and
# some that wait on a descriptor or exchange addresses out of band. Needs root and autotools.
set -uo pipefail
here=$(dirname "$(realpath "$0")")
readonly SERVER=10.77.0.1 CLIENT=10.77.0.2 ENODATA=61 LIMIT=120

# in_lab PROVIDER KIND PROGRAM [ARGUMENT...]
in_lab() {
  local kind=$2 command=("${@:3}" -p "$1") server
  if [[ $kind == alone ]]; then
    netlab-on h1 "${command[@]}"
    return
  elif [[ $kind == refused ]]; then
    netlab-on h1 "${command[@]}"
    (($? == ENODATA))
    return
  fi
  netlab-on h1 "${command[@]}" -s $SERVER &
  server=$!
  while [[ -z $(ss -N h1 -Hltn) && -e /proc/$server ]]; do sleep 0.02; done
  netlab-on h2 "${command[@]}" -s $CLIENT $SERVER && wait $server
}

if [[ ${1:-} == --in-lab ]]; then
  in_lab "${@:2}"
  exit
fi

# shellcheck source-path=SCRIPTDIR source=outside.bash
source "$here/outside.bash"
BUILD=$(realpath "${BUILD:?the build directory}")
prefix=$PEERS/fabtests
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

bail_out() {
  echo "Bail out! $*"
  exit 1
}

# fabtests needs the libfabric of its own version.
build_fabtests() (
  source=$(trixie_source libfabric) && cp -r "$source" "$scratch/source" && cd "$scratch/source" || exit
  autoreconf -fi && ./configure --prefix="$prefix" --disable-static --enable-{only,tcp,rxm} CFLAGS=-O0 &&
    make -j"$(nproc)" install && mkdir -p fabtests/config && cd fabtests && autoreconf -fi &&
    ./configure --prefix="$prefix" --with-libfabric="$prefix" --disable-{efa,lpp} CFLAGS=-O1 &&
    make -j"$(nproc)" install && touch "$prefix/built"
)

# list KIND ARRAY: the cases in one of runfabtests.sh's arrays.
list() {
  sed -n "/^$2=(/,/^)/s/^\t\"\(.*\)\"$/$1 \1/p" "$prefix/bin/runfabtests.sh" |
    sed "s/SERVER_ADDR/$SERVER/; s/GOOD_ADDR/$CLIENT/" | grep -vE 'dgram|fi_msg|fi_cm_data|-e msg'
}

list_all() {
  list alone unit_tests && list refused neg_unit_tests && list pair functional_tests &&
    list pair short_tests &&
    printf 'pair %s\n' "fi_rdm_pingpong -I 5 -v -c "{sread,fd} "fi_rdm_tagged_bw -I 5 -v -E" \
      "fi_rma_bw -e rdm -o "{read,write}" -I 5 -v -E"
}

# A peer named by host and port needs a key. With -E, the programs exchange whole addresses.
run() {
  local key=$shared_key
  [[ " $* " != *' -E '* ]] || key=
  WEFT_KEY=$key timeout -k 1 $LIMIT "$here/../lab/netlab" 2 "$0" --in-lab "$@" </dev/null >"$scratch/log" 2>&1
}

carried_by_weft() { [[ $1 != pair ]] || grep -qa '^weft: .* received by tcp' "$scratch/log"; }

"$here/../lab/netlab" 1 true || bail_out "cannot make a lab of network namespaces; run this as root"
[[ -e $prefix/built ]] || build_fabtests >"$scratch/log" 2>&1 ||
  bail_out "cannot build fabtests: $(tail -n 20 "$scratch/log")"
list_all >"$scratch/cases" || bail_out "cannot find the cases in $prefix/bin/runfabtests.sh"
mapfile -t cases < <(grep -E -- "${1:-.}" "$scratch/cases")
unset "${!WEFT_@}" "${!FI_@}"
export PATH=$prefix/bin:$PATH LD_LIBRARY_PATH=$prefix/lib FI_WEFT_REPORT=1
shared_key=$(head -c 24 /dev/urandom | base64)

echo "1..${#cases[@]}"
number=0 wanted=0 passed=0
for case in "${cases[@]}"; do
  read -ra words <<<"$case"
  name="$((++number)) - ${words[*]:1}"
  if ! run 'tcp;ofi_rxm' "${words[@]}"; then
    echo "ok $name # SKIP the control does not pass"
    continue
  fi
  wanted=$((wanted + 1))
  if FI_PROVIDER_PATH=$BUILD/adapters/libfabric run weft "${words[@]}" && carried_by_weft "${words[0]}"; then
    echo "ok $name"
    passed=$((passed + 1))
  else
    echo "not ok $name"
    tail -n 30 "$scratch/log" | sed 's/^/# /'
  fi
done
echo "# weft passes $passed of the $wanted cases that the control passes"
((wanted > 0 && passed == wanted))
