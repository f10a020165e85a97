"""Who is compared, and the command that runs a case for each in a lab of two hosts."""
import re
import secrets
from pathlib import Path

from .applications import APPLICATIONS
from .cases import DEBIAN_MPI, Case, Scope
from .programs import ROOT, Programs, run

TITLES = {
    "weft": "weft",
    "weft-aegis": "weft with AEGIS",
    "weft-off": "weft, encryption=off",
    "weft-two-copies": "weft, shm_single_copy=off",
    "weft-ompi4": "Open MPI 4 on weft",
    "weft-ompi4-off": "Open MPI 4 on weft, encryption=off",
    "weft-ompi5": "Open MPI 5 on weft",
    "weft-ompi5-ofi": "Open MPI 5 on weft by libfabric",
    "weft-mpich": "MPICH on weft",
    "weft-impi": "Intel MPI on weft",
    "ompi4": "Open MPI 4",
    "ompi5": "Open MPI 5",
    "ompi5-ucx": "Open MPI 5 on UCX",
    "ompi5-ofi": "Open MPI 5 on libfabric",
    "mpich": "MPICH",
    "impi": "Intel MPI",
    "zeromq": "ZeroMQ",
    "zeromq-curve": "ZeroMQ with CURVE",
    "bare-socket-gcm": "bare socket with AES-128-GCM",
    "bare-socket": "bare socket",
}
Command = list[str | Path]

# Rank 0 has core 0, and all others core 1.
PIN = 'exec taskset -c $((${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$WEFT_RANK}} > 0)) "$@"'
ADAPTERS = {"weft-ompi4": "openmpi/mca_btl_weft.so", "weft-ompi5": "openmpi5/mca_btl_weft.so"}
ON_WEFT = 'PATH=$0:$PATH && eval "$("$1" mpi-env)" && shift && exec "$@"'
BARE_SOCKET = ('netlab-on h2 taskset -c 1 "$0" serve 10.77.0.2 7000 "$@" & '
               'netlab-on h1 taskset -c 0 "$0" drive 10.77.0.2 7000 "$@"')


def is_rival(name: str) -> bool:
    """A bare socket is a limit, not a library, and CURVE stands among MPIs only as a reference."""
    return not name.startswith(("weft", "bare-socket", "zeromq-curve"))


def can_run(name: str, scope: Scope, case: Case) -> bool:
    if name.endswith(("-off", "-aegis")):
        return scope == "tcp" and can_run(name.rsplit("-", 1)[0], scope, case)
    if name == "weft-two-copies":
        return scope == "shm" and can_run("weft", scope, case)
    if case.name in APPLICATIONS:
        return name in DEBIAN_MPI
    if case.arguments.startswith("rpc"):
        return name in ("weft", "zeromq") or (name, scope) == ("zeromq-curve", "tcp")
    if name == "zeromq":
        return case.arguments.startswith("rate")
    if name.startswith(("bare-socket", "zeromq-curve")):
        return scope == "tcp" and case.name == "yardstick"
    return scope == "tcp" or name not in ("ompi5-ofi", "weft-mpich", "weft-impi")


def mpi_of(name: str) -> str:
    return name.removeprefix("weft-").split("-")[0]


def slots(scope: Scope, case: Case) -> dict[str, int]:
    return dict(zip(("h1", "h2"), case.ranks)) if scope == "tcp" else {"h1": sum(case.ranks)}


def placement(scope: Scope, case: Case) -> Command:
    """What stands before the program, in each rank."""
    # Ranks that share a host must still use TCP.
    has_neighbours = scope == "tcp" and (case.is_crowded or max(case.ranks) > 1)
    only_tcp = ["WEFT_PROVIDERS=tcp", "MPIR_CVAR_NOLOCAL=1"] if has_neighbours else []
    if not case.is_crowded:
        return ["env", *only_tcp, "sh", "-c", PIN, "pin"]
    # Open MPI yields only if it knows of the crowd.
    return ["env", "OMPI_MCA_mpi_yield_when_idle=1", *only_tcp, "taskset", "-c", "0,1"]


def own_transport(name: str, tcp: bool) -> list[str]:
    ob1 = "--mca pml ob1 --mca btl self,"
    ucx = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=self,"
    return {
        "ompi4": ob1 + ("tcp" if tcp else "vader"),
        "ompi5": ob1 + ("tcp" if tcp else "sm"),
        "ompi5-ucx": ucx + ("tcp -x UCX_NET_DEVICES=eth0" if tcp else "sm"),
        "ompi5-ofi": "--mca pml cm --mca mtl ofi --mca btl self "
                     "--mca mtl_ofi_provider_include tcp -x FI_PROVIDER=tcp",
        "mpich": "-genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER tcp",
        "impi": "-genv FI_PROVIDER tcp",
    }[name].split()


def mpirun(mpi: str, hosts: dict[str, int], programs: Programs) -> Command:
    prefix, ranks = programs.peer(mpi), str(sum(hosts.values()))
    listed = ",".join(f"{host}:{count}" for host, count in hosts.items())
    if mpi == "ompi4":
        return ["mpirun.openmpi", "--bind-to", "none", "-H", listed]
    if mpi == "ompi5":
        return [prefix / "bin/mpirun", "--prefix", prefix, "--bind-to", "none", "-H", listed]
    if mpi == "mpich":
        return [prefix / "bin/mpiexec", "-n", ranks, "-hosts", listed]
    machines = programs.work / f"machines-{listed}"  # Intel MPI's -hosts ignores the counts
    machines.write_text(listed.replace(",", "\n") + "\n")
    return [prefix / "bin/mpiexec", "-bootstrap", "rsh", "-bootstrap-exec",
            ROOT / "tests/lab/netlab-ssh", "-localhost", "10.77.0.254", "-n", ranks,
            "-machinefile", machines]


def mpi_launcher(name: str, scope: Scope, case: Case, programs: Programs) -> Command:
    """On weft, an MPI has only what `weft mpi-env` sets."""
    mpi = mpi_of(name)
    prefix, launcher = programs.peer(mpi), mpirun(mpi, slots(scope, case), programs)
    activate: Command = ["env", f"I_MPI_ROOT={prefix}", f"FI_PROVIDER_PATH={prefix}/lib",
                         "I_MPI_PIN=0"] if mpi == "impi" else []
    if is_rival(name):
        return [*activate, *launcher, *own_transport(name, scope == "tcp")]
    weft = programs.weft_with(ADAPTERS.get(name, "libfabric/libweft-fi.so"))
    folder = Path("/usr/bin") if mpi == "ompi4" else prefix / "bin"
    return [*activate, "sh", "-c", ON_WEFT, folder, weft, *launcher]


def command(name: str, scope: Scope, case: Case, programs: Programs) -> Command:
    place, arguments = placement(scope, case), [*case.arguments.split(), "--json"]
    hosts = " ".join(host for host, count in slots(scope, case).items() for _ in range(count))
    if name.endswith("-off"):
        name, place = name.removesuffix("-off"), ["env", "WEFT_ENCRYPTION=off", *place]
    if name == "weft-two-copies":
        name, place = "weft", ["env", "WEFT_SHM_SINGLE_COPY=off", *place]
    if name.startswith("bare-socket"):
        sealed = ["sealed"] if name.endswith("-gcm") else []
        return ["sh", "-c", BARE_SOCKET, programs.tcp_limit(), *sealed]
    if name in ("weft", "weft-aegis"):
        prefix = programs.weft if name == "weft" else programs.work / name
        return ["netlab-job", hosts, *place, prefix / "bin/weft", "bench", *arguments]
    if name.startswith("zeromq"):
        address = "tcp://10.77.0.1:7000" if scope == "tcp" else "ipc://@compare"
        curve = [f"ZMQ_CURVE_SECRET={secrets.token_hex(20)}"] if name.endswith("-curve") else []
        return ["env", f"ZMQ_ADDRESS={address}", *curve, "netlab-job", hosts, *place,
                programs.zeromq_bench(), *arguments]
    launcher = mpi_launcher(name, scope, case, programs)
    if application := APPLICATIONS.get(case.name):
        return [*launcher, *place, "env", "-C", application.folder(programs.work),
                *application.command.split()]
    if case.name == "yardstick":
        return [*launcher, *place, programs.mpi_yardstick(mpi_of(name)), "pair"]
    return [*launcher, *place, programs.mpi_bench(mpi_of(name)), *arguments]


def versions(name: str, programs: Programs) -> list[str]:
    """Of the libraries that a contender is made of, like "UCX 1.19.0"."""
    if name.startswith("bare-socket") or name.endswith(("-off", "-aegis", "-two-copies")):
        return []
    if name == "weft":
        asked = {"weft": run(programs.weft / "bin/weft", "--version"),
                 "OpenSSL": run("pkg-config", "--modversion", "libssl")}
    elif name.startswith("zeromq"):
        asked = {"ZeroMQ": run("pkg-config", "--modversion", "libzmq")}
    elif mpi_of(name) == "ompi4":
        asked = {"Open MPI": run("pkg-config", "--modversion", "ompi-c")}
    else:
        titles = {"openmpi": "Open MPI", "mpich": "MPICH", "impi_rt": "Intel MPI", "ucx": "UCX",
                  "libfabric": "libfabric"}
        records = programs.peer(mpi_of(name)) / "conda-meta"
        asked = {title: record.name for package, title in titles.items()
                 for record in records.glob(f"{package}-[0-9]*.json")}
    return [f"{title} {number[0]}" for title, text in asked.items()
            if (number := re.search(r"\d+(\.\d+)+", text))]
