"""What is measured: each case's workload, its ranks, and the figures that are taken from it."""
from dataclasses import dataclass
from typing import Literal

from .applications import APPLICATIONS

Scope = Literal["tcp", "shm"]
SCOPES: tuple[Scope, ...] = ("tcp", "shm")


@dataclass(frozen=True)
class Case:
    name: str
    arguments: str  # of `weft bench`
    fields: tuple[str, ...]  # of its results; none means all
    contenders: tuple[str, ...] = ("weft", "ompi5")  # unless others are named; none means all
    ranks: tuple[int, int] = (1, 1)  # on each host
    is_crowded: bool = False  # then its threads share two cores, and none is pinned


DEBIAN_MPI = ("weft-ompi4", "ompi4")  # for which Debian builds its programs
STREAM = ("messages_per_s", "bytes_per_s")
RPC = ("weft", "weft-off", "zeromq", "zeromq-curve")
CASES = {case.name: case for case in [
    Case("yardstick", "yardstick", (), contenders=()),
    Case("rate", "rate --sizes 8,1K", ("messages_per_s",), ("weft", "zeromq")),
    Case("deep-rate", "rate --sizes 8,1K --window 4096", ("messages_per_s",), ("weft", "zeromq")),
    Case("rpc", "rpc --sizes 64,4K --seconds 0.25", ("median_us", "p99_us"), RPC),
    Case("rpc-64", "rpc --sizes 64 --seconds 0.5", ("requests_per_s", "p99_us"), RPC,
         ranks=(1, 64)),
    Case("compute", "compute --iterations 40", ("median_us",)),
    Case("duplex", "duplex --sizes 8,64K,1M", ("exchange_us", *STREAM)),
    Case("incast", "incast --sizes 8,64K,1M", STREAM, ranks=(1, 8), is_crowded=True),
    Case("ring", "ring", (), ranks=(4, 4), is_crowded=True),
    Case("threads", "threads", ("round_trip_us", "messages_per_s"), is_crowded=True),
    Case("sweep", "sweep", ("latency_us", "bytes_per_s", "latency_step", "bandwidth_step"),
         ("weft", "weft-off", "ompi5")),
    *(Case(name, "", (), (*DEBIAN_MPI, "weft-ompi4-off")) for name in APPLICATIONS),
]}
