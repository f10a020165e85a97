# shellcheck shell=bash
# Soft-RoCE works in one network namespace only, so the hosts differ by their kernel's boot id.
on_host() {
  echo "host-$1" >"/tmp/boot-$1"
  # shellcheck disable=SC2016 # expanded inside
  WEFT_RANK=$1 WEFT_VERBS_DEVICE=$2 WEFT_PROVIDERS=verbs,tcp unshare --mount --uts bash -ec \
    'hostname "h$0"; mount --bind "/tmp/boot-$0" /proc/sys/kernel/random/boot_id; exec "$@"' "$1" "${@:3}"
}
