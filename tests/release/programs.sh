#!/usr/bin/env bash
# The examples of weft 1.0.0, compiled against its headers, run on this build's library.
# shellcheck source-path=SCRIPTDIR source=../command/tap.bash
source "$(dirname "$0")/../command/tap.bash"
programs=${PROGRAMS:?the directory with the compiled examples}
module=$programs/libpackets.so
export WEFT_LOG=info

# expect_provider NAME: the log in the file err shows links of that provider, and of no other.
expect_provider() {
    expect_equal "$(sed -n 's/.* is reached by \([a-z]*\).*/\1/p' err | sort -u)" "$1"
}

# runs_jobs PROVIDERS NAME: that setting selects the provider of that name.
runs_jobs() {
    export WEFT_PROVIDERS=$1
    expect_status 0 weft run -n 2 "$programs/hello"
    expect_equal "$(sort out)" 'rank 0 of 2 heard "hello from rank 1"
rank 1 of 2 heard "hello from rank 0"'
    expect_provider "$2"

    expect_status 0 weft run -n 3 "$programs/event_loop"
    expect_equal "$(sort out)" $'rank 0 summed 1015\nrank 1 summed 15\nrank 2 summed 515'
    expect_provider "$2"
}

test_old_programs_run_over_tcp() { runs_jobs tcp tcp; }
test_old_programs_run_over_shm() { runs_jobs shm shm; }
test_old_programs_run_over_an_old_module() { runs_jobs "$module" packets; }

test_an_old_server_answers_old_clients() {
    local port
    port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    export WEFT_KEY=shared-by-server-and-clients
    WEFT_PORTS=$port timeout 60 "$programs/server" 2>err.server &
    server=$!
    trap 'kill "$server" 2>/dev/null || true' EXIT

    expect_status 0 "$programs/client" "127.0.0.1:$port" 'first words'
    expect_equal "$(<out)" 'FIRST WORDS'
    expect_provider tcp
    expect_status 0 "$programs/client" "127.0.0.1:$port" quit
    expect_equal "$(<out)" QUIT
    wait "$server"
}

# The soak checks every byte of its messages, puts, gets and atomics. The odd size splits frames.
test_an_old_module_carries_the_soak_of_this_build() {
    WEFT_PROVIDERS=$module WEFT_MODULE_PACKETS_SIZE=8009 expect_status 0 \
        weft run -n 3 weft bench soak --seconds 1 --json
    expect_json '.providers == ["packets"] and .results[0].rounds >= 1'
}

run_tests
