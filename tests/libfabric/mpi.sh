#!/usr/bin/env bash
# Runs the programs of tests/mpi on weft under conda-forge's Open MPI 5 and MPICH, across lab hosts.
#
#   mpi.sh PEERS PROVIDERS [PATTERN]
#
# PEERS holds the two MPIs, which micromamba fetches if they are missing. PROVIDERS is the directory
# of libweft-fi.so. PATTERN is a regular expression that picks cases. Speaks TAP, and needs root.
set -euo pipefail
if (($# < 2 || $# > 3)) || [[ ! -e $2/libweft-fi.so ]]; then
    echo "usage: mpi.sh PEERS PROVIDERS [PATTERN], where PROVIDERS holds libweft-fi.so" >&2
    exit 2
fi
peers=$(realpath -m "$1") pattern=${3:-}
tests=$(dirname "$(realpath "$0")")/..
unset "${!WEFT_@}" "${!FI_@}"
FI_PROVIDER_PATH=$(realpath "$2")
export FI_PROVIDER_PATH FI_WEFT_REPORT=1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
log=$scratch/log

fail() {
    echo "$*" >>"$log"
    return 1
}

# launch HOSTS PROGRAM ARGUMENT...: one rank for each host in the list, inside $scenario if set.
launch() {
    local hosts=$1 program=$scratch/$mpi-$2 prefix=$peers/$mpi run
    [[ -e $program ]] || cc -O2 -w -D_GNU_SOURCE -I"$prefix/include" "$tests/mpi/$2.c" -pthread \
        -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lmpi -o "$program" 2>"$log" || return
    ranks=$(tr , '\n' <<<"$hosts" | wc -l)
    if [[ $mpi == ompi5 ]]; then
        run=("$prefix/bin/mpirun" --prefix "$prefix" -H "$hosts" --map-by :oversubscribe
            --bind-to none --mca mpi_yield_when_idle 1 --prtemca oob_tcp_if_include 10.77.0.0/24
            --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include weft --mca btl "self,ofi"
            --mca osc ^ucx -x FI_PROVIDER_PATH -x FI_WEFT_REPORT)
    else
        run=("$prefix/bin/mpiexec" -hosts "$hosts" -genv MPIR_CVAR_CH4_NETMOD ofi
            -genv FI_PROVIDER weft -genv MPIR_CVAR_NOLOCAL 1)
    fi
    "$tests/lab/netlab" 3 ${scenario:+"$tests/lab/scenarios/$scenario"} \
        timeout -k 5 "${seconds:-120}" "${run[@]}" -n "$ranks" "$program" "${@:3}" \
        >"$log" 2>&1 </dev/null
}

# carried BYTES: every rank reports a peer on another host, and that much passed in all.
carried() {
    local reporters bytes
    reporters=$(grep -aoP '^weft\[\d+\](?=: peer .* by tcp )' "$log" | sort -u | wc -l)
    bytes=$(grep -aoP '^weft.* by tcp .*, received \K\d+' "$log" |
        awk '{ sum += $1 } END { printf "%.0f", sum }')
    ((reporters >= ranks && bytes >= $1)) ||
        fail "weft carried $bytes bytes for $reporters ranks, not $1 for $ranks"
}

# passes HOSTS BYTES PROGRAM ARGUMENT...: Open MPI 5 may exit with 0 after losing a daemon.
passes() {
    launch "$1" "${@:3}" && carried "$2" || return
    [[ $3 == mpi_* ]] || grep -aq "^$3: passed" "$log" || fail "the program did not finish"
}

soaks() {
    local seconds=$(($2 + 100)) scenario=$1
    launch h1,h2,h3 mpi_soak "$2" && carried 1000000
}

# The programs would otherwise pass on some other transport.
fails_without_the_provider() {
    ! FI_PROVIDER_PATH=$scratch launch h1,h2 probes || fail "the job ran" || return
    grep -qiE 'pml|ofi' "$log" || fail "the job failed for another reason"
}

# Loopback addresses lead nowhere from another host.
explains_an_unreachable_peer() {
    local status=0
    WEFT_IF_INCLUDE=lo WEFT_CONNECT_TIMEOUT=1s launch h1,h2 probes || status=$?
    ((status != 0 && status != 124)) || fail "the job ended with status $status" || return
    grep -aq '^weft.*cannot reach' "$log" || fail "weft did not say why"
}

number=0 failures=0
check() {
    local name=$mpi-$1
    [[ $name =~ $pattern ]] || return 0
    number=$((number + 1))
    if "${@:2}"; then
        echo "ok $number - $name"
    else
        echo "not ok $number - $name"
        tail -n 30 "$log" | sed 's/^/# /'
        failures=$((failures + 1))
    fi
}

[[ -e $peers/ompi5 ]] || micromamba create -qy -p "$peers/ompi5" -c conda-forge openmpi=5 ucx libfabric
[[ -e $peers/mpich ]] || micromamba create -qy -p "$peers/mpich" -c conda-forge mpich
for mpi in ompi5 mpich; do
    for name in collectives datatypes probes synchronous one_sided threads; do
        check "$name" passes h1,h2,h3 10000 "$name"
    done
    check two-on-a-host passes h1,h1,h2,h2 10000 collectives
    check compute passes h1,h2 100 compute "$scratch/$mpi-answer"
    # Open MPI 5.0's launcher loses a daemon in this program, also over its own TCP.
    [[ $mpi == ompi5 ]] || check spawn passes h1,h2 100000 spawn
    check yardstick passes h1,h2 1000000000 mpi_yardstick pair
    check alltoall passes h1,h2,h3 100 mpi_yardstick alltoall
    check soak soaks "" 3
    check missing-provider fails_without_the_provider
    check unreachable-peer explains_an_unreachable_peer
    for name in connection-reset rail-failure; do
        [[ ! -e $tests/lab/scenarios/$name ]] || check "$name" soaks "$name" 15
    done
done
echo "1..$number"
((number > 0 && failures == 0))
