#!/usr/bin/env bash
# all.sh DIRECTORY [REGEX]: tests the wheel that `install DIRECTORY` has installed, away from the
# checkout. The expression chooses cases by name.
# Each job runs in a sealed lab, since PyTorch's stores and Gloo listen on every interface.
here=$(dirname "$(readlink -f "$0")")
checkout=$(realpath "$here/../..")
prefix=$(realpath "$1")
export COMMAND=$prefix/bin/weft OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1
# shellcheck source=../command/tap.bash
source "$checkout/tests/command/tap.bash"
lab=$checkout/tests/lab

# in_lab COMMAND...: with no settings, and with a copy of the tests in the current folder.
in_lab() {
    [[ -d tests ]] || (cd "$checkout" && cp -r --parents tests/{python,torch} docs "$OLDPWD")
    env -u WEFT_IF_INCLUDE -u WEFT_PROVIDERS timeout -k 5 600 "$lab/netlab" 3 "$@"
}

test_the_wheel_holds_the_library_its_modules_and_the_command() {
    local package module
    package=$(python -c 'import weft; print(weft.__path__[0])')
    expect_status 0 python -c 'import weft; print(open("/proc/self/maps").read())'
    expect_text out "$package/lib/libweft.so.1"
    expect_status 0 ldd "$package/bin/weft"
    expect_text out "$package/bin/../lib/libweft.so.1"
    for module in "$prefix"/weft-build/lib/libweft-*.so; do cmp "$module" "$package/lib/${module##*/}"; done
    expect_text "$package"-*.dist-info/WHEEL -abi3-
    expect_status 0 weft run -n 2 weft bench soak --seconds 0.2
}

test_the_bindings_tests_pass_on_the_wheel() {
    local name
    for name in buffers event_loop interrupts lifetimes manual messages one_sided waiting; do
        in_lab env WEFT_IF_INCLUDE=lo WEFT_PROVIDERS=tcp python -m "tests.python.$name"
    done
}

test_a_tensor_cannot_be_resized_while_weft_uses_it() {
    in_lab env WEFT_IF_INCLUDE=lo python -m tests.torch.resizing
}

test_types_agree_with_pytorch() {
    cd "$checkout" || exit
    mypy --cache-dir "$prefix/mypy-cache" --strict --explicit-package-bases python compare/python*.py
}

test_the_manuals_program_trains() {
    in_lab python -c 'from tests.python.manual import expect_output
expect_output("train.py", "mean gradient 0.5", "mean gradient 0.5")'
}

test_collectives_agree_with_gloo_under_torchrun() {
    in_lab torchrun --standalone --nproc-per-node 5 -m tests.torch.collectives
}

test_failures_name_their_rank() {
    in_lab "$here/job" "h1 h1 h2 h3" python -m tests.torch.failures
}

test_a_rank_that_exits_fails_no_collective_that_it_has_finished() {
    in_lab "$here/job" "h1 h2" python -m tests.torch.leaving
}

test_a_reader_of_the_store_cannot_send_to_a_rank() {
    in_lab "$here/job" "h1 h2" python -m tests.torch.outsiders
}

test_weft_join_under_torchrun_on_two_hosts() {
    local program='import os, weft
endpoint = weft.Endpoint()
job = endpoint.join()
assert job == tuple(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))
endpoint.send((job.rank + 1) % job.size, bytes([job.rank]))
message = endpoint.recv(1)
os.write(1, f"{job.rank} {message.data[0]} {endpoint.peer_info(message.peer).provider}\n".encode())
endpoint.barrier()'
    # shellcheck disable=SC2016 # expanded on each host
    in_lab env WEFT_KEY="$(weft keygen)" "$here/job" "h1 h2" bash -c \
        'torchrun --nnodes 2 --node-rank "$RANK" --master-addr h1 --nproc-per-node 2 "$@"' - \
        --no-python python -c "$program" >out
    expect_equal "$(sort out | paste -sd,)" "0 3 tcp,1 0 shm,2 1 tcp,3 2 shm"
}

# trains_like_gloo SECONDS [COMMAND...]: for at least so long, under a command that shapes the lab.
# shellcheck disable=SC2154 # tap.bash sets scratch
trains_like_gloo() {
    local job=("$here/job" "h1 h1 h2 h3" python -m tests.torch.train)
    [[ -e $scratch/weights ]] || in_lab "${job[@]}" gloo "$scratch/weights" 0
    in_lab "${@:2}" "${job[@]}" weft "$scratch/weights" "$1"
}

test_training_where_names_resolve_to_loopback() {
    trains_like_gloo 0 bash -c 'echo 127.0.1.1 h1 h2 h3 >/run/netlab/hosts && "$@"' -
}

for scenario in "$lab"/scenarios/*-*; do
    # A fault in mid-run needs 8 s.
    seconds=$(grep -q await_traffic "$scenario" && echo 9 || echo 0)
    name=${scenario##*/}
    eval "test_training_through_${name//-/_}() { trains_like_gloo $seconds ${scenario@Q}; }"
done

for name in $(compgen -A function test_); do [[ $name =~ ${2:-.} ]] || unset -f "$name"; done
run_tests
