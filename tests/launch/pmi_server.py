#!/usr/bin/env python3
"""Starts ranks with Flux's variables, and serves them PMI-1 as its specification reads.

    pmi_server.py RANKS VALUE_MAX [COMMAND=REPLY] -- PROGRAM...

With COMMAND=REPLY that command gets this reply instead: "silence" gets none, and "close" ends the
connection. Prints each address that it carries, and how many ranks finalized.
"""
import base64
import os
import socket
import subprocess
import sys
import threading

size, value_max = int(sys.argv[1]), int(sys.argv[2])
divider = sys.argv.index("--")
faults = dict(word.split("=", 1) for word in sys.argv[3:divider])
store: dict[str, str] = {}
visible: dict[str, str] = {}
barrier = threading.Barrier(size, action=lambda: visible.update(store))
finalized: list[int] = []


def answer(rank: int, request: dict[str, str]) -> str:
    command = request["cmd"]
    if command == "put" and len(request["value"]) < value_max and request["key"] not in store:
        store[request["key"]] = request["value"]
        address = base64.urlsafe_b64decode(request["value"] + "==")[11:]
        print(f"carried weft.{base64.urlsafe_b64encode(address).decode().rstrip('=')}\n",
              end="", flush=True)
        return "cmd=put_result rc=0"
    if command == "get" and request["key"] in visible and request["kvsname"] == "f2Lx":
        return f"cmd=get_result rc=0 value={visible[request['key']]}"
    if command == "barrier_in":
        barrier.wait(30)
    if command == "finalize":
        finalized.append(rank)
    return {
        "init": "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1",
        "get_maxes": f"cmd=maxes rc=0 kvsname_max=64 keylen_max=64 vallen_max={value_max}",
        "get_my_kvsname": "cmd=my_kvsname rc=0 kvsname=f2Lx",
        "barrier_in": "cmd=barrier_out rc=0",
        "finalize": "cmd=finalize_ack rc=0",
    }.get(command, f"cmd={command}_result rc=-1")


def serve(rank: int, connection: socket.socket) -> None:
    with connection, connection.makefile() as lines:
        for line in lines:
            request = dict(word.split("=") for word in line.split())
            reply = faults.get(request["cmd"]) or answer(rank, request)
            if reply == "close":
                return
            if reply != "silence":
                for part in (reply[:5], reply[5:] + "\n"):
                    connection.sendall(part.encode())


def start(rank: int) -> "subprocess.Popen[bytes]":
    ours, theirs = socket.socketpair()
    threading.Thread(target=serve, args=(rank, ours), daemon=True).start()
    variables = {"PMI_FD": theirs.fileno(), "PMI_RANK": rank, "PMI_SIZE": size,
                 "FLUX_TASK_RANK": rank, "FLUX_JOB_SIZE": size, "FLUX_TASK_LOCAL_ID": rank,
                 "FLUX_JOB_ID": "f2Lx"}
    with theirs:
        return subprocess.Popen(sys.argv[divider + 1:], pass_fds=[theirs.fileno()],
                                env=os.environ | {k: str(v) for k, v in variables.items()})


statuses = [process.wait() for process in [start(rank) for rank in range(size)]]
print(f"{len(finalized)} finalized")
sys.exit(any(statuses))
