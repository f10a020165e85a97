#!/usr/bin/env bash
# Mistakes in the gateway's command line, and in the settings for reaching a peer.
# shellcheck source-path=SCRIPTDIR source=../command/tap.bash
source "$(dirname "$0")/../command/tap.bash"

test_gateway_refuses_to_start_without_a_key() {
    expect_status 2 weft gateway --listen 127.0.0.1:0
    expect_text err 'Set WEFT_KEY'
}

test_gateway_names_a_bad_address() {
    local address
    export WEFT_KEY=a-key-for-this-test
    expect_status 2 weft gateway
    expect_text err 'say where to listen'
    for address in 7100 :7100 127.0.0.1 127.0.0.1: 127.0.0.1:65536 127.0.0.1:-1 '127.0.0.1:71 00'; do
        expect_status 2 weft gateway --listen "$address"
        expect_text err "not \"$address\""
    done
}

test_gateway_names_a_port_that_is_taken() {
    # shellcheck disable=SC2016 # expanded beside the first gateway
    expect_status 1 "$with_gateway" sh -c 'weft gateway --listen "$WEFT_GATEWAY"'
    expect_text err 'Address already in use'
}

test_weft_run_keeps_the_gateways_key() {
    expect_status 0 "$with_gateway" weft run -n 2 weft bench latency --sizes 8,64K --iterations 20
    expect_text out 'provider relay'
}

# refuses TEXT NAME=VALUE...
refuses() {
    expect_status 1 env "${@:2}" weft info
    expect_text err "$1"
}

test_bad_gateway_settings_are_named() {
    unset WEFT_PROVIDERS
    refuses 'needs a key' WEFT_GATEWAY=127.0.0.1:1
    refuses '"127.0.0.1" is not a host and port' WEFT_KEY=a-key-for-this-test WEFT_GATEWAY=127.0.0.1
    refuses 'leaves out relay' WEFT_KEY=a-key-for-this-test WEFT_GATEWAY=127.0.0.1:1 WEFT_PROVIDERS=tcp
    refuses 'gateway is not set' WEFT_PROVIDERS=relay
}

test_bad_advertised_addresses_are_named() {
    local item
    for item in host: host:0 host:65536 host:2-1 'ho/st' '[::1' :80 "$(printf '%0300d' 0)"; do
        refuses 'which is not HOST' "WEFT_ADVERTISE=$item"
    done
    refuses 'Set ports to the 1 that it is forwarded to' WEFT_ADVERTISE=localhost:30000
    refuses 'Set ports to the 4 that' WEFT_ADVERTISE=localhost:30000-30003 WEFT_PORTS=20000-20999
    refuses 'its second name' WEFT_ADVERTISE=localhost,localhost
    refuses 'wildcard, multicast or metadata' WEFT_ADVERTISE=0.0.0.0
    refuses 'past the limit of 8' "WEFT_ADVERTISE=$(echo 127.0.0.{1..9})"
    refuses 'listen is off' WEFT_ADVERTISE=localhost WEFT_LISTEN=off
    expect_status 0 env 'WEFT_ADVERTISE=::1, [::1], 127.0.0.2 localhost' weft info
}

with_gateway=$(realpath "$(dirname "$0")/with_gateway.sh")
run_tests
