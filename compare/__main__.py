"""Runs weft and its peers in turns, in a lab of network namespaces, and prints for each figure the
median of the rounds.

Machines are noisy, so trust only ratios from one run. Needs root and two cores. Open MPI 5, MPICH
and Intel MPI are taken from the directory PEERS, or fetched from conda-forge with micromamba."""
import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import results
from .applications import APPLICATIONS
from .cases import CASES, SCOPES, Case, Scope
from .contenders import TITLES, can_run, command, mpi_of
from .measure import measure
from .programs import (CONDA_PACKAGES, ROOT, Programs, fetch_peer, install_weft,
                       install_weft_with_aegis, ompi5_options, run)
from .publish import publish
from .scripted import ScriptedCase, fill_block, measure_scripted, prepare_scripts
from .scripted_cases import SCRIPTED_CASES

ALL_CASES = [*CASES, *SCRIPTED_CASES]
EXAMPLES = f"""cases: {', '.join(CASES)}
cases with their own hosts and contenders: {', '.join(SCRIPTED_CASES)}
contenders: {', '.join(TITLES)}

examples:
  ./dev compare --scope shm --only weft,ompi4
  ./dev compare --cases ring,threads --rounds 3"""


def names_from(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(known) if text == "all" else [name.strip() for name in text.split(",")]
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f'no "{unknown[0]}"; there are {", ".join(known)}')
        return list(dict.fromkeys(names))
    return parse


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number')
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev compare", description=__doc__, epilog=EXAMPLES,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--scope", type=names_from(SCOPES), default="all", help="tcp or shm; by default both")
    add("--cases", type=names_from(ALL_CASES), metavar="NAMES", help="a list, or all (yardstick)")
    add("--only", type=names_from(TITLES), metavar="NAMES", help="a list of contenders, or all")
    add("--rounds", type=count, default=5, metavar="N", help="0 only builds (5)")
    add("--weft", type=Path, metavar="PREFIX", help="an installed weft; by default this tree's")
    add("--json", action="store_true", help="print every sample as JSON instead of tables")
    add("--publish", action="store_true", help="run all cases, and rewrite the docs' figures")
    options = parser.parse_args()
    if options.publish and options.only:
        parser.error("published figures have all their contenders, so leave out --only")
    options.cases = options.cases or (ALL_CASES if options.publish else ["yardstick"])
    return options


def prepare(weft: Path | None, contenders: set[str]) -> Programs:
    build_root = Path(os.environ.get("BUILD_ROOT", ROOT)).resolve()
    work = build_root / "build-compare"
    if weft and not (weft / "bin/weft").exists():
        sys.exit(f"compare: there is no {weft / 'bin/weft'}")
    if os.geteuid() != 0 or not {0, 1} <= os.sched_getaffinity(0):
        sys.exit("compare: this needs root, for the lab, and cores 0 and 1")
    run(ROOT / "tests/lab/netlab", "1", "true")
    work.mkdir(parents=True, exist_ok=True)
    peers = Path(os.environ.get("PEERS", build_root / "build-peers")).resolve()
    mpis = CONDA_PACKAGES.keys() & map(mpi_of, contenders)
    for mpi in sorted(mpis | {"mpich"} if "impi" in mpis else mpis):
        fetch_peer(mpi, peers / mpi)
    if not weft:
        weft = install_weft(work, ompi5_options(peers) if "weft-ompi5" in contenders else [])
    if "weft-aegis" in contenders:
        install_weft_with_aegis(work, peers)
    return Programs(work, peers, weft.resolve())


def plan(options: argparse.Namespace) -> list[tuple[Scope, Case, list[str]]]:
    steps = []
    for case in (CASES[name] for name in options.cases if name in CASES):
        for scope in options.scope:
            wanted = options.only or case.contenders or TITLES
            if names := [name for name in wanted if can_run(name, scope, case)]:
                steps.append((scope, case, names))
    idle = [name for name in options.only or () if not any(name in step[2] for step in steps)]
    if idle and options.only != list(TITLES):
        sys.exit(f"compare: {idle[0]} runs none of these cases in this scope")
    return steps


def plan_scripted(options: argparse.Namespace) -> list[ScriptedCase]:
    """An option that does not apply to a case leaves it out of `all`, and otherwise is an error."""
    cases = []
    for case in (SCRIPTED_CASES[name] for name in options.cases if name in SCRIPTED_CASES):
        misfits = {"--only": options.only, "--scope": len(options.scope) < len(SCOPES),
                   "--weft": options.weft and (case.targets or case.needs_torch)}
        if not (misfit := next(filter(misfits.get, misfits), None)):
            cases.append(case)
        elif options.cases != ALL_CASES:
            sys.exit(f"compare: {misfit} does not apply to the case {case.name}, so leave it out")
    return cases


def main() -> None:
    options = parse_options()
    scripted, steps = plan_scripted(options), plan(options)
    programs = prepare(options.weft, {name for _, _, names in steps for name in names}.union(
        *(each.contenders for each in scripted)))
    for scope, case, names in steps:  # so that nothing is found missing halfway
        if case.name in APPLICATIONS:
            APPLICATIONS[case.name].set_up(programs.work)
        for name in names:
            command(name, scope, case, programs)
    if targets := sorted({target for each in scripted for target in each.targets}):
        programs.build_tests(targets)
    for each in scripted:
        if each.needs_torch:
            programs.install_torch()
        prepare_scripts(each, programs)

    def measured() -> Iterator[tuple[results.Part, str]]:
        for scope, case, names in steps:
            part = measure(scope, case, names, options.rounds, programs)
            yield part, results.to_text(part)
        for each in scripted:
            part = measure_scripted(each, options.rounds, programs)
            yield part, "\n".join(f"{fill_block(rows, part)}\n" for rows in each.tables.values())

    # What is published is kept, so that one part can be measured again without the others.
    store = programs.work / "published.json"
    kept = results.load(store) if options.publish and store.exists() else {}
    parts = []
    for part, text in measured() if options.rounds else ():
        parts.append(part)
        if options.publish:
            kept[part.scope, part.case] = part
            store.write_text(results.to_json(kept.values()))
        if not options.json:
            print(text, flush=True)
    if options.json:
        print(results.to_json(parts))
    if options.publish and (stale := publish(kept, ROOT)):
        print(f"compare: these tables stay until all their cases have run: {', '.join(stale)}",
              file=sys.stderr)
    if failures := sorted({name for part in parts for name in part.failures}):
        sys.exit(f"compare: some runs failed, of {', '.join(failures)}")


if __name__ == "__main__":
    main()
