#!/usr/bin/env bash
# The setting `encryption`, and the cipher that the command reports.
# shellcheck disable=SC2016 # the ranks' shells do the expanding
source "$(dirname "$0")/../command/tap.bash"

soak=(bench soak --seconds 0)
best=aes-128-gcm
! pkg-config --atleast-version 1.0.19 libsodium && [[ -z ${WITHOUT_AEGIS:-} ]] || best=aegis-128l

test_bench_names_the_cipher_of_each_provider() {
    expect_status 0 weft run -n 2 weft "${soak[@]}"
    expect_text out "cipher $best on tcp"
    WEFT_ENCRYPTION=off expect_status 0 weft run -n 2 weft "${soak[@]}" --json
    expect_json '.ciphers == [{provider: "tcp", cipher: "none"}]'
    WEFT_ENCRYPTION=all WEFT_PROVIDERS=shm expect_status 0 weft run -n 2 weft "${soak[@]}"
    expect_text out "cipher none on shm"
}

test_only_the_ranks_that_both_say_off_have_a_plain_link() {
    expect_status 0 weft run -n 3 sh -c \
        '[ $WEFT_RANK = 0 ] || export WEFT_ENCRYPTION=off; exec weft "$@" --json' - "${soak[@]}"
    expect_json ".providers == [\"tcp\"] and (.ciphers | map(.cipher) | sort) == [\"$best\", \"none\"]"
}

test_all_refuses_rdma_and_says_why() {
    unset WEFT_PROVIDERS
    export WEFT_ENCRYPTION=all
    WEFT_VERBS_DEVICE=mlx5_0 WEFT_OFI_PROVIDER=tcp expect_status 0 weft info
    expect_text out "provider verbs: not used: encryption=all rules it out"
    expect_text out "provider ofi: not used: encryption=all rules it out"
    WEFT_PROVIDERS=ofi WEFT_OFI_PROVIDER=tcp expect_status 1 weft "${soak[@]}"
    expect_text err "for want of \"ofi\": encryption=all rules it out"
}

test_another_word_is_refused() {
    WEFT_ENCRYPTION=strong expect_status 1 weft "${soak[@]}"
    expect_text err "Write on, off or all"
}

# `./dev test aegis` names a second build.
[[ -z ${WITHOUT_AEGIS:-} ]] || test_a_peer_without_aegis_gets_aes() {
    expect_status 0 weft run -n 3 sh -c \
        'if [ $WEFT_RANK = 1 ]; then exec env -u LD_LIBRARY_PATH "$0" "$@"; else exec weft "$@"; fi' \
        "$WITHOUT_AEGIS" "${soak[@]}" --json
    expect_json '.ciphers | map(.cipher) | sort == ["aegis-128l", "aes-128-gcm"]'
}

run_tests
