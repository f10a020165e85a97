#!/usr/bin/env bash
# Single copies under Yama, in a virtual machine whose kernel has it. Root may trace any process, so
# the jobs run without its capabilities, as another user.
#
#   yama.sh BUILD          the short form, which CI runs
#   yama.sh BUILD '*'      all cases, with Open MPI, Hydra and srun
# shellcheck disable=SC2016 # the ranks' shells do the expanding
here=$(dirname "$(readlink -f "$0")")
build=$(readlink -f "${1:?usage: yama.sh BUILD [PATTERN]}")
pattern=${2:-short_*}

if [[ ! ${IN_GUEST:-} ]]; then
    if ! command -v qemu-system-x86_64 >/dev/null || ! grep -qx ID=debian /etc/os-release; then
        echo "1..0 # SKIP it needs QEMU, and Debian for the kernel"
        exit 0
    fi
    # The guest has a /tmp of its own, so the scripts travel in the directory that it shares.
    mkdir -p "$build/tests/shm/guest/shm" && cd "$build" && cp "$here/yama.sh" tests/shm/guest/shm/ &&
        cp -r "$here"/../{command,lab} tests/shm/guest/ || exit
    RDMA_VM_CPUS=1 RDMA_VM_DEVICES=1 RDMA_VM_MEMORY=1024 exec "$here/../lab/rdma-vm" \
        env IN_GUEST=1 tests/shm/guest/shm/yama.sh "$build" "$pattern"
fi

# The other user may have no way into the build directory.
install -D -t /tmp/tools "$build/tools/weft" "$build/tests/shm/yama_rank" || exit
install -D -t /tmp/lib "$build"/lib/libweft{.so.1,-*.so} || exit
COMMAND=/tmp/tools/weft
# shellcheck source=tests/command/tap.bash
source "$here/../command/tap.bash"
PATH=$PATH:/usr/sbin:/sbin
export WEFT_PROVIDERS=shm,tcp WEFT_SPIN=0 LD_LIBRARY_PATH=/tmp/lib HOME=/tmp
as_user=(setpriv --reuid=1 --regid=1 --clear-groups)
wrapped=(sh -c 'yama_rank; exit') # a shell stays between the launcher and the rank
echo 1 >/proc/sys/kernel/yama/ptrace_scope || exit

both_have_reported() {
    [[ -e ranks && $(wc -l <ranks) == 2 ]]
}

# expect_job PATH OUTCOME LAUNCHER...: the ranks use that path, and this is what happens when a process
# of the same user, started by the shell that started the job, reads their memory.
expect_job() {
    local pid address provider path tries
    chmod a+rwx . ..
    "${@:3}" >ranks &
    for ((tries = 0; tries < 600; tries++)); do
        both_have_reported && break
        sleep 0.2
    done
    both_have_reported || fail "the ranks did not report"
    while read -r pid address provider path; do
        expect_equal "$provider, ${path##*, }" "shm, $1"
        expect_equal "$("${as_user[@]}" yama_rank "$pid" "$address")" "$2"
    done <ranks
    touch "done"
    wait $!
}

test_short_a_job_has_single_copies_and_a_stranger_is_refused() {
    expect_job "single copy" refused "${as_user[@]}" weft run -n 2 "${wrapped[@]}"
}

by_hand() {
    export WEFT_SIZE=2 WEFT_KEY=a-key-for-this-test WEFT_RENDEZVOUS=127.0.0.1:7000
    WEFT_RANK=0 "${as_user[@]}" yama_rank &
    WEFT_RANK=1 "${as_user[@]}" yama_rank
    wait $!
}

test_short_a_shell_that_sets_the_ranks_is_not_admitted() {
    expect_job "two copies" refused by_hand
}

# Shows that it is Yama that refuses the stranger in the other cases.
test_without_yama_the_stranger_reads() {
    trap 'echo 1 >/proc/sys/kernel/yama/ptrace_scope' EXIT
    echo 0 >/proc/sys/kernel/yama/ptrace_scope
    expect_job "single copy" read by_hand
}

test_open_mpi_admits_its_job() {
    expect_job "single copy" refused "${as_user[@]}" mpirun.openmpi --oversubscribe -n 2 "${wrapped[@]}"
}

test_hydra_admits_its_job() {
    expect_job "single copy" refused "${as_user[@]}" mpiexec.mpich -n 2 "${wrapped[@]}"
}

# The lab gets no pid namespace, since the stranger has to see the ranks. It ends with the guest.
test_srun_admits_its_job() {
    export WEFT_KEY=a-key-for-this-test WEFT_RENDEZVOUS=127.0.0.1:7000
    expect_job "single copy" refused unshare --net --mount --uts env NETLAB_SEALED=1 \
        "$here/../lab/netlab" 1 slurm-lab srun --mpi=none -n 2 "${as_user[@]}" "${wrapped[@]}"
}

for name in $(compgen -A function test_); do
    # shellcheck disable=SC2053 # it is a pattern
    [[ ${name#test_} == $pattern ]] || unset -f "$name"
done
run_tests
