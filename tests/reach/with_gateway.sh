#!/usr/bin/env bash
# Runs a command whose endpoints all talk through a gateway on loopback: with_gateway.sh COMMAND...
set -euo pipefail
export WEFT_KEY=a-key-for-this-test WEFT_PROVIDERS=relay
coproc gateway { exec "${COMMAND:?the path of the weft command}" gateway --listen 127.0.0.1:0; }
pid=$!
trap 'kill "$pid" && wait "$pid" || exit 1' EXIT
read -r _ _ WEFT_GATEWAY <&"${gateway[0]}"
export WEFT_GATEWAY
"$@"
