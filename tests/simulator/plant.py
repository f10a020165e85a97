#!/usr/bin/env python3
"""Plants bugs in the core, one at a time, and shows that the simulator catches each.

    tests/simulator/plant.py BUILD [NAME...]

A bug is compiled from a changed copy of one file, so the tree is left as it is.
"""
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TARGET = "tests/simulator/simulator"
SCHEDULES = 100_000


class Bug(NamedTuple):
    file: str
    right: str
    wrong: str


BUGS = {
    "nothing_is_replayed": Bug("session/sessions.c", "!log_rewind(session, resume)", "false"),
    "an_unacked_session_is_forgotten": Bug(
        "connect/ended.c", "status_of(connection).heard_by_peer", "true"),
    "one_frame_too_many_is_acknowledged": Bug(
        "session/log.c", "number_before(frame->number, ack)",
        "number_before(frame->number, ack + (ack != session->sent))"),
    "a_repeated_frame_is_taken_again": Bug(
        "session/sessions.c", "    log_acknowledge(session, resume);\n",
        "    session->expected -= session->expected > 0;\n"),
    "a_cts_from_an_old_link_is_served": Bug(
        "session/source.c", "cts->epoch != session->epoch", "false"),
    "a_transfer_resumes_past_a_gap": Bug(
        "session/sink.c", "if (sink->done == sink->furthest)", "if (true)"),
    "a_push_is_awaited_on_a_later_link": Bug(
        "message/dispatch.c", "!= session_epoch(peer->session)", "== UINT64_MAX"),
    "a_get_is_not_resumed": Bug(
        "session/transfer.c", "transfer->of_get && !transfer->is_sink", "false"),
    "an_evicted_peer_is_not_reconnected": Bug(
        "session/flush.c", " || !list_empty(&session->log) ||", " ||"),
    "deregistering_drops_a_notice": Bug(
        "message/target.c", "!list_linked(&op->transfer.session_node)", "false"),
    "a_delivered_send_ends_before_its_fin_arrives": Bug(
        "message/rendezvous.c", "source->flags & WEFT_DELIVERED", "false"),
    "a_sink_is_not_told_that_its_source_failed": Bug(
        "message/rendezvous.c", "send_reply(peer, transfer->remote_id, status, 0, NO_DATA);", ""),
    "an_exit_does_not_wait_for_a_fin": Bug("session/drain.c", "record.type == RECORD_FIN", "false"),
    "an_unfenced_put_is_repeated": Bug("message/offload.c", "fenced || op->role == OP_GET", "true"),
}


def build(directory: Path, bug: Bug, scratch: Path) -> Path:
    """The planted object comes first, so the linker passes over the one in the archive."""
    source = ROOT / "lib" / bug.file
    text = source.read_text()
    if text.count(bug.right) != 1:
        sys.exit(f"{source} no longer has {bug.right!r} exactly once. Update BUGS in {__file__}.")
    planted, program = scratch / "planted.c", scratch / "simulator"
    planted.write_text(text.replace(bug.right, bug.wrong))
    entries = json.loads((directory / "compile_commands.json").read_text())
    compiler = next(shlex.split(entry["command"]) for entry in entries
                    if (directory / entry["file"]).resolve() == source)
    subprocess.run([*compiler[:compiler.index("-MD")], "-w", "-c", planted, "-o", f"{planted}.o"],
                   cwd=directory, check=True)
    commands = subprocess.check_output(
        ["ninja", "-t", "commands", TARGET], cwd=directory, text=True)
    linker = shlex.split(commands.splitlines()[-1])
    at = linker.index("-o") + 1
    linker[at:at + 1] = [str(program), f"{planted}.o"]
    subprocess.run(linker, cwd=directory, check=True)
    return program


def first_failure(program: Path) -> str | None:
    said = subprocess.run([program, "1", str(SCHEDULES)], stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True, check=False).stdout
    found = re.search(r"^# (seed \d+ at .*|a schedule failed.*)", said, re.MULTILINE)
    return found[1] if found else None


def main() -> int:
    names = sys.argv[2:] or list(BUGS)
    if len(sys.argv) < 2 or not set(names) <= set(BUGS):
        sys.exit(f"usage: {sys.argv[0]} BUILD [NAME...], with names among: {' '.join(BUGS)}")
    directory = Path(sys.argv[1]).resolve()
    subprocess.run(["ninja", "--quiet", TARGET], cwd=directory, check=True)
    missed = 0
    print(f"1..{len(names)}")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            failure = first_failure(build(directory, BUGS[name], Path(scratch)))
        missed += failure is None
        print(f"ok - {name}: {failure}" if failure else f"not ok - {name}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
