# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2034 # the tests use the rest
# Workers that share one address behind outbound-only NAT, and that only `ssh -R` joins to a head
# node. All of it is the real ssh and sshd.
source "$(dirname "${BASH_SOURCE[0]}")/reach.bash"
source "$(dirname "${BASH_SOURCE[0]}")/../lab/sshd.bash"

listens() { [[ $(ss ${2:+-N "$2"} -Hltn "sport = $1") ]]; }

# Each worker lets head in by a tunnel of its own, and may connect to nothing but head's sshd.
join_workers() {
  local n
  prepare_ssh $'Host w1\n Port 2201\nHost w2\n Port 2202\nHost w1 w2\n HostName 127.0.0.1'
  start_sshd head 10.77.0.254
  for n in 1 2; do
    behind_nat "$n"
    ip netns exec "h$n" nft -f - <<<'table inet only_ssh {
      chain through { type filter hook forward priority 0; iifname inner tcp dport != 22 drop; }
    }'
    start_sshd "w$n" 127.0.0.1
    netlab-on "w$n" ssh -F "$TMPDIR/ssh" -N -R "220$n:127.0.0.1:22" 10.77.0.254 &
  done
  await listens 2201
  await listens 2202
}

# tunnel WORKER PORT [HEAD_PORT]: a port on the worker's loopback leads to one on head's.
tunnel() {
  ssh -F "$TMPDIR/ssh" -N -R "$2:127.0.0.1:${3:-$2}" "$1" &
  tunnel_pid=$!
  await listens "$2" "$1"
}

tunnel_gateway() {
  join_workers
  start_gateway head 127.0.0.1:7100
  tunnel w1 7100 && tunnel w2 7100
  use_gateway 127.0.0.1:7100
}

# netlab-on knows hosts only by their namespaces.
name_head() { ip netns attach head $$; }
