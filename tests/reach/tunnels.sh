#!/usr/bin/env bash
# Jobs whose workers only ssh tunnels reach.
# shellcheck source-path=SCRIPTDIR source=tunnels.bash
source "$(dirname "$0")/tunnels.bash"

test_gateway_and_rendezvous_behind_tunnels() {
  tunnel_gateway
  name_head
  tunnel w1 7000 && tunnel w2 7000
  exchange join "head w1 w2" WEFT_RENDEZVOUS=127.0.0.1:7000
  expect_path 1 2 'relay via the gateway 127.0.0.1:7100'
  expect_path 0 2 'relay via the gateway 127.0.0.1:7100'
  stop_gateway head
  expect_relayed $((6 * LARGE))
}

test_workers_alone_meet_and_outlive_a_tunnel() {
  tunnel_gateway
  start_soak "w1 w2" WEFT_RENDEZVOUS=127.0.0.1:7000 WEFT_LOG=debug
  await_soak relay
  kill "$tunnel_pid"
  await has_logged 'by relay .* has ended' 2
  await has_logged 'connecting by relay .*No such device' 3
  tunnel w2 7100
  end_soak relay
}

test_near_end_of_a_tunnel_is_advertised() {
  join_workers
  name_head
  tunnel w1 7000 && tunnel w1 30000 20000
  on_start head 'export WEFT_PORTS=20000 WEFT_ADVERTISE=127.0.0.1:30000'
  start_caller "head w1" 1 0 WEFT_RENDEZVOUS=127.0.0.1:7000
  finish
  expect_path 1 0 'tcp 127.0.0.1:30000( via lo)?'
}

run_tests "$@"
