"""Fetches and builds what is compared. Each thing is made on first use, and kept."""
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONDA_PACKAGES = {"ompi5": ["openmpi=5", "ucx", "libfabric"], "mpich": ["mpich"],
                  "impi": ["impi_rt"]}

# `weft bench` without bench/transport.c and the benchmarks that call weft directly.
PORTABLE = ["tools/bench.c", "tools/options.c"] + [f"bench/{name}.c" for name in (
    "alltoall benchmarks collective compute duplex incast messages payload progress report ring "
    "support sweep threads window workload yardstick").split()]


def run(*command: str | Path) -> str:
    if not shutil.which(command[0]):
        sys.exit(f"compare: {command[0]} is not installed")
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}compare: {command[0]} failed with status {done.returncode}")
    return done.stdout


def fetch_peer(name: str, prefix: Path) -> None:
    if (prefix / "bin/mpiexec").exists():
        return
    if not shutil.which("micromamba"):
        sys.exit(f"compare: there is no MPI in {prefix}, and no micromamba to fetch it. Install "
                 "either, or use only the system's: --only weft,weft-ompi4,ompi4")
    print(f"compare: fetching {name} from conda-forge into {prefix}", file=sys.stderr)
    run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *CONDA_PACKAGES[name])


def configure(build: Path, *options: str) -> None:
    print(f"compare: building weft in {build}", file=sys.stderr)
    again = ["--reconfigure"] if (build / "build.ninja").exists() else []
    run("meson", "setup", *again, build, ROOT, *options)


def install_weft(work: Path, options: Sequence[str], name: str = "weft") -> Path:
    build, prefix = work / f"{name}-build", work / name
    configure(build, "-Dtests=disabled", f"--prefix={prefix}", *options)
    run("meson", "install", "-C", build)
    return prefix


def install_weft_with_aegis(work: Path, peers: Path) -> None:
    install_weft(work, run(ROOT / "tests/security/aegis-options", peers).splitlines(), "weft-aegis")


def ompi5_options(peers: Path) -> list[str]:
    printed = run(ROOT / "tests/mpi/ompi5-options", peers)
    return [line for line in printed.splitlines() if line.startswith("-D")]


@dataclass(frozen=True)
class Programs:
    work: Path
    peers: Path
    weft: Path

    def peer(self, name: str) -> Path:
        return self.peers / name

    def test_build(self) -> Path:
        return self.work / "tests-build"

    def build_tests(self, targets: Sequence[str]) -> None:
        configure(self.test_build(), "-Dtests=enabled")
        run("ninja", "-C", self.test_build(), *targets)

    def install_torch(self) -> None:
        print(f"compare: installing PyTorch and the wheel in {self.peer('torch')}", file=sys.stderr)
        run(ROOT / "tests/torch/install", self.peer("torch"))

    def weft_with(self, adapter: str) -> Path:
        """The command of an installation that has this adapter, and no other for the same MPI."""
        if not any(self.weft.rglob(adapter)):
            sys.exit(f"compare: there is no {adapter} under {self.weft}; choose others with --only")
        if adapter != "libfabric/libweft-fi.so":
            return self.weft / "bin/weft"
        copy = self.work / "weft-libfabric"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.weft, copy, symlinks=True, ignore=shutil.ignore_patterns("openmpi5"))
        return copy / "bin/weft"

    def compile(self, name: str, sources: Sequence[str], flags: Sequence[str] = ()) -> Path:
        program, paths = self.work / name, [ROOT / source for source in sources]
        newest = max(path.stat().st_mtime for path in [*paths, *ROOT.glob("bench/*.h")])
        if not program.exists() or program.stat().st_mtime < newest:
            run("cc", "-O2", "-w", "-D_GNU_SOURCE", *paths, *flags, "-o", program)
        return program

    def bench_over(self, name: str, sources: Sequence[str], flags: Sequence[str]) -> Path:
        return self.compile(f"bench-{name}", [*PORTABLE, *sources], [
            "-flto", "-DBENCH_OVER_PEER", f"-I{ROOT}/include", f"-I{ROOT}/bench", f"-I{ROOT}/lib",
            "-pthread", "-ljansson", *flags])

    def mpi_flags(self, mpi: str) -> list[str]:
        if mpi == "ompi4":
            return run("pkg-config", "--cflags", "--libs", "ompi-c").split()
        prefix = self.peer(mpi)
        headers = self.peer("mpich") if mpi == "impi" else prefix  # it keeps MPICH's interface
        return [f"-I{headers}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]

    def mpi_yardstick(self, mpi: str) -> Path:
        return self.compile(f"yardstick-{mpi}", ["tests/mpi/mpi_yardstick.c"], self.mpi_flags(mpi))

    def mpi_startup(self, mpi: str) -> Path:
        return self.compile(f"startup-{mpi}", ["tests/mpi/startup.c"], self.mpi_flags(mpi))

    def mpi_bench(self, mpi: str) -> Path:
        return self.bench_over(mpi, ["compare/mpi_transport.c"], self.mpi_flags(mpi))

    def zeromq_bench(self) -> Path:
        flags = run("pkg-config", "--cflags", "--libs", "libzmq").split()
        return self.bench_over("zeromq", ["compare/zmq_transport.c", "bench/rpc.c"],
                               ["-DBENCH_PEER_HAS_RPC", *flags])

    def tcp_limit(self) -> Path:
        return self.compile("tcp_limit", ["compare/tcp_limit.c"], ["-lcrypto"])
