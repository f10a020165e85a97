"""Writes results into the docs, between "<!-- compare: NAME -->" and "<!-- end -->"."""
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from . import chart
from .cases import SCOPES, Scope
from .contenders import TITLES
from .results import Part, Results, digits, footnote, ratio, size_name, table, unit_of
from .scripted import fill_block
from .scripted_cases import SCRIPTED_CASES

PAGES = ("README.md", "docs/benchmarks.md")
BLOCK = re.compile(r"(<!-- compare: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
SCOPE_TITLES = {"tcp": "TCP", "shm": "shm"}
LATENCY, RATE, BANDWIDTH = chart.COLUMNS

YARDSTICK = {
    LATENCY: "latency, 8 B",
    RATE: "rate, 8 B",
    "rate_1KiB_messages_per_s": "rate, 1 KiB",
    "bandwidth_64KiB_bytes_per_s": "bandwidth, 64 KiB",
    BANDWIDTH: "bandwidth, 1 MiB",
}

HEADLINE: list[tuple[Scope, str, list[str]]] = [
    ("tcp", "", ["weft", "weft-aegis", "weft-off", "zeromq-curve", "weft-ompi4", "weft-ompi4-off"]),
    ("shm", ", on one host", ["weft", "weft-two-copies", "weft-ompi4"]),
]
LIMITS = (("weft", "bare-socket-gcm"), ("weft-ompi4", "bare-socket-gcm"),
          ("weft-off", "bare-socket"))

Row = tuple[str, str, str]  # case, figure, title
RATES: list[Row] = [
    (case, f"{size} messages_per_s", f"{size_name(size)}, {window} in flight")
    for case, window in (("rate", "64"), ("deep-rate", "4,096")) for size in (8, 1024)]
REQUESTS: list[Row] = [
    ("rpc", "64 median_us", "one client, 64 B: round trip"),
    ("rpc", "64 p99_us", "its 99th percentile"),
    ("rpc", "4096 median_us", "one client, 4 KiB: round trip"),
    ("rpc-64", "64 requests_per_s", "64 clients, 64 B: requests"),
    ("rpc-64", "64 p99_us", "their round trip, 99th percentile"),
]
# Like against like: the scope, weft's contender, ZeroMQ's, and a title.
REQUEST_PAIRS: list[tuple[Scope, str, str, str]] = [
    ("tcp", "weft", "zeromq-curve", "encrypted"),
    ("tcp", "weft-off", "zeromq", "plain"),
    ("shm", "weft", "zeromq", "one host"),
]
HARD_CASES: list[Row] = [
    ("compute", "single median_us", "one send, then computation"),
    ("compute", "single_after_burst median_us", "the same after a burst"),
    ("compute", "burst median_us", "20 sends, then computation"),
    ("compute", "blocking_burst median_us", "the same, blocking"),
    ("duplex", "8 exchange_us", "both ways, one exchange of 8 B"),
    ("duplex", "65536 exchange_us", "both ways, one of 64 KiB"),
    ("duplex", "8 messages_per_s", "both ways, streams of 8 B"),
    ("duplex", "1048576 bytes_per_s", "both ways, streams of 1 MiB"),
    ("incast", "8 messages_per_s", "8 senders to one, 8 B"),
    ("incast", "65536 bytes_per_s", "8 senders to one, 64 KiB"),
    ("incast", "1048576 bytes_per_s", "8 senders to one, 1 MiB"),
    ("ring", "hop_us", "8 ranks on 2 cores, a token's hop"),
    ("ring", "step_us", "8 ranks on 2 cores, a step"),
    ("ring", "working_step_us", "the same with 100 µs of work"),
    ("threads", "4 round_trip_us", "4 threads, a round trip"),
    ("threads", "4 messages_per_s", "4 threads, blocking sends"),
]
SIZES: list[Row] = [
    ("sweep", f"{size} {field}", f"{title}, {size_name(size)}")
    for field, title, powers in (("latency_us", "latency", (0, 10, 13, 15, 17, 20, 24)),
                                 ("bytes_per_s", "bandwidth", (10, 13, 15, 17, 20, 24)))
    for size in (1 << power for power in powers)]
PROGRAMS: list[Row] = [
    ("hpcc", "random_access_ms", "HPCC, random access"),
    ("hpcc", "fft_ms", "HPCC, FFT"),
    ("hpcc", "transpose_ms", "HPCC, transpose"),
    ("hpcc", "linpack_ms", "HPCC, Linpack"),
    ("lammps", "steps_ms", "LAMMPS"),
    ("gromacs", "steps_ms", "GROMACS"),
]


def cases_of(rows: Iterable[Row]) -> set[str]:
    return {row[0] for row in rows}


def number(value: float | None) -> str:
    return digits(value) if value else ""


def yardstick(part: Part) -> str:
    def cell(name: str, figure: str) -> str:
        value = part.value(name, figure)
        against = ratio(value, part.best_rival(figure)) if name.startswith("weft") else ""
        return number(value) + (f" ({against})" if against else "")

    rows = [[TITLES[name], *(cell(name, figure) for figure in YARDSTICK)]
            for name in part.contenders()]
    note = footnote([part])
    rows += [[f"{TITLES[name]} ÷ {TITLES[limit]}",
              *(ratio(part.value(name, figure), part.value(limit, figure)) for figure in YARDSTICK)]
             for name, limit in LIMITS if limit in part.samples]
    if "bare-socket" in part.samples:
        epoll, copied, spliced = (number(part.value("bare-socket", figure)) for figure in (
            "latency_8B_epoll_us", "bandwidth_1MiB_copied_bytes_per_s",
            "bandwidth_1MiB_spliced_bytes_per_s"))
        note += (f" The bare socket takes {epoll} µs if it spins on epoll. Its bandwidth is each\n"
                 f"round's better of copying ({copied} GB/s) and splicing ({spliced} GB/s).")
    heads = [f"{title} ({unit_of(figure).name})" for figure, title in YARDSTICK.items()]
    return table(["", *heads], rows) + note


def side_by_side(results: Results, rival: str, rows: Sequence[Row], weft: str = "weft") -> str:
    def cells(part: Part, figure: str) -> list[str]:
        ours, theirs = part.value(weft, figure), part.value(rival, figure)
        plain = [ratio(part.value(f"{weft}-off", figure), theirs)] * has_plain(part)
        return [number(ours), number(theirs), ratio(ours, theirs), *plain]

    def has_plain(part: Part) -> bool:
        return f"{weft}-off" in part.samples

    heads = [head for scope in SCOPES
             for head in (f"{SCOPE_TITLES[scope]}: {TITLES[weft]}", TITLES[rival], "ratio",
                          *["with `off`"] * has_plain(results[scope, rows[0][0]]))]
    return table(["", *heads], [
        [f"{title} ({unit_of(figure).name})",
         *(cell for scope in SCOPES for cell in cells(results[scope, case], figure))]
        for case, figure, title in rows
    ]) + footnote([results[scope, case] for scope in SCOPES for case in cases_of(rows)])


def requests(results: Results) -> str:
    def cells(case: str, figure: str) -> Iterable[str]:
        for scope, weft, zeromq, _ in REQUEST_PAIRS:
            ours, theirs = (results[scope, case].value(name, figure) for name in (weft, zeromq))
            yield from (number(ours), number(theirs), ratio(ours, theirs))

    heads = [head for *_, title in REQUEST_PAIRS for head in (f"{title}: weft", "ZeroMQ", "ratio")]
    return table(["", *heads], [
        [f"{title} ({unit_of(figure).name})", *cells(case, figure)]
        for case, figure, title in REQUESTS
    ]) + footnote([results[scope, case] for scope in SCOPES for case in cases_of(REQUESTS)])


def steps(results: Results) -> str:
    parts = [results[scope, "sweep"] for scope in SCOPES]
    return table(["worst step", "in latency", "in bandwidth"], [
        [f"{SCOPE_TITLES[scope]}: {TITLES[name]}",
         *(part.worst_step(name, step) for step in ("latency_step", "bandwidth_step"))]
        for scope, part in zip(SCOPES, parts) for name in part.contenders()]) + footnote(parts)


def setup(results: Results) -> str:
    parts = [results[scope, case] for scope in SCOPES for case in ("yardstick", "rate")]
    libraries = sorted({library for part in parts for library in part.versions})
    return textwrap.fill(f"Measured on {parts[0].machine}, with {', '.join(libraries)}.", 100)


def headline(results: Results) -> str:
    rows = [[TITLES[name] + where,
             *(ratio(part.value(name, figure), part.best_rival(figure))
               for figure in chart.COLUMNS)]
            for scope, where, names in HEADLINE for part in [results[scope, "yardstick"]]
            for name in names]
    return table(["as a multiple of the best MPI's", "latency, 8 B (less is better)",
                  "message rate, 8 B", "bandwidth, 1 MiB"], rows)


# The cases that each block is made of, in both scopes, and what writes it.
BLOCKS: dict[str, tuple[set[str], Callable[[Results], str]]] = {
    "headline": ({"yardstick"}, headline),
    "setup": ({"yardstick", "rate"}, setup),
    "tcp": ({"yardstick"}, lambda results: yardstick(results["tcp", "yardstick"])),
    "shm": ({"yardstick"}, lambda results: yardstick(results["shm", "yardstick"])),
    "zeromq": (cases_of(RATES), lambda results: side_by_side(results, "zeromq", RATES)),
    "rpc": (cases_of(REQUESTS), requests),
    "hard-cases": (cases_of(HARD_CASES),
                   lambda results: side_by_side(results, "ompi5", HARD_CASES)),
    "sizes": (cases_of(SIZES), lambda results: side_by_side(results, "ompi5", SIZES)),
    "programs": (cases_of(PROGRAMS),
                 lambda results: side_by_side(results, "ompi4", PROGRAMS, "weft-ompi4")),
    "steps": ({"sweep"}, steps),
}


def publish(results: Results, root: Path) -> list[str]:
    """Returns the blocks that stay as they are, because `results` lacks a part of them."""
    written = {name: write(results) for name, (cases, write) in BLOCKS.items()
               if all((scope, case) in results for scope in SCOPES for case in cases)}
    scripted = {name: case for case in SCRIPTED_CASES.values() for name in case.tables}
    written |= {name: fill_block(case.tables[name], results[None, case.name])
                for name, case in scripted.items() if (None, case.name) in results}
    stale = [name for name in (*BLOCKS, *scripted) if name not in written]

    def rewrite(block: re.Match[str]) -> str:
        return block[0] if block[2] in stale else f"{block[1]}{written[block[2]]}\n{block[3]}"

    for page in (root / name for name in PAGES):
        page.write_text(BLOCK.sub(rewrite, page.read_text()))
    if "headline" not in stale:
        (root / "docs/speed.svg").write_text(
            chart.draw([results[scope, "yardstick"] for scope in SCOPES]))
    return stale
