#!/usr/bin/env bash
# run.sh DIRECTORY: cross-builds weft for aarch64 there, and runs the unit and conformance tests
# under QEMU. QEMU keeps the host's memory ordering, so tests/model checks that instead.
set -euo pipefail
source=$(realpath "$(dirname "$0")/../..")
build=$(realpath -m "${1:?usage: run.sh DIRECTORY}")
sysroot=$build/sysroot
libraries=$sysroot/usr/lib/aarch64-linux-gnu
unset "${!WEFT_@}" "${!FI_@}" PKG_CONFIG_PATH

"$source/tests/arm/sysroot" "$sysroot"
cat >"$build/cross.ini" <<END
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
[binaries]
c = ['aarch64-linux-gnu-gcc', '--sysroot=$sysroot']
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
exe_wrapper = 'qemu-aarch64'
[properties]
sys_root = '$sysroot'
pkg_config_libdir = '$libraries/pkgconfig'
[built-in options]
c_link_args = ['-Wl,-rpath-link,$libraries:$sysroot/lib/aarch64-linux-gnu']
END

# Emulating the pointer authentication of QEMU's default processor is slow. This one is Graviton2's.
export QEMU_LD_PREFIX=$sysroot QEMU_CPU=neoverse-n1
[[ -f $build/build.ninja ]] ||
  meson setup "$build" "$source" --cross-file "$build/cross.ini" -Dtests=enabled -Dwerror=true \
    -Db_lto=false -Ddebug=false -Dauto_features=disabled -Dverbs=enabled -Dofi=enabled >/dev/null
ninja -C "$build" --quiet tools/weft lib/libweft-{verbs,ofi}.so

# Without binfmt_misc the kernel cannot start a rank, so the harness is told to put QEMU in front.
ranks=$(printf -- '--prefix=%d:qemu-aarch64 ' {0..8})
status=0
run() {
  meson test -C "$build" --print-errorlogs --timeout-multiplier 2 --num-processes 3 "$@" |
    sed -uE '/^(\[[0-9]+\/|ninja: |$)/d' || status=1
}

# The two that are left out are scripts.
mapfile -t units < <(meson test -C "$build" --no-rebuild --list --suite unit |
  sed -E 's|.* / ||; /^(layers|settings_page)$/d')
run --suite unit "${units[@]}"
run shm-stress shm-wakeups ofi-links
run tcp shm survival --test-args "$ranks"
# Some Arm kernels have pages of 64 KiB. With those, QEMU cannot map past the end of a file, as the
# cases with a bad buffer do.
QEMU_PAGESIZE=65536 run tcp-plain --test-args "$ranks $(printf -- "--skip='%s' " '*unreadable*' \
  '*unwritable*' '*bad_buffer*' '*bad_region*' 'buffered_messages_fail*')"
exit "$status"
