"""Runs the contenders in turns, each run in a lab of its own, and reads what they print."""
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from .applications import APPLICATIONS, BadOutput, Outcome
from .cases import Case, Scope
from .contenders import Command, command, versions
from .programs import ROOT, Programs
from .results import Part

PATIENCE_S = 60
CIPHERS = {"weft": ("aes-128-gcm", "aegis-128l"), "weft-aegis": ("aegis-128l",),
           "weft-off": ("none",), "weft-two-copies": (), "zeromq-curve": ("curve",)}
ROW_FIELDS = ("size_bytes", "pattern", "threads")
TEXT_UNITS = {"us": ("us", 1.0), "Mmsg/s": ("messages_per_s", 1e6), "GB/s": ("bytes_per_s", 1e9)}
Runner = Callable[[Command, str], dict[str, float]]  # from a contender's command and name


class RunFailed(Exception):
    pass


def read_text(output: str) -> dict[str, float]:
    """Lines of "name value unit", from the two programs that are not `weft bench`."""
    rows = [line.split() for line in output.splitlines()]
    figures: dict[str, float] = {}
    for name, value, unit in (row for row in rows if len(row) == 3 and row[2] in TEXT_UNITS):
        ending, scale = TEXT_UNITS[unit]
        figures[f"{name}_{ending}"] = float(value) * scale
    # Which way is faster for the bare socket depends on the processor.
    if ways := [value for name, value in figures.items() if re.search("copied|spliced", name)]:
        figures["bandwidth_1MiB_bytes_per_s"] = max(ways)
    return figures


def read_json(output: str, name: str, scope: Scope, case: Case) -> dict[str, float]:
    report, _ = json.JSONDecoder().raw_decode(output, output.index("{\n"))  # MPIs print warnings
    if name.startswith("weft") and name in CIPHERS and report["providers"] != [scope]:
        raise RunFailed(f"the data went over {report['providers']}")
    if name in CIPHERS and scope == "tcp" and report["ciphers"][0]["cipher"] not in CIPHERS[name]:
        raise RunFailed(f"its cipher was {report['ciphers'][0]['cipher']}")
    return {"".join(f"{row[key]} " for key in ROW_FIELDS if key in row) + field: row[field]
            for field in case.fields or report["results"][0] for row in report["results"]}


def output_of(line: Command) -> str:
    defaults = {key: value for key, value in os.environ.items() if not key.startswith("WEFT_")}
    done = subprocess.run(line, env=defaults, stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, errors="replace")
    if done.returncode:
        raise RunFailed(f"status {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def run_in_lab(line: Command, hosts: int = 2, patience_s: int = PATIENCE_S) -> str:
    return output_of([ROOT / "tests/lab/netlab", str(hosts),
                      "timeout", "-k", "5", str(patience_s), *line])


def run_benchmark(line: Command, name: str, scope: Scope, case: Case) -> dict[str, float]:
    output = run_in_lab(line)
    if "{\n" in output:
        return read_json(output, name, scope, case)
    if figures := read_text(output):
        return figures
    raise RunFailed(f"it printed no figure\n{output}")


def run_application(line: Command, case: Case, programs: Programs) -> Outcome:
    application = APPLICATIONS[case.name]
    application.set_up(programs.work)
    run_in_lab(line)
    try:
        return application.read(application.folder(programs.work))
    except BadOutput as error:
        raise RunFailed(error) from None


def runner(scope: Scope, case: Case, programs: Programs) -> Runner:
    """A whole program first runs once without weft, which gives the answer for all other runs."""
    if case.name not in APPLICATIONS:
        return lambda line, name: run_benchmark(line, name, scope, case)
    right = run_application(command("ompi4", scope, case, programs), case, programs).answer

    def run_checked(line: Command, _name: str) -> dict[str, float]:
        outcome = run_application(line, case, programs)
        if outcome.answer != right:
            raise RunFailed(f"its answer is {outcome.answer}, not {right}")
        return outcome.figures
    return run_checked


def show_progress(words: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{words}", end="\r", file=sys.stderr, flush=True)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = re.sub(r"\((R|TM)\)| Processor| @.*", "", model[1]) if model else os.uname().machine
    return f"{os.cpu_count()} cores ({name})"


def take_turns(part: Part, title: str, turns: list[str],
               run_once: Callable[[str], dict[str, float]]) -> Part:
    """A run that fails is reported and recorded, and the others go on."""
    start = time.monotonic()
    for number, name in enumerate(turns, 1):
        show_progress(f"{title}: run {number} of {len(turns)}, {name}")
        try:
            part.add(name, run_once(name))
        except RunFailed as error:
            print(f"compare: {name} failed in {title}: {error}", file=sys.stderr)
            part.failures.append(name)
    show_progress("")
    print(f"compare: {title} took {time.monotonic() - start:.1f} s", file=sys.stderr)
    return part


def measure(scope: Scope, case: Case, names: list[str], rounds: int, programs: Programs) -> Part:
    lines = {name: command(name, scope, case, programs) for name in names}
    libraries = sorted({each for name in names for each in versions(name, programs)})
    part = Part(scope, case.name, machine(), libraries, rounds)
    try:
        run_once = runner(scope, case, programs)
    except RunFailed as error:
        print(f"compare: {scope} {case.name} fails without weft: {error}", file=sys.stderr)
        part.failures.append("ompi4")
        return part
    return take_turns(part, f"{scope} {case.name}", names * rounds,
                      lambda name: run_once(lines[name], name))
