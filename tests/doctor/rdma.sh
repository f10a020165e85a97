#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR disable=SC2154,SC2317 # the harness sets $weft, and calls the cases
# The doctor beside RDMA hardware. The devices are made up in sysfs, as a container sees them that
# was not given /dev/infiniband; where one must carry data, libfabric's tcp stands in for it.
source "$(dirname "$(readlink -f "$0")")/doctor.bash"

need_module() { [[ -e $BUILD/lib/libweft-$1.so ]] || skip "$1 was not built"; }

test_tcp_beside_a_card_that_cannot_be_opened() {
  need_module verbs
  add_device h1 mlx5_0 0x1017 '4: ACTIVE'
  add_device h2 mlx5_0 0x1017 '4: ACTIVE'
  on_start h2 'ulimit -l 64; set -- setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock "$@"'
  on_start h1 'set -- prlimit --memlock=64 "$@"'
  local exempt=()
  (($(sed -n 's/^CapEff:\t/0x/p' /proc/self/status) & 1 << 14)) || exempt=(h1)
  examine 0 "h1 h2"
  expect_paths_where '.provider == "tcp" and .used' 2
  expect_findings "rdma_unusable h1 h2" "tcp_beside_rdma h1 h2" "locked_memory h2" "${exempt[@]/#/locked_memory }"
  expect_words rdma_unusable 'libibverbs cannot see' '/dev/infiniband'
  expect_words tcp_beside_rdma 'between h1 and h2' 'WEFT_PROVIDERS=shm,verbs'
  expect_words locked_memory 'may lock 64 KiB' 'ulimit -l unlimited'

  examine 1 "h1 h2" WEFT_PROVIDERS=shm,verbs
  expect_words settings 'for want of "verbs"' '/dev/infiniband'
  expect_paths_where '.provider == "tcp" and .result == "works" and (.used | not)' 2
}

test_each_device_is_tried_and_a_dead_fabric_is_told() {
  need_module ofi
  local host fabric='WEFT_OFI_PROVIDER=udp;ofi_rxd'
  # libfabric names a domain after its interface, and weft expects an EFA card's to end in -rdm.
  for host in h1 h2; do
    ip -n "$host" -batch - <<<$'link set eth0 down\nlink set eth0 name efa0-rdm up'
    await_up efa0-rdm "$host"
    add_device "$host" efa0 0xefa1 '4: ACTIVE'
  done
  add_device h2 efa1 0xefa1 '1: DOWN'
  examine 0 "h1 h2" "$fabric"
  expect_findings "rdma_unusable h2"
  expect_words rdma_unusable 'efa1 port 1 .*DOWN' WEFT_OFI_DEVICE
  expect_paths_where '.provider == "ofi" and .interface == "efa0" and .used and .bytes_per_s > 0' 2

  drop_nothing_yet
  drop_on h2 'meta l4proto udp'
  examine 0 "h1 h2" "$fabric" --timeout "${TIMEOUT:-2}"
  expect_dropped
  expect_findings "rdma_unusable h2" "dead_network h1 h2" "tcp_beside_rdma h1 h2"
  expect_words dead_network 'Nothing passes over ofi on efa0' 'security group'
  expect_paths_where '.provider == "tcp" and .used' 2

  # The job does come to TCP, even if it has less time than an RDMA probe usually gets.
  ends_with 0 job_output "h1 h2" "$fabric" WEFT_CONNECT_TIMEOUT=1900ms "$weft" bench alltoall --json
  expect '.providers == ["tcp"]'
  expect_text "$(<"$TMPDIR/errors")" 'by tcp instead of ofi.*passes no packets'

  examine 1 "h1 h2" "$fabric" WEFT_PROVIDERS=shm,ofi --timeout "${TIMEOUT:-2}"
  expect_words unreachable 'passes no packets' 'Mend that provider'
}

run_side_by_side "$@"
