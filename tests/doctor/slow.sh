#!/usr/bin/env bash
# Slow hosts. The doctor finds them by comparison, so the other hosts must have cores to run on.
# shellcheck source-path=SCRIPTDIR source=doctor.bash
source "$(dirname "$0")/doctor.bash"

test_a_slow_host() {
  tc -n h3 qdisc add dev eth0 root tbf rate 16mbit burst 8k latency 20ms || skip "the kernel lacks tbf"
  examine 0 "h1 h2 h3"
  expect_no_text "$(tc -n h3 -s qdisc show dev eth0)" 'overlimits 0 '
  expect_findings "slow_host h3"
  expect_words slow_host 'on eth0, it sends [0-2]\.. MB/s at best' 'ethtool eth0'
}

test_a_distant_host_with_another_version() {
  preload h2 "$BUILD/tests/doctor/libodd-host.so"
  examine 0 "h1 h2 h3"
  expect '.hosts[1].weft_version == "1.7.3"'
  expect_findings "slow_host h2" "mixed_versions h1 h2 h3"
  expect_words slow_host 'its latency is [0-9.]+ ms at best' 'load'
  expect_words mixed_versions 'on h1 and h3; 1.7.3 on h2' 'same version'
}

run_tests "$@"
