"""Whole programs from Debian: each one's input, its command, and how its output is read."""
import hashlib
import math
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .programs import run

HPCC_EXAMPLE = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
WATER = "/usr/share/gromacs/top/spc216.gro"

MELT = """\
lattice fcc 0.8442
region cube block 0 6 0 6 0 6
create_box 1 cube
create_atoms 1 box
mass 1 1
velocity all create 1.5 1 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1 1
neigh_modify delay 0
fix 1 all nve
run 4000
print "answer $(pe:%.17g) $(ke:%.17g) $(press:%.17g)"
"""
TOPOLOGY = """\
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spc.itp"
[ system ]
water
[ molecules ]
SOL 432
"""
DYNAMICS = """\
nsteps = 1500
dt = 0.002
coulombtype = PME
rcoulomb = 0.8
rvdw = 0.8
gen-vel = yes
gen-seed = 1
"""


class BadOutput(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, float]
    answer: str  # the same in every correct run of two ranks


def find(pattern: str, text: str) -> str:
    if not (found := re.search(pattern, text, re.MULTILINE)):
        raise BadOutput(f'its output has no "{pattern}"')
    return found[1]


def text_of(output: Path) -> str:
    if not output.exists():
        raise BadOutput(f"it wrote no {output.name}")
    return output.read_text()


def prepare_hpcc(folder: Path) -> None:
    if not HPCC_EXAMPLE.exists():
        sys.exit(f"compare: there is no {HPCC_EXAMPLE}, from which HPCC's input is made")
    text = re.sub(r"(?m)^\d+(?= +Ps$)", "1", HPCC_EXAMPLE.read_text())
    (folder / "hpccinf.txt").write_text(re.sub(r"(?m)^\d+(?= +Ns$)", "1000", text))


def read_hpcc(folder: Path) -> Outcome:
    """HPCC seeds some inputs from the clock, and checks the results itself."""
    text = text_of(folder / "hpccoutf.txt")

    def number(name: str) -> float:
        return float(find(f"^{name}=(.*)", text))

    if number("Success") != 1 or number("MPIRandomAccess_Errors") or "FAILED" in text:
        raise BadOutput("HPCC's own checks failed")
    points = number("MPIFFT_N")
    seconds = {"random_access": number("MPIRandomAccess_time"),
               "fft": 5 * points * math.log2(points) / number("MPIFFT_Gflops") / 1e9,
               "transpose": number("PTRANS_time"), "linpack": number("HPL_time")}
    return Outcome({f"{name}_ms": 1e3 * time for name, time in seconds.items()}, "passed")


def prepare_lammps(folder: Path) -> None:
    (folder / "melt.in").write_text(MELT)


def read_lammps(folder: Path) -> Outcome:
    text = text_of(folder / "log.lammps")
    return Outcome({"steps_ms": 1e3 * float(find(r"^Loop time of (\S+) on 2 procs", text))},
                   find("^answer (.*)", text))


def prepare_gromacs(folder: Path) -> None:
    (folder / "topol.top").write_text(TOPOLOGY)
    (folder / "grompp.mdp").write_text(DYNAMICS)
    for step in f"genconf -f {WATER} -nbox 2 1 1 -o conf.gro", "grompp":
        run("env", "-C", folder, "gmx", *step.split())


def read_gromacs(folder: Path) -> Outcome:
    log, atoms = text_of(folder / "md.log"), text_of(folder / "confout.gro")
    return Outcome({"steps_ms": 1e3 * float(find(r"^ +Time: +\S+ +(\S+)", log))},
                   hashlib.sha256(atoms.encode()).hexdigest())


@dataclass(frozen=True)
class Application:
    package: str
    command: str
    prepare: Callable[[Path], None]  # writes the input into an empty folder
    read: Callable[[Path], Outcome]

    def folder(self, work: Path) -> Path:
        return work / self.package

    def set_up(self, work: Path) -> None:
        """Before each run, so that none can pass with the output of another."""
        if not shutil.which(program := self.command.split()[0]):
            sys.exit(f"compare: {program} is not installed; Debian has it in {self.package}")
        shutil.rmtree(self.folder(work), ignore_errors=True)
        self.folder(work).mkdir()
        self.prepare(self.folder(work))


APPLICATIONS = {application.package: application for application in [
    Application("hpcc", "hpcc", prepare_hpcc, read_hpcc),
    Application("lammps", "lmp -in melt.in -screen none", prepare_lammps, read_lammps),
    Application("gromacs", "gmx_mpi mdrun -ntomp 1 -pin off -reprod", prepare_gromacs,
                read_gromacs),
]}
