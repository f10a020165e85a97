#!/usr/bin/env bash
# `./dev compare`: who runs, what is recorded, and what is published. No time is judged.
source "$(dirname "$0")/../command/tap.bash"
here=$(dirname "$(realpath "$0")")
export PYTHONPATH=$here/../.. PYTHONDONTWRITEBYTECODE=1 BUILD_ROOT=. PYTHONUTF8=1

# compare STATUS OPTION...: with a prefix whose weft is the one under test, unless there is one.
compare() {
    mkdir -p prefix/bin
    [[ -e prefix/bin/weft ]] || ln -s "$COMMAND" prefix/bin/weft
    expect_status "$1" python3 -m compare --weft prefix "${@:2}"
}

need_lab() {
    "$here/../lab/netlab" 1 taskset -c 1 true 2>/dev/null || skip "needs root and two cores"
}

test_weft_and_an_mpi_give_the_same_figures_of_a_case() {
    need_lab
    pkg-config --exists ompi-c || skip "needs Open MPI"
    compare 0 --scope tcp --cases compute --only weft,ompi4 --rounds 1 --json
    expect_json '.format == 1 and (.parts | length) == 1'
    expect_json '.parts[0] | .scope == "tcp" and .failures == [] and
        (.samples | keys == ["ompi4", "weft"] and (.weft | keys) == (.ompi4 | keys)) and
        (.samples.ompi4 | length == 4 and all(.[]; length == 1 and .[0] > 0))'
}

test_zeromq_stands_beside_weft_in_a_table() {
    need_lab
    pkg-config --exists libzmq || skip "needs ZeroMQ"
    compare 0 --scope shm --cases deep-rate --rounds 1
    expect_equal "$(sed -E 's/ [0-9.]+\b/ N/g' out | xargs)" \
        "shm deep-rate weft zeromq weft/rival 8 messages M/s N N N 1024 messages M/s N N N"
}

test_requests_go_over_weft_and_zeromq_both_encrypted() {
    need_lab
    pkg-config --exists libzmq || skip "needs ZeroMQ"
    compare 0 --scope tcp --cases rpc --only weft,zeromq-curve --rounds 1 --json
    expect_json '.parts[0].samples | keys == ["weft", "zeromq-curve"] and
        all(.[]; length == 4 and all(.[]; .[0] > 0))'
}

test_a_run_over_the_wrong_provider_is_a_failure_and_gives_no_figure() {
    need_lab
    mkdir -p prefix/bin
    # shellcheck disable=SC2016 # for the script
    printf '#!/bin/sh\nWEFT_PROVIDERS=tcp exec "$COMMAND" "$@" ${2:+--iterations 1}\n' >prefix/bin/weft
    chmod +x prefix/bin/weft
    compare 1 --scope shm --cases rate --only weft --rounds 2 --json
    expect_text err "the data went over ['tcp']"
    expect_json '.parts[0] | .failures == ["weft", "weft"] and .samples == {}'
}

# The stand-in's first two runs agree: the one that gives the right answer, and the first round.
test_a_program_whose_answer_differs_is_a_failure_and_gives_no_figure() {
    need_lab
    pkg-config --exists ompi-c || skip "needs Open MPI"
    mkdir bin
    cat >bin/lmp <<END
#!/bin/sh
[ "\$OMPI_COMM_WORLD_RANK" = 0 ] || exit 0
echo >>"$PWD/runs"
printf 'Loop time of 1.5 on 2 procs\\nanswer %d\\n' \$((\$(wc -l <"$PWD/runs") / 3)) >log.lammps
END
    chmod +x bin/lmp
    PATH=$PWD/bin:$PATH compare 1 --scope shm --cases lammps --only ompi4 --rounds 2 --json
    expect_text err "its answer is 1, not 0"
    expect_json '.parts[0] | .failures == ["ompi4"] and .samples == {ompi4: {steps_ms: [1500]}}'
}

# The stand-in's second run leaves out a figure.
test_a_scripted_run_that_lacks_a_figure_fails_and_the_others_count() {
    need_lab
    mkdir -p prefix/bin
    cat >prefix/bin/weft <<END
#!/bin/sh
[ "\$1" = run ] || exec "$COMMAND" "\$@" --iterations 10
echo >>"$PWD/runs"
"$COMMAND" "\$@" | awk -v run="\$(wc -l <"$PWD/runs")" 'run != 2 || !/posted_masked/'
END
    chmod +x prefix/bin/weft
    compare 1 --cases matching --rounds 2 --json
    expect_text err 'its output has no ""posted_masked"'
    expect_json '.parts[0] | .failures == ["weft"] and
        (.samples.weft | length == 12 and all(.[]; length == 1 and .[0] > 0))'
}

test_a_missing_micromamba_is_named_before_anything_is_built() {
    need_lab
    mkdir bin
    for name in bash dirname readlink unshare mkdir mount hostname ip sysctl true; do
        ln -s "$(PATH=$PATH:/usr/sbin:/sbin type -P "$name")" bin
    done
    expect_status 1 env PATH="$PWD/bin" PEERS=nowhere "$(python3 -c 'import sys; print(sys.executable)')" -m compare
    expect_text err "no micromamba to fetch it"
    [[ ! -e build-compare/weft-build ]] || fail "weft was built first"
}

test_mistakes_are_named() {
    compare 2 --only weft,lam
    expect_text err 'no "lam"; there are weft, '
    compare 2 --rounds -1
    expect_text err '"-1" is not a whole number'
    compare 2 --publish --only weft
    expect_text err "leave out --only"
    compare 1 --scope shm --only bare-socket
    expect_text err "bare-socket runs none of these cases"
    compare 1 --scope shm --cases gateway
    expect_text err "--scope does not apply to the case gateway"
    compare 1 --weft nowhere
    expect_text err "there is no nowhere/bin/weft"
}

test_published_pages_have_the_medians_and_ratios_of_the_samples() {
    mkdir docs
    cp "$here/../../README.md" .
    cp "$here/../../docs/benchmarks.md" docs
    expect_status 0 python3 "$here/publish_invented.py"
    expect_text docs/benchmarks.md "| weft | 70.0 (17.5) | 3.00 (1.50) |"
    expect_text docs/benchmarks.md "| weft ÷ bare socket with AES-128-GCM | 70.0 | 0.05 |"
    expect_text docs/benchmarks.md "| shm: weft | 1.90 from 32 KiB to 32,769 B |"
    expect_text docs/benchmarks.md "(k/s) | 60.0 | 20.0 | 3.00 | 80.0 | 40.0 | 2.00 | 60.0 | 40.0 | 1.50 |"
    expect_text docs/benchmarks.md "The median of 5 rounds. Failed runs of MPICH, which are left out: 1."
    expect_text docs/benchmarks.md "| socat | 512 | 4.00 |"
    expect_text docs/benchmarks.md "| an idle endpoint, resident (KiB) | 2.00 |"
    expect_text docs/benchmarks.md "The median of 3 rounds. With UCX 1.0."
    expect_equal "$(grep -v '^|' docs/benchmarks.md | grep '^#')" "$(grep '^#' "$here/../../docs/benchmarks.md")"
    expect_equal "$(cat out)" "weft 155.0 rival 8.9 rival 17.7 limit 2.2"
}

run_tests
