# shellcheck shell=bash
# Shapes the lab's hosts h1 to h3, and observes them without asking weft.
readonly HOSTS=(h1 h2 h3)

prepare_hosts() {
  # Lookups stay in the lab, whatever this machine's resolver is.
  replace_file /etc/nsswitch.conf 'hosts: files dns'
  replace_file /etc/resolv.conf 'nameserver 127.0.0.1'
  # Automatic link-local addresses become usable at a random moment, so cases add their own.
  each_sysctl net.ipv6.conf.{default,eth0}.addr_gen_mode=1 net.ipv6.conf.default.accept_dad=0
  each_ip '-6 addr flush dev eth0'
  each_nft 'table inet watch {
    set sent { type ifname; flags dynamic; counter; }
    chain out { type filter hook postrouting priority 200; meta l4proto tcp add @sent { oifname }; }
  }'
  await_up eth0
}

replace_file() {
  [[ -e $1 ]] || return 0
  echo "$2" >"$TMPDIR/${1##*/}"
  mount --bind "$TMPDIR/${1##*/}" "$1"
}

# each_ip ARGUMENTS...: one `ip` command for each argument, on every host, with @ for its number.
each_ip() {
  local host step words
  for host in "${HOSTS[@]}"; do
    for step; do
      read -ra words <<<"${step//@/${host#h}}"
      ip -n "$host" "${words[@]}"
    done
  done
}

each_sysctl() {
  local host
  for host in "${HOSTS[@]}"; do ip netns exec "$host" sysctl -qew "$@"; done
}

each_nft() {
  local host
  for host in "${HOSTS[@]}"; do ip netns exec "$host" nft -f - <<<"$1"; done
}

# on_start HOST CODE: shell code that each rank on the host runs first; "$@" is its command.
on_start() { echo "$2" >>"$TMPDIR/setup-$1"; }

is_up() { [[ $(ip -n "$1" link show dev "$2") == *'state UP'* ]]; }

# await_up NAME [HOST...]: the kernel announces a carrier up to a second late.
await_up() {
  local host hosts=("${@:2}")
  (($# > 1)) || hosts=("${HOSTS[@]}")
  for host in "${hosts[@]}"; do await is_up "$host" "$1"; done
}

port_forwards() { [[ $(ip -d link show dev "$1") == *'state forwarding'* ]]; }

# plug HOST NAME BRIDGE: gives the host a NIC on one of head's bridges, which is made if need be.
plug() {
  [[ -e /sys/class/net/$3 ]] || ip link add "$3" up type bridge
  ip link add "$1-$2" master "$3" up type veth peer name "$2" netns "$1"
  ip -n "$1" link set "$2" up
  await_up "$2" "$1"
  await port_forwards "$1-$2"
}

# add_nic NAME BRIDGE [ADDRESS...]: the same on every host, with @ for its number.
add_nic() {
  local host address
  for host in "${HOSTS[@]}"; do plug "$host" "$1" "$2"; done
  for address in "${@:3}"; do add_address "$1" "$address"; done
}

add_address() {
  if [[ $2 == *:* ]]; then
    need_ipv6
    each_ip "addr add $2 dev $1 nodad"
  else
    each_ip "addr add $2 dev $1"
  fi
}

remove_eth0() { each_ip 'link del eth0'; }

index_of() { ip netns exec "$1" cat "/sys/class/net/$2/ifindex"; }

need_ipv6() { [[ -e /proc/net/if_inet6 ]] || skip "the kernel has no IPv6"; }

need_tun() {
  command -v python3 >/dev/null || skip "python3 is not installed"
  [[ -w /dev/net/tun ]] || skip "there is no /dev/net/tun"
}

# drop_tcp MATCH: every host silently drops and counts the incoming TCP packets that match.
drop_tcp() {
  each_nft "table inet fault {
    counter dropped {}
    chain in { type filter hook input priority 0; meta l4proto tcp $1 counter name dropped drop; }
  }"
}
stop_dropping() { each_nft 'flush chain inet fault in'; }

# packets HOST TABLE COUNTER
packets() { ip netns exec "$1" nft list counter inet "$2" "$3" | sed -n 's/.*packets \([0-9]*\).*/\1/p'; }

# total_packets TABLE COUNTER: over all hosts.
total_packets() { echo $(($(packets h1 "$@") + $(packets h2 "$@") + $(packets h3 "$@"))); }

# sent HOST NAME: the bytes of TCP that left by this interface since the job started.
sent() {
  local bytes
  bytes=$(ip netns exec "$1" nft list set inet watch sent |
    sed -n "s/.*\"$2\" counter packets [0-9]* bytes \([0-9]*\).*/\1/p")
  echo "${bytes:-0}"
}
forget_sent() { each_nft 'flush set inet watch sent'; }

# knock HOST ADDRESS [PORT]: prints "open", "refused", "silent" or the error.
knock() {
  local error status=0
  error=$(ip netns exec "$1" timeout 5 bash -c ": </dev/tcp/$2/${3:-9}" 2>&1) || status=$?
  case $status/$error in
    0/*) echo open ;;
    124/*) echo silent ;;
    *refused*) echo refused ;;
    *) echo "$error" ;;
  esac
}

# listeners HOST: the addresses with a listening socket, sorted, on one line.
listeners() {
  ss -N "$1" -Hltn | awk '{ print $4 }' | sed -E 's/:[0-9]+$//; s/%.*//; s/[][]//g' | sort -u | paste -sd ' '
}

# reject_tcp HOST: its firewall answers all TCP from other hosts with resets.
reject_tcp() {
  ip netns exec "$1" nft -f - <<<'table inet refusal {
    counter rejected {}
    chain in {
      type filter hook input priority -1
      iifname != lo meta l4proto tcp counter name rejected reject with tcp reset
    }
  }'
}
has_rejected() { (($(packets "$1" refusal rejected) >= $2)); }
stop_rejecting() { ip netns exec "$1" nft delete table inet refusal; }
