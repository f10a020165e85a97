#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR disable=SC2154,SC2317 # the harness sets $weft, and calls the cases
# weft doctor --certify: what it passes, what it catches, and what its report leaves out.
source "$(dirname "$(readlink -f "$0")")/doctor.bash"

all_checks='["connect", "messages", "matching", "active", "put", "get", "atomics", "sweep", "carrier"]'

# expect_certified "PROVIDER FROM TO"...: these and no others have passed all checks.
expect_certified() {
  local found
  found=$(jq -r ".certificates[] | select(.passed == $all_checks and .failed == null and (.sweep | length) == 4)
    | [.provider, .from, .to] | join(\" \")" "$TMPDIR/report")
  [[ $found == "$(printf '%s\n' "$@")" ]] || fail "certified only \"$found\": $(report)"
}

received_by() { ip netns exec "$1" cat /sys/class/net/eth0/statistics/rx_bytes; }

test_each_provider_is_certified_between_hosts_and_the_report_has_no_secret() {
  local secret=Zq7-a-secret-of-this-test
  export CLOUD_TOKEN=$secret
  examine 0 "h1 h2 h1" "WEFT_KEY=$secret" --certify
  expect '.findings == []'
  expect_certified "shm h1 h1" "shm h2 h2" "tcp h1 h2" "tcp h2 h1"
  expect "[.certificates[] | select(.provider == \"tcp\" and .from == \"h1\")][0]
    | .bytes_sent > 4e7 and .bytes_sent < $(received_by h2) and (.route | test(\"10.77.0.2.* via eth0\"))"
  expect '.hosts[1].facts | (.system | test("^Linux ")) and .settings.key == "<hidden>"'
  expect_no_text "$(report)" "$secret|weft[0-9]*:[A-Za-z0-9_-]{20}|[0-9a-f]{32}"
}

test_the_mock_of_efa_is_certified_in_text() {
  [[ -e $BUILD/lib/libweft-ofi.so ]] || skip "ofi was not built"
  export FI_PROVIDER_PATH=$BUILD/tests/ofi/mock EFA_MOCK='read write two' EFA_MOCK_REPORT=$TMPDIR/cards
  ends_with 0 netlab-on h1 env WEFT_PROVIDERS=ofi WEFT_KEY=a-secret-of-this-test weft doctor --certify --timeout 10
  expect_text "$(report)" '^ofi +h1 +h1 +all pass +efa-direct mock[01]-rdm .* on 2 cards +[0-9]+ MiB$'
  expect_text "$(report)" '^ofi +h1 +h1 +4 MiB +[0-9.]+ [um]s +[0-9.]+ [MG]B/s$'
  expect_text "$(report)" '^ +settings: .*providers=ofi'
  expect_no_text "$(report)" '^tcp|a-secret'
  expect_text "$(<"$EFA_MOCK_REPORT")" 'reads [1-9][0-9]* writes [1-9]'
}

test_each_check_catches_its_fault() {
  local check
  for check in messages matching active put get atomics carrier; do
    ends_with 1 netlab-on h1 env "WRONG=$check" "LD_PRELOAD=$BUILD/tests/doctor/libliar.so" \
      "ASAN_OPTIONS=${ASAN_OPTIONS:-}:verify_asan_link_order=0" WEFT_PROVIDERS=shm weft doctor --certify --json
    expect "[.certificates[].failed] == [\"$check\"]"
    expect_words certification "^shm fails the check \"$check\" from h1 to h1: " 'attach this report'
  done
}

run_side_by_side "$@"
