#!/usr/bin/env bash
# The help and the manual pages keep up with the command and the header.
source "$(dirname "$0")/../command/tap.bash"
checkout=$(realpath "$(dirname "$0")/../..")

# render SECTION: into the file out, with each paragraph on one line.
render() {
    command -v man >/dev/null || skip "man is not installed"
    MANWIDTH=${width:-1000} expect_status 0 man --warnings=w --local-file "$checkout/docs/man/weft.$1"
}

# listed HEADING: the first word of each entry under that heading of a help text.
listed() { sed -n "/^$1/,/^\$/s/^  \([a-z][a-z-]*\) .*/\1/p" | grep .; }
flags() { grep -oE -- '(^|[ [])--?[a-z][a-z-]*' | tr -d ' [' | sort -u; }

test_the_help_of_each_subcommand_has_an_example() {
    names=$(weft --help | listed Commands)
    for name in $names; do
        expect_status 0 weft "$name" --help
        sed -n '/^Example/,$p' out | grep -q "weft $name" || fail "no example of $name"
    done
}

test_the_pages_give_no_warning() {
    for section in 1 7; do
        width=80 render "$section"
        expect_equal "$(<err)" ''
        ! grep -E '.{81}' out || fail "a line is too long"
    done
}

test_each_subcommand_has_a_section_with_the_flags_of_its_help() {
    render 1
    names=$(weft --help | listed Commands)
    expect_equal "$(sed -n 's/^   weft //p' out | sort)" "$(sort <<<"$names")"
    for name in $names; do
        echo "weft $name:"
        diff <(weft "$name" --help | grep -E '^  +-' | sed -E 's/^ +//; s/  .*//' | flags |
            grep -vxE -- '-h|--help') \
            <(sed -nE "/^   weft $name\$/,/^(   )?[A-Za-z]/s/^ {7}(-[^ ]+( -[^ ]+)?).*/\1/p" out | flags)
    done
}

test_each_benchmark_is_named() {
    render 1
    names=$(weft bench --help | sed 1,2d | listed "  NAME")
    for name in $names; do
        grep -qE "^ {7}([a-z-]+, )*$name(,| |\$)" out || fail "$name is not in weft.1"
    done
}

test_the_functions_are_those_of_the_header() {
    render 7
    expect_text out 'weft_open()'
    diff <(grep -oE '\bweft_[a-z_]+\(\)' out | tr -d '()' | sort -u) \
        <(sed -nE 's/^WEFT_API [^(]*\b(weft_[a-z_]+)\(.*/\1/p' "$checkout/include/weft.h" | sort)
}

test_the_variables_are_settings() {
    weft info --settings | cut -f 1 >settings
    for section in 1 7; do
        render "$section"
        names=$(sed '/^EXAMPLES/,$d' out | grep -oE '\bWEFT_[A-Z_]+' | grep -vx WEFT_NAME)
        for name in $names; do
            grep -qix "${name#WEFT_}" settings || fail "weft.$section names $name"
        done
    done
}

test_the_program_in_the_page_runs() {
    local library
    library=$(dirname "$COMMAND")/../lib
    render 7
    sed -n '/^EXAMPLES/,/^SEE ALSO/p' out | sed -n '/#include/,/^ \{7\}}/p' >example.c
    expect_status 0 cc -Wall -Werror example.c -I"$checkout/include" -L"$library" -lweft
    LD_LIBRARY_PATH=$library expect_status 0 weft run -n 2 ./a.out
    expect_equal "$(<out)" hello
}

run_tests
