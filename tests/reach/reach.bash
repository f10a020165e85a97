# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2154,SC2034 # harness.bash has the rest
# Networks in which not every host can connect to every other, and gateways in them.
declare -F run_tests >/dev/null || source "$(dirname "${BASH_SOURCE[0]}")/../network/harness.bash"
readonly KEY=a-key-for-this-lab
gateway_pid=''

# wall HOST ACTION [MATCH]: the host drops or rejects what other workers open, unless it matches.
wall() {
  ip netns exec "$1" nft -f - <<<"table inet wall {
    counter stopped {}
    chain in {
      type filter hook input priority 0
      ${3:+$3 accept}
      ip saddr 10.77.0.1-10.77.0.3 iifname eth0 tcp flags syn / syn,ack counter name stopped $2
    }
  }"
}
wall_all() { for host in "${HOSTS[@]}"; do wall "$host" "$@"; done; }
open_wall() { ip netns exec "$1" nft flush chain inet wall in; }
has_stopped() { (($(packets "$1" wall stopped) > 0)); }
expect_stopped() { has_stopped "$1" || fail "the firewall of $1 stopped nothing"; }

# behind_nat N: makes the host wN, with the address 172.28.0.2 and hN as its masquerading router.
behind_nat() {
  ip netns add "w$1"
  ip -n "h$1" link add inner type veth peer name eth0 netns "w$1"
  ip -n "h$1" addr add 172.28.0.1/24 dev inner
  ip -n "w$1" addr add 172.28.0.2/24 dev eth0
  ip netns exec "w$1" sysctl -qew net.ipv6.conf.eth0.disable_ipv6=1
  ip -n "h$1" link set inner up
  ip -n "w$1" link set eth0 up
  ip -n "w$1" link set lo up
  ip -n "w$1" route add default via 172.28.0.1
  ip netns exec "h$1" sysctl -qw net.ipv4.ip_forward=1
  ip netns exec "h$1" nft -f - <<<'table inet nat {
    counter hidden {}
    counter published {}
    chain in { type nat hook prerouting priority -100; }
    chain out { type nat hook postrouting priority 100; oifname eth0 ip saddr 172.28.0.2 counter name hidden masquerade; }
  }'
  await_up eth0 "w$1"
}

# publish N PORT INNER_PORT: as `docker run -p` does.
publish() {
  ip netns exec "h$1" nft add rule inet nat in iifname eth0 tcp dport "$2" counter name published \
    dnat ip to "172.28.0.2:$3"
}

# start_gateway HOST ADDRESS:PORT [OPTION...]: on head or a host.
start_gateway() {
  local on=(ip netns exec "$1") said=$TMPDIR/gateway-$1
  [[ $1 != head ]] || on=()
  rm -f "$said"
  WEFT_KEY=$KEY "${on[@]}" "$weft" gateway --listen "${@:2}" >"$said" 2>&1 &
  gateway_pid=$!
  await grep -qs '^listening at' "$said"
}

# stop_gateway HOST: the last that was started. Leaves what it has relayed in $relayed.
stop_gateway() {
  kill "$gateway_pid"
  wait "$gateway_pid" || fail "the gateway ended with status $?: $(cat "$TMPDIR/gateway-$1")"
  relayed=$(sed -n 's/.* and \([0-9]*\) bytes$/\1/p' "$TMPDIR/gateway-$1")
}

expect_relayed() { ((relayed >= $1)) || fail "the gateway relayed only $relayed bytes"; }

# use_gateway ADDRESS:PORT: for all jobs from now on.
use_gateway() { usual_settings=("WEFT_PROVIDERS=tcp,relay" "WEFT_KEY=$KEY" "WEFT_GATEWAY=$1"); }

# start_caller "HOST..." FROM TO [WEFT_NAME=VALUE...]
start_caller() {
  new_folder
  start "$1" "${@:4}" "$BUILD/tests/reach/caller" "$folder" "$2" "$3"
}

# pack_addresses HOST...: callers there swap packed addresses instead of joining.
pack_addresses() { for host; do on_start "$host" 'export PACKED=1'; done; }

# add_name ADDRESS NAME: for every host, at once.
add_name() { echo "$1 $2" >>/etc/hosts; }

# expect_path FROM TO REGEX
expect_path() { expect_text "$(reported "$1" "path $2")" "^$3\$"; }

finish_logging() { wait "$job_pid" || fail "the job ended with status $?"; }
