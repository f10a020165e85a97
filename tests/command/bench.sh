#!/usr/bin/env bash
# `weft bench`: what the benchmarks print. Times are checked for their form, never their size.
# shellcheck disable=SC2016 # the ranks' shells do the expanding
source "$(dirname "$0")/tap.bash"

# bench RANKS NAME OPTION...: runs it for JSON, and checks the fields that all have.
bench() {
    expect_status 0 weft run -n "$1" weft bench "${@:2}" --json
    expect_equal "$(cat err)" ""
    expect_json ".format == 1 and .benchmark == \"$2\" and .ranks == $1"
}

expect_tcp() {
    expect_json '.providers == ["tcp"]'
}

# The file out with each decimal figure as N, and its lines joined by "|".
shape() {
    sed -E 's/\b[0-9]+\.[0-9]+\b/N/g; s/ +/ /g; s/^ //' <(grep -v "^cipher " out) | paste -sd '|'
}

test_latency_has_a_median_and_a_99th_percentile_for_each_size() {
    bench 2 latency --sizes '0, 1,8,1k, 300KiB' --iterations 20
    expect_tcp
    expect_json '[.results[].size_bytes] == [0, 1, 8, 1024, 307200]'
    expect_json 'all(.results[]; .iterations == 20 and .median_us > 0 and .mean_us > 0 and .p99_us >= .median_us)'
}

test_a_table_has_units_and_names_the_provider() {
    expect_status 0 weft run -n 2 weft bench latency --sizes 8,64 --iterations 1
    expect_equal "$(shape)" "size (B) median (us) p99 (us)|8 N N|64 N N|provider tcp"
    expect_status 0 weft run -n 2 weft bench rate --sizes 8 --iterations 1
    expect_equal "$(shape)" "size (B) rate (Mmsg/s) bandwidth (GB/s)|8 N N|provider tcp"
    expect_status 0 weft run -n 2 weft bench get --sizes 8 --iterations 1
    expect_equal "$(shape)" \
        "size (B) median (us) p99 (us) rate (Mop/s) bandwidth (GB/s)|8 N N N N|provider tcp"
}

test_rate_doubles_the_size_from_min_to_max_in_whole_windows() {
    bench 2 rate --min 0 --max 9 --iterations 100
    expect_tcp
    expect_json '[.results[].size_bytes] == [0, 1, 2, 4, 8]'
    expect_json 'all(.results[]; .window == 64 and .iterations == 128 and .messages_per_s > 0)'
}

test_bandwidth_is_rate_times_size() {
    bench 2 bandwidth --sizes 64K,1MB --iterations 8
    expect_tcp
    expect_json '[.results[].window] == [64, 8]'
    expect_json 'all(.results[]; .bytes_per_s / .messages_per_s / .size_bytes - 1 | fabs < 0.001)'
}

check_one_sided() {
    bench 2 "$1" --sizes 0,7,4K,1M --iterations 8
    expect_tcp
    expect_json '[.results[].size_bytes] == [0, 7, 4096, 1048576]'
    expect_json 'all(.results[]; .median_us > 0 and .p99_us >= .median_us and .operations_per_s > 0)'
    expect_json '.results[-1].bytes_per_s > 0'
}

test_put_times_each_size() {
    check_one_sided put
}

test_get_times_each_size() {
    check_one_sided get
}

test_rpc_counts_and_times_the_requests_of_all_clients() {
    bench 4 rpc --sizes 0,64,100K --window 3 --seconds 0.01
    expect_tcp
    expect_json '[.results[].size_bytes] == [0, 64, 102400]'
    expect_json 'all(.results[]; .clients == 3 and .window == 3 and .requests > 0 and .median_us > 0 and
        .p99_us >= .median_us and .requests / .requests_per_s >= 0.00999)'
}

test_yardstick_prints_five_lines_and_no_more() {
    expect_status 0 weft run -n 2 weft bench yardstick
    local small="latency_8B N us|rate_8B N Mmsg/s|rate_1KiB N Mmsg/s"
    expect_equal "$(shape)" "$small|bandwidth_64KiB N GB/s|bandwidth_1MiB N GB/s"
}

test_yardstick_has_five_figures_in_json() {
    bench 2 yardstick
    expect_tcp
    expect_json '.results[0] | all(.[]; . > 0) and keys_unsorted == ["latency_8B_us",
        "rate_8B_messages_per_s", "rate_1KiB_messages_per_s", "bandwidth_64KiB_bytes_per_s",
        "bandwidth_1MiB_bytes_per_s"]'
}

test_sweep_goes_from_1_byte_to_16_mib_and_around_each_likely_threshold() {
    bench 2 sweep --max 8K --iterations 1
    expect_tcp
    expect_json '[.results[].size_bytes] == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048,
        4095, 4096, 4097, 8191, 8192, 8193]'
    bench 2 sweep --min 16M --iterations 1
    expect_json '.results | map([.size_bytes, .window, .latency_step]) == [[16777216, 2, 1]]'
}

test_a_step_of_the_sweep_follows_from_its_two_rows() {
    bench 2 sweep --sizes 8,64,65,1K --iterations 2
    expect_json 'def step(slower; larger): [1, 1 / slower, slower / larger] | max;
        def near(a; b): a / b - 1 | fabs < 0.001;
        [.results as $rows | range(1; 4) | $rows[. - 1] as $a | $rows[.] as $b |
            ($b.size_bytes / $a.size_bytes) as $larger |
            near($b.latency_step; step($b.latency_us / $a.latency_us; $larger)),
            near($b.bandwidth_step; step($a.messages_per_s / $b.messages_per_s; $larger))] |
        length == 6 and all'
    expect_status 0 weft run -n 2 weft bench sweep --sizes 8,9 --iterations 1
    expect_equal "$(shape | cut -d '|' -f 2-)" "8 N N N N|9 N N N N|$(
        printf 'worst step in %s: N, from 8 to 9 B|' latency bandwidth)provider tcp"
}

test_compute_times_four_patterns() {
    bench 2 compute --iterations 3
    expect_tcp
    expect_json '[.results[].pattern] == ["single", "single_after_burst", "burst", "blocking_burst"]'
    expect_json 'all(.results[]; .iterations == 3 and .median_us > 0 and .p99_us >= .median_us)'
}

test_duplex_sends_both_ways_at_each_size() {
    bench 2 duplex --iterations 1 --window 3
    expect_tcp
    expect_json '[.results[].size_bytes] == [8, 1024, 65536, 1048576]'
    expect_json 'all(.results[]; .window == 3 and .exchange_us > 0 and
        (.bytes_per_s / .messages_per_s / .size_bytes - 1 | fabs < 0.001))'
}

test_incast_takes_any_number_of_senders() {
    bench 9 incast --sizes 0,8,100K --iterations 1
    expect_tcp
    expect_json '.results | map([.size_bytes, .window]) == [[0, 64], [8, 64], [102400, 8]]'
    expect_json 'all(.results[]; .messages_per_s > 0)'
    expect_status 2 weft bench incast
    expect_text err "needs a job of 2 ranks or more, not 1"
}

test_ring_chooses_its_own_repeats() {
    bench 3 ring
    expect_tcp
    expect_json '.results[0] | .hop_us > 0 and .step_us > 0 and .working_step_us >= 100'
}

test_threads_measures_one_and_four() {
    bench 2 threads --iterations 2
    expect_tcp
    expect_json '[.results[].threads] == [1, 4]'
    expect_json 'all(.results[]; .round_trip_us > 0 and .messages_per_s > 0)'
}

test_progress_is_shown_on_a_terminal_and_erased() {
    script -qec 'weft run -n 2 weft bench rate --sizes 8,1K --iterations 1 --json >out' /dev/null >shown
    expect_json '.results | length == 2'
    local erase=$'\r\033[K'
    expect_equal "$(cat shown)" \
        "${erase}rate: 8 B, size 1 of 2"$'\r'"${erase}rate: 1024 B, size 2 of 2"$'\r'"$erase"
}

test_progress_reaches_the_terminal_through_an_agent() {
    local erase=$'\r\033[K' rate='weft bench rate --sizes 8,1K --iterations 1 --json'
    script -qec "weft run --hosts localhost:2 $rate >out" /dev/null >shown
    expect_json '.results | length == 2'
    expect_text shown "${erase}rate: 8 B, size 1 of 2"$'\r'
    expect_equal "$(tail -c 4 shown)" "$erase"
    script -qec "weft run --hosts localhost:2 sh -c '$rate 2>&1 | cat' >out" /dev/null >shown
    expect_json '.results | length == 2'
    expect_equal "$(cat shown)" ""
}

test_alltoall_runs_on_any_number_of_ranks() {
    bench 9 alltoall
    expect_tcp
    expect_json '.results[0] | .first_s > 0 and .warm_s > 0'
    expect_status 0 weft bench alltoall
    expect_equal "$(shape)" "alltoall_first N s|alltoall_warm N s|provider self"
}

test_memory_stays_within_its_budgets() {
    unset MALLOC_PERTURB_ # meson's, which makes memory resident that weft never touches
    bench 2 memory --peers 64
    expect_tcp
    expect_json '.results[0] | .peers == 64 and .peer_heap_bytes > 0 and .peer_heap_bytes < 2304'
    if [[ $SANITIZERS == none ]]; then
        # The pools may still grow by a window or two. Under AddressSanitizer they recycle nothing.
        expect_json '.results[0] | .small_messages > 50000 and .small_message_allocations < 500'
        expect_json '.results[0].peer_malloc_bytes < 2304'
        expect_json '.results[0].endpoint_resident_bytes | . > 0 and . < 6 * 1024 * 1024'
    fi
}

test_idle_waits_as_long_as_asked() {
    bench 3 idle --seconds 0.3s
    expect_tcp
    expect_json '.results[0] | .wait_s >= 0.3 and .cpu_percent > 0'
}

test_mixed_times_round_trips_while_the_stream_moves() {
    bench 2 mixed --seconds 0.2
    expect_tcp
    expect_json '.results[0] | .iterations > 0 and .p99_us >= .median_us and .bytes_per_s > 0'
}

test_matching_times_each_pattern_with_few_and_many_waiting() {
    bench 1 matching --iterations 100
    expect_json '.providers == ["self"] and all(.results[]; .median_ns > 0)'
    expect_json '.results | group_by(.pattern) | length == 6 and
                 all(.[]; map(.waiting) == [10, 100000])'
}

test_outside_a_job_a_benchmark_says_how_to_start_it() {
    expect_status 2 weft bench latency
    expect_text err "needs a job of 2 ranks, not 1"
    expect_text err "weft run -n 2 weft bench latency"
}

test_the_wrong_number_of_ranks_is_explained_once() {
    expect_status 2 weft run -n 3 weft bench put
    expect_equal "$(grep -c "needs a job of 2 ranks, not 3" err)" 1
}

test_ranks_with_different_options_stop_and_say_so() {
    expect_status 2 weft run -n 2 sh -c 'exec weft bench latency --sizes 1$WEFT_RANK'
    expect_text err "give every rank the same benchmark and options"
}

test_an_error_of_the_library_is_shown_in_full() {
    expect_status 1 env WEFT_PORTS=20099-20000 weft run -n 2 weft bench rate
    expect_text err 20099-20000
}

run_tests
