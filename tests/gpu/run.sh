#!/usr/bin/env bash
# Runs one set of the GPU tests, on whichever libcuda.so.1 the loader finds.
#
#   run.sh BUILD SET [OPTION|PATTERN]...     The options are those of `BUILD/tests/gpu/cases --help`.
set -euo pipefail
programs=${1:?usage: run.sh BUILD SET}/tests/gpu
set=${2:?usage: run.sh BUILD SET}
shift 2
export WEFT_IF_INCLUDE=lo

# These cases of the conformance suite depend on their buffers being host memory.
host_only=(
    --skip='*unreadable*' --skip='*unwritable*' --skip='*bad_buffer*' --skip='buffered_*_fail_*'
    # They watch a buffer fill.
    --skip='*killed_halfway*' --skip='deregistering_stops_a_get_*'
    # They count on small messages going eagerly: whole, and with no help from the peer.
    --skip='a_blocking_receive_reports_*' --skip='each_failed_event_*' --skip='*despite_unread_input'
    --skip='closing_gives_up_*' --skip='a_delivered_send_waits_for_a_stopped_peer'
)

program=("$programs/cases")
[[ $set != conformance-* ]] || program=("$programs/conformance" --huge=no "${host_only[@]}")
provider=tcp
case ${set#conformance-} in
tcp) ;;
plain) export WEFT_ENCRYPTION=off ;;
resets) export TEST_RESET_AFTER=2000000 ;;
shm) provider=shm ;;
card) export WEFT_CUDA_IPC=off && provider=card ;;
*) echo "run.sh: there is no set $set" >&2 && exit 2 ;;
esac
export WEFT_PROVIDERS=${provider/card/$programs/libcard.so}
exec "${program[@]}" --provider="$provider" "$@"
