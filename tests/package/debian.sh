#!/usr/bin/env bash
# The Debian packages build, pass lintian, and work once installed. They are installed in a private
# overlay, so this system stays as it is. That needs root.
if ((EUID != 0)); then
    echo '1..0 # SKIP installing packages needs root'
    exit
fi
[[ ${1:-} == --unshared ]] || exec unshare --mount --propagation private "$0" --unshared
source "$(dirname "$0")/package.bash"

build_packages() (
    copy_tree "$work/weft" && cd "$work/weft" && dpkg-buildpackage --no-sign
)

# dpkg writes only to these.
overlay_the_system() {
    local directory
    for directory in /usr /etc /var/lib/dpkg /var/cache /var/log; do
        mkdir -p "$work/overlay$directory"/{upper,work}
        mount -t overlay overlay "$directory" \
            -o "lowerdir=$directory,upperdir=$work/overlay$directory/upper,workdir=$work/overlay$directory/work" ||
            return
    done
}

prepare build_packages
prepare overlay_the_system
prepare dpkg --install "$work"/*.deb
rm -rf "$work/weft"

test_lintian_has_no_error_or_warning() {
    lintian --allow-root --fail-on error,warning "$work"/*.changes
}

test_the_packages_hold_every_part() {
    expect_equal "$(command -v weft)" /usr/bin/weft
    expect_parts verbs ofi cuda pmix ompi_adapter libfabric_adapter
}

test_a_job_runs_over_each_provider_that_needs_no_card() {
    runs_over shm
    runs_over tcp
    WEFT_OFI_PROVIDER=tcp FI_TCP_IFACE=lo runs_over ofi
}

test_hello_builds_with_pkg_config_and_has_no_run_path() {
    link_shared "$hello"
    ! readelf --dynamic hello | grep -E 'RPATH|RUNPATH' || fail "it has a run path"
    greets_under_mpirun
}

test_hello_builds_with_cmake() {
    build_with_cmake -DCMAKE_PREFIX_PATH=/usr
    greets weft run -n 2 build/hello
}

test_an_mpi_program_runs_on_weft_between_two_hosts() { carries_an_mpi_program; }

# A package puts the adapter in the directory from which libfabric loads every provider.
test_libfabric_offers_weft_only_on_request() {
    expect_status 0 fi_info
    ! grep 'provider: weft' out || fail "a program that did not ask for weft may get it"
    expect_status 0 fi_info -p weft
    expect_text out 'provider: weft'
}

test_without_a_package_weft_runs_and_names_it() {
    trap 'dpkg --install "$work"/weft-openmpi_*.deb' EXIT
    expect_status 0 dpkg --remove weft-openmpi{,-dbgsym}
    expect_parts verbs ofi cuda pmix libfabric_adapter
    expect_status 1 weft mpi-env
    expect_text err 'add weft-openmpi'
}

(run_tests)
