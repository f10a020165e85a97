#!/usr/bin/env bash
# The headers, what libweft.so exports and links, and the ABI.
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
include=$here/../../include
# shellcheck source=../command/tap.bash
source "$here/../command/tap.bash"

strict=(-pedantic -Werror -Wall -Wextra -Wconversion -Wshadow -Wundef -I "$include")

needs() {
    command -v "$1" >/dev/null || skip "there is no $1"
}

# builds COMPILER LANGUAGE STANDARD
builds() {
    local compile=("$1" -x "$2" "-std=$3" "${strict[@]}")
    needs "$1"
    # In padding, a later field would not change its struct's size.
    "${compile[@]}" -Wpadded -fsyntax-only - <<<'#include <weft.h>'
    "${compile[@]}" "$here/header.c" -x none "$LIBRARY" -Wl,-rpath,"${LIBRARY%/*}" -o header
    expect_status 0 ./header
    expect_equal "$(<out)" "${VERSION%.*} $VERSION"
}

test_the_headers_are_clean_c11() {
    builds cc c c11
}

test_the_headers_are_clean_cpp() {
    builds c++ c++ c++11
    builds c++ c++ c++20
}

test_the_headers_are_clean_under_clang() {
    builds clang c c11
    builds clang c++ c++11
}

test_the_exports_are_the_functions_of_the_header_and_all_versioned() {
    nm -D --defined-only "$LIBRARY" | grep -vE ' A WEFT_[0-9.]+$' >out
    (($(wc -l <out) <= 45)) || fail "there are more than 45"
    grep -vE ' T weft_[a-z_]+@@WEFT_[0-9]+\.[0-9]+$' out && fail "not a versioned weft_ function"
    diff <(sed -E 's/.* (.*)@@.*/\1/' out | sort) \
        <(sed -nE 's/^WEFT_API [^(]*(weft_[a-z_]+)\(.*/\1/p' "$include/weft.h" | sort)
}

test_the_library_has_its_soname_and_links_no_rdma_or_launcher_library() {
    expect_status 0 readelf -d "$LIBRARY"
    expect_text out 'soname: [libweft.so.1]'
    expect_status 0 ldd "$LIBRARY"
    expect_text out libsodium
    ! grep -E 'lib(ibverbs|rdmacm|fabric|efa|psm|uc[pst]|pmi|slurm|mpi|open-)' out
}

needs_abigail() {
    needs abidw
    [[ $(getconf LONG_BIT) == 64 ]] || skip "the descriptions are of a 64-bit machine"
}

test_the_headers_keep_the_abi() {
    needs_abigail
    expect_status 0 "$here/abi.py" check
}

test_the_library_keeps_the_abi() {
    needs_abigail
    expect_status 0 "$here/abi.py" library "$LIBRARY"
}

# planted STATUS SED_SCRIPT: checks headers that have been so changed.
planted() {
    rm -rf include
    cp -r "$include" include
    sed -i -E "$2" include/weft.h include/weft/provider.h
    diff -r "$include" include >/dev/null && fail "nothing was changed by $2"
    expect_status "$1" "$here/abi.py" check include
}

new_field='s/^\} weft_options;/uint64_t later; &/'

test_the_abi_allows_additions() {
    needs_abigail
    planted 0 "$new_field
        s/WEFT_TRY = 1 << 7,/& WEFT_LATER = 1 << 30,/
        /^struct weft_provider \{/,/^\};/ s/^\};/void (*later)(void); &/
        s/^WEFT_API int weft_wake.*/&\nWEFT_API int weft_later(void);/"
}

# breaks SED_SCRIPT WORD: beside an addition, which must not hide it.
breaks() {
    planted 1 "$new_field; $1"
    expect_text out "$2"
}

test_the_abi_catches_planted_breaks() {
    needs_abigail
    breaks '/^WEFT_API int weft_wake/d' weft_wake
    breaks 's/int timeout_ms\);/long timeout_ms);/' weft_poll
    breaks 's/WEFT_TRY = 1 << 7/WEFT_TRY = 1 << 8/' WEFT_TRY
    breaks 's/uint64_t mask;/uint32_t mask;/' mask
    breaks 's/uint64_t mask;/uint64_t immediate, mask;/; /^    uint64_t immediate;/d' immediate
    breaks 's/^\} weft_event;/uint64_t later; &/' weft_event
    breaks 's/bool abrupt\)/int how, bool abrupt)/' disconnect
}

run_tests
