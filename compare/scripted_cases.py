"""The cases that run the tests' own measuring programs: their commands, figures and tables."""
from functools import partial

from .cases import CASES
from .contenders import TITLES, Command, mpi_launcher, mpi_of, placement
from .programs import Programs
from .scripted import Run, ScriptedCase

COMMAND = ("tools/weft",)
MEASURE = "tests/reach/measure"
PINNED = """sh -c 'exec taskset -c "$WEFT_RANK" "$@"' pin"""


def packages(**titles: str) -> str:
    """A command that prints the versions of Debian's packages. In their names, _ stands for -."""
    return "; ".join(f"dpkg-query -Wf '{title} ${{source:Upstream-Version}}\\n' "
                     + package.replace("_", "-") for package, title in titles.items())


PYTHON_STEPS = {
    "reduce_8B": "all-reduce of 8 B, beside Gloo",
    "reduce_64KiB": "all-reduce of 64 KiB, beside Gloo",
    "reduce_16MiB": "all-reduce of 16 MiB, beside Gloo",
    "training": "a training step, beside Gloo",
    "blocking": "round trip of 8 B, beside pyzmq",
    "asyncio": "the same under asyncio",
}
PYTHON = ScriptedCase(
    "python",
    {"job": Run('OMP_NUM_THREADS=1 tests/torch/job "h1 h2" "$PYTHON" -Bm compare.python_speed',
                [f"^{step} <{step}_other> <{step}> <{step}_off>$" for step in PYTHON_STEPS])},
    {"python": ["time (µs) | weft | the other | ratio | with `off`", *(
        f"{title} | <job {step}> | <job {step}_other> | <job {step} / job {step}_other> | "
        f"<job {step}_off / job {step}_other>" for step, title in PYTHON_STEPS.items())]},
    versions='"$PYTHON" -Bm compare.python_speed --versions', needs_torch=True)


def mpi_startup(name: str, programs: Programs) -> Command:
    pair = CASES["yardstick"]
    return [*mpi_launcher(name, "tcp", pair, programs), *placement("tcp", pair),
            programs.mpi_startup(mpi_of(name))]


STARTED = ("ompi4", "ompi5", "mpich")
STARTERS = tuple(name for mpi in STARTED for name in (f"weft-{mpi}", mpi))
STARTUP = ScriptedCase(
    "startup",
    {name: Run(partial(mpi_startup, name), ["^init <init> ms", "^memory <memory> MiB"])
     for name in STARTERS},
    {"startup": [
        "| `MPI_Init` on weft (ms) | without | ratio | resident on weft (MiB) | without | ratio",
        *(TITLES[mpi] + "".join(
            f" | <weft-{mpi} {figure}> | <{mpi} {figure}> | <weft-{mpi} {figure} / {mpi} {figure}>"
            for figure in ("init", "memory")) for mpi in STARTED)]},
    contenders=STARTERS)

ALL_TO_ALL = ["alltoall_first <first> s", "alltoall_warm <second> s",
              "<resident> KiB resident and <share> KiB proportional"]
ALL_TO_ALL_HEADS = ("first all-to-all (s) | second (ms) | resident memory a rank (MiB) | "
                    "with shared pages divided among the ranks")
WAYS = {"weft": "`weft bench alltoall`", "ompi-weft": "Open MPI 4 on weft",
        "ompi-tcp": "Open MPI 4"}
CROWD_TARGETS = (*COMMAND, "tests/reach/liblinger.so")


def all_to_all_row(way: str) -> str:
    return (f"{WAYS[way]} | <{way} first> | <{way} second / 1e-3> | <{way} resident / 1024> | "
            f"<{way} share / 1024>")


ALL_TO_ALL_96 = ScriptedCase(
    "alltoall-96", {way: Run(f"{MEASURE} crowd 32 {way}", ALL_TO_ALL) for way in WAYS},
    {"alltoall-96": [
        f"32 ranks a host | {ALL_TO_ALL_HEADS}", *map(all_to_all_row, WAYS),
        "Open MPI 4 on weft ÷ Open MPI 4" + "".join(
            f" | <ompi-weft {figure} / ompi-tcp {figure}>"
            for figure in ("first", "second", "resident", "share"))]},
    most_rounds=3, patience_s=120,
    targets=(*CROWD_TARGETS, "tests/mpi/mpi_yardstick", "adapters/ompi/ompi4/mca_btl_weft.so",
             "adapters/ompi/ompi4/mca_osc_weft.so"))

ALL_TO_ALL_378 = ScriptedCase(
    "alltoall-378", {"weft": Run(f"{MEASURE} crowd 126 weft", ALL_TO_ALL)},
    {"alltoall-378": [f"126 ranks a host | {ALL_TO_ALL_HEADS}", all_to_all_row("weft")]},
    most_rounds=3, patience_s=240, targets=CROWD_TARGETS)

JOINERS = (100, 1000)
JOIN = ScriptedCase(
    "join",
    {f"join-{ranks}": Run(f"{MEASURE} join {ranks}", [f"^{ranks} ranks .* joined <ms> ms later"])
     for ranks in JOINERS},
    {"join": ["ranks | from the last one's start until all have joined (ms)",
              *(f"{ranks:,} | <join-{ranks} ms>" for ranks in JOINERS)]},
    most_rounds=3, patience_s=180, targets=(*COMMAND, "tests/reach/join_time"))

GATEWAY = ScriptedCase(
    "gateway",
    {"relay": Run(f"{MEASURE} relay", ["^gateway <gateway> GB/s", "^socat <socat> GB/s",
                                       "^socat-256K <large> GB/s"])},
    {"gateway": [
        "through | GB/s | the gateway's ratio",
        "the gateway | <relay gateway> |",
        "socat | <relay socat> | <relay gateway / relay socat>",
        "socat with buffers of 256 KiB | <relay large> | <relay gateway / relay large>"]},
    targets=COMMAND)

CARD_RATES = {"one": [1000], "equal": [1000, 1000], "quarter": [1500, 500], "tenth": [1800, 200]}
CARDS = ScriptedCase(
    "cards",
    {name: Run(f"{MEASURE} cards {' '.join(map(str, rates))}",
               ["^<bytes> B/s, and eth1 carried <share>%"]) for name, rates in CARD_RATES.items()},
    {"cards": [
        "the cards' rates (Mbit/s) | MB/s | ratio to the first row | the second card's share (%)",
        *(f"{' and '.join(f'{rate:,}' for rate in rates)} | <{name} bytes / 1e6> | "
          f"<{name} bytes / one bytes> | <{name} share>" for name, rates in CARD_RATES.items())]},
    most_rounds=3, targets=COMMAND)

MIXED = ScriptedCase(
    "mixed",
    {name: Run(f'netlab-job {setting} "h1 h2" {PINNED} "$WEFT" bench mixed --seconds 0.5 --json',
               ['"median_us": <median>', '"p99_us": <p99>', '"bytes_per_s": <bytes>'])
     for name, setting in (("weft", ""), ("weft-off", "WEFT_ENCRYPTION=off"))},
    {"mixed": ["| round trip of 8 B (µs) | its 99th percentile (µs) | the stream (GB/s)", *(
        f"{TITLES[name]} | <{name} median> | <{name} p99> | <{name} bytes / 1e9>"
        for name in ("weft", "weft-off"))]})

STALL, DEATH = "the longest stall was <s> s", "was reported within <ms> ms"
RECOVERY = ScriptedCase(
    "recovery",
    {"resets": Run("tests/network/recovery.sh soak_outlives_many_resets", [STALL]),
     "rail": Run("tests/network/recovery.sh rail_failure_scenario_passes", [STALL]),
     "killed": Run("tests/network/recovery.sh a_killed_peer_is_told_from_a_silent_one", [DEATH]),
     "relayed": Run("tests/reach/relay.sh killed_peer_behind_nat_and_a_gateway_is_lost_at_once",
                    [DEATH])},
    {"recovery": [
        "| ms",
        "the longest stall of three ranks, while sessions resume 100 times | <resets s / 1e-3>",
        "the longest stall when one of two networks stops passing packets | <rail s / 1e-3>",
        "from a peer's SIGKILL to the error, over TCP on one host | <killed ms>",
        "the same, behind NAT and a gateway | <relayed ms>"]},
    most_rounds=3, patience_s=90, targets=COMMAND)

CLIENT_COUNTS = (200, 2000, 6000, 10000)
CLIENTS = ScriptedCase(
    "clients",
    {provider: Run(
        f'WEFT_PROVIDERS={provider} "$BUILD/tests/service/crowd" --provider={provider} '
        '--patience=150 "ten_*" 2>&1',
        [f"after +{count} clients: memory <memory{count}> B, resident <resident{count}> KiB, "
         f".* <time{count}> us of processor" for count in CLIENT_COUNTS])
     for provider in ("tcp", "shm")},
    {"clients": ["after so many clients" + "".join(f" | {count:,}" for count in CLIENT_COUNTS), *(
        f"{name}: {title}" + "".join(f" | <{name.lower()} {figure}{count}{scale}>"
                                     for count in CLIENT_COUNTS)
        for name in ("TCP", "shm") for title, figure, scale in (
            ("memory (KiB)", "memory", " / 1024"), ("resident (KiB)", "resident", ""),
            ("processor time for each recent client (µs)", "time", "")))]},
    most_rounds=3, patience_s=310, targets=("tests/service/crowd",))

MEMORY = ScriptedCase(
    "memory",
    {"pair": Run('WEFT_PROVIDERS=tcp "$WEFT" run -n 2 "$WEFT" bench memory --json', [
        f'"{field}": <{field}>' for field in (
            "endpoint_resident_bytes", "process_resident_bytes", "peer_heap_bytes",
            "peer_malloc_bytes", "small_messages", "small_message_allocations")]),
     # A size above the test's limit is still a figure.
     "simulated": Run('"$BUILD/tests/simulator/multitude" 100000 || true',
                      ["idle peers holds <idle> bytes", "unused peers holds <unused> bytes"]),
     "host": Run('"$WEFT" run -n 126 "$BUILD/tests/shm/idle_peers"',
                 ["^latency_before <before> us", "^latency_after <after> us",
                  "^shared_touched <touched> KiB"]),
     **{provider: Run(f'WEFT_PROVIDERS={provider} "$WEFT" run -n {ranks} "$WEFT" bench idle '
                      "--seconds 2 --json", ['"cpu_percent": <percent>'])
        for provider, ranks in (("tcp", 2), ("shm", 5))}},
    {"memory": [
        "| median",
        "an idle endpoint, resident (KiB) | <pair endpoint_resident_bytes / 1024>",
        "its whole process (KiB) | <pair process_resident_bytes / 1024>",
        "an idle connected peer (B) | <pair peer_heap_bytes>",
        "the same with malloc's overhead (B) | <pair peer_malloc_bytes>",
        "allocations for <pair small_messages> short messages | <pair small_message_allocations>",
        "each of 100,000 simulated peers, connected and idle (B) | <simulated idle>",
        "the same, never used (B) | <simulated unused>",
        "shared memory touched for each of 126 ranks, after an all-to-all (KiB) | <host touched>",
        "one pair's latency for 8 B, before that all-to-all (µs) | <host before>",
        "the same afterwards, with 124 more peers connected (µs) | <host after>",
        "a rank that waits, over TCP (% of a core) | <tcp percent>",
        "the busiest of five that wait, on one host (% of a core) | <shm percent>"]},
    most_rounds=3, patience_s=120, targets=("tests/simulator/multitude", "tests/shm/idle_peers"))

INSTRUCTIONS = ScriptedCase(
    "instructions",
    {"shm": Run('WEFT_PROVIDERS=shm tests/shm/instructions.sh "$BUILD/tests/shm/messages"',
                [f"^# {kind}: <{kind}> instructions" for kind in ("active", "tagged", "none")])},
    {"instructions": [
        "libweft's instructions | sender and receiver together",
        "an active message of 8 bytes | <shm active>",
        "a tagged message of 8 bytes, with its receive and its event | <shm tagged>",
        "a poll that finds nothing | <shm none>"]},
    most_rounds=3, targets=("tests/shm/messages",))

WAITING = {
    "posted_exact": "receives with exact tags",
    "posted_masked": "receives with masks",
    "posted_any_peer": "receives from any peer",
    "unexpected_exact": "messages, taken by an exact tag",
    "unexpected_masked": "messages, taken by a mask",
    "unexpected_any_peer": "messages, taken from any peer",
}
MATCHING = ScriptedCase(
    "matching",
    {"weft": Run('"$WEFT" run -n 1 "$WEFT" bench matching --json', [
        rf'"{pattern}",\s+"waiting": {count},[^}}]*"median_ns": <{pattern}{count}>'
        for pattern in WAITING for count in (10, 100000)])},
    {"matching": ["what waits | 10 of them (ns) | 100,000 (ns)", *(
        f"{title} | <weft {pattern}10> | <weft {pattern}100000>"
        for pattern, title in WAITING.items())]})

BESIDE_PINGPONG = ["^latency_us: weft <weft>, fi_pingpong <pingpong>,"]
PINGPONG_HEADS = "mean latency of 8 B (µs) | weft | `fi_pingpong` | ratio"
PINGPONG_CELLS = "<ofi weft> | <ofi pingpong> | <ofi weft / ofi pingpong>"
OFI = ScriptedCase(
    "ofi",
    {"ofi": Run("""ROUNDS=1 tests/ofi/compare "$WEFT" 'tcp;ofi_rxm' 5000""", BESIDE_PINGPONG)},
    {"ofi-tcp": [PINGPONG_HEADS, f"`tcp;ofi_rxm` between two hosts | {PINGPONG_CELLS}"]},
    versions=packages(libfabric_bin="libfabric"))

BESIDE_VERBS = {"uncached": "weft with `registration_cache=0`",
                "ucx": "`ucx_perftest -t tag_bw`",
                "perftest": "`ib_write_bw`, which matches nothing and reuses one key"}
REGISTERED = {256: "256 KiB", 2048: "2 MiB", 16384: "16 MiB"}
SOFT_ROCE = ScriptedCase(
    "soft-roce",
    {"verbs": Run('ROUNDS=1 FIGURES=message tests/verbs/compare.sh "$WEFT" rxe0 rxe1',
                  [f"^message_MiB_per_s {name} <{name}>$" for name in ("weft", *BESIDE_VERBS)]),
     "cache": Run('"$BUILD/tests/verbs/registering" rxe0', [
         f"^{size} KiB: <cached{size}> us cached, <uncached{size}> us" for size in REGISTERED]),
     "ofi": Run("""ROUNDS=1 tests/ofi/compare "$WEFT" 'verbs;ofi_rxm' 1000""", BESIDE_PINGPONG),
     "doctor": Run('tests/doctor/dead-port "$WEFT"', [
         "^working took <working> ms",
         r"(?s)^== rxe0 .*Nothing passes over verbs on rxe0\b.*^silent took <silent> ms",
         r"(?s)^== rxe2 .*Nothing passes over verbs on rxe2\b.*^no_arp took <no_arp> ms"])},
    {"verbs": ["messages of 128 KiB | MiB/s | weft's ratio", "weft | <verbs weft> |", *(
        f"{title} | <verbs {name}> | <verbs weft / verbs {name}>"
        for name, title in BESIDE_VERBS.items())],
     "registration": ["buffer | cached (µs) | uncached (µs) | ratio", *(
         f"{title} | <cache cached{size}> | <cache uncached{size}> | "
         f"<cache cached{size} / cache uncached{size}>" for size, title in REGISTERED.items())],
     "ofi-verbs": [PINGPONG_HEADS, f"`verbs;ofi_rxm` within one device | {PINGPONG_CELLS}"],
     "dead-port": ["ports | `weft doctor` takes (s)",
                   "all work | <doctor working / 1000>",
                   "one has just gone silent | <doctor silent / 1000>",
                   "one is active, but does not answer ARP | <doctor no_arp / 1000>"]},
    most_rounds=3, patience_s=150, targets=("tests/verbs/registering",), is_in_vm=True,
    versions=packages(libfabric_bin="libfabric", ucx_utils="UCX"))

SCRIPTED_CASES = {case.name: case for case in (
    PYTHON, STARTUP, GATEWAY, CARDS, MIXED, RECOVERY, CLIENTS, MEMORY, INSTRUCTIONS, MATCHING, OFI,
    SOFT_ROCE, JOIN, ALL_TO_ALL_96, ALL_TO_ALL_378)}
