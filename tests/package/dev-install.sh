#!/usr/bin/env bash
# `./dev install` on a system that lacks the optional libraries. They are hidden from pkg-config,
# and a mock of apt-get brings them back.
source "$(dirname "$0")/package.bash"
export BUILD_ROOT=$work PATH=$work/mocks:$PATH
unset "${!WEFT_@}"
export WEFT_IF_INCLUDE=lo
mkdir "$work/mocks"
printf '#!/bin/sh\nexec "$@"\n' >"$work/mocks/sudo"
cat >"$work/mocks/apt-get" <<END
#!/usr/bin/env bash
[[ \$1 == install ]] || exit 0
echo "\$*" >"$work/requested"
[[ \${APT_WORKS:-} ]] && cp -sn "$(pkg-config --variable pcfiledir libibverbs)"/*.pc "$work/pkgconfig" || exit 100
END
chmod +x "$work"/mocks/*

dev_install() {
    "$checkout/dev" install "$@" "${quickly[@]}" >out 2>err || fail "./dev install failed"
}

hide_optional_libraries() { hide_libraries libibverbs libfabric pmix ompi-c orte; }

test_running_it_again_adds_the_missing_parts_and_drops_the_stale() {
    hide_optional_libraries
    dev_install "$prefix"
    expect_text err 'going on without'
    expect_text out 'built: cuda; missing: verbs ofi pmix ompi_adapter'
    expect_status 0 weft doctor
    expect_text out "weft's part ompi_adapter is not installed"

    APT_WORKS=true dev_install "$prefix"
    expect_text "$work/requested" 'libibverbs-dev libfabric-dev libpmix-dev libopenmpi-dev'
    expect_parts verbs ofi cuda pmix ompi_adapter libfabric_adapter
    expect_status 0 weft doctor
    expect_text out 'No findings'
    (carries_an_mpi_program)

    touch "$prefix/lib/mine"
    dev_install "$prefix" -Dverbs=disabled
    expect_parts ofi cuda pmix ompi_adapter libfabric_adapter

    (cd "$prefix" && xargs -d '\n' rm -f <share/weft/installed-files)
    expect_equal "$(find "$prefix" ! -type d)" "$prefix/lib/mine"
}

test_the_printed_commands_work_for_a_relative_prefix_and_another_mpi_stays() {
    hide_optional_libraries
    mkdir -p mpi/{bin,include}
    touch mpi/bin/mpirun
    cat >mpi/bin/ompi_info <<END
#!/bin/sh
[ "\$1" = --version ] && echo 'Open MPI v5.0.7' || echo 'path:prefix:$PWD/mpi'
END
    chmod +x mpi/bin/*
    PATH=$PWD/mpi/bin:$PATH dev_install "my weft"
    ! grep openmpi "$work/requested" || fail "it would replace that MPI's mpirun"
    expect_text out "The Open MPI 5 in $PWD/mpi has no internal headers"

    eval "$(grep '^    export ' out)"
    expect_equal "$(command -v weft)" "$PWD/my weft/bin/weft"
    expect_equal "$(pkg-config --modversion weft)" "$(weft --version | cut -d ' ' -f 2)"
    runs_over shm
}

test_a_bad_prefix_or_option_is_explained() {
    touch file
    expect_status 1 "$checkout/dev" install file/weft
    expect_text err 'file is not a directory that you may write to'
    expect_status 1 "$checkout/dev" install ''
    expect_text err 'the prefix is empty'
    expect_status 1 "$checkout/dev" install weft -Dfly=true
    expect_text err fly
    [[ ! -e weft ]] || fail "it installed something"
}

(run_tests)
