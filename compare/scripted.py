"""Runs the cases that scripted_cases.py lists, reads their figures, and fills in their tables."""
import os
import re
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .contenders import Command
from .measure import RunFailed, machine, output_of, run_in_lab, take_turns
from .programs import ROOT, Programs
from .results import Part, digits, footnote, ratio, table

NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
CELL = re.compile(rf"<([\w-]+) (\w+)(?: / (?:({NUMBER})|([\w-]+) (\w+)))?>")
END_OF_RUN = "compare: the run ended with status"


@dataclass(frozen=True)
class Run:
    """A command for bash, which runs at the head of a lab of three hosts. $WEFT is the weft
    command, $BUILD has the case's test programs, and $PYTHON has PyTorch.

    Every pattern must match the output. In a pattern, <NAME> stands for the figure of that name."""
    command: str | Callable[[Programs], Command]
    patterns: list[str]


@dataclass(frozen=True)
class ScriptedCase:
    """A table is a list of rows, whose cells are separated by "|". In a cell, <RUN FIGURE> stands
    for a median, <RUN FIGURE / NUMBER> scales it, and <RUN FIGURE / RUN FIGURE> is a ratio."""
    name: str
    runs: dict[str, Run]
    tables: dict[str, list[str]]  # by the name of their block in the docs
    most_rounds: int = sys.maxsize
    patience_s: int = 60  # for each run
    targets: tuple[str, ...] = ()  # for ninja, in $BUILD
    contenders: tuple[str, ...] = ()  # whose MPIs it needs
    versions: str = ":"  # a command that prints a line for each library
    needs_torch: bool = False
    is_in_vm: bool = False  # then all runs share one boot of rdma-vm, instead of having labs


def read(patterns: list[str], output: str) -> dict[str, float]:
    figures: dict[str, float] = {}
    for pattern in patterns:
        expression = re.sub(r"<(\w+)>", lambda name: f"(?P{name[0]}{NUMBER})", pattern)
        if not (found := re.search(expression, output, re.MULTILINE)):
            raise RunFailed(f'its output has no "{pattern}"\n{output}')
        figures |= {name: float(text) for name, text in found.groupdict().items()}
    return figures


def shell(script: str, programs: Programs) -> Command:
    return ["env", "-C", ROOT, f"WEFT={programs.weft}/bin/weft", f"BUILD={programs.test_build()}",
            f"PYTHON={programs.peer('torch')}/bin/python", "bash", "-c", script]


def prepare_scripts(case: ScriptedCase, programs: Programs) -> dict[str, str]:
    return {name: run.command if isinstance(run.command, str)
            else shlex.join(map(str, run.command(programs))) for name, run in case.runs.items()}


def outputs_in_labs(scripts: list[str], patience_s: int,
                    programs: Programs) -> Iterator[str | RunFailed]:
    for script in scripts:
        try:
            yield run_in_lab(shell(script, programs), 3, patience_s)
        except RunFailed as error:
            yield error


def outputs_in_vm(scripts: list[str], patience_s: int,
                  programs: Programs) -> Iterator[str | RunFailed]:
    """If the machine itself fails, the runs that it has finished still count."""
    lines = [f"timeout -k 5 {patience_s} bash -c {shlex.quote(script)} 2>&1; echo {END_OF_RUN} $?"
             for script in scripts]
    # The guest has temporary folders of its own, and sees only its working directory in ours.
    hidden = [path for path in (ROOT, programs.work, programs.weft)
              if path.is_relative_to("/tmp") or path.is_relative_to("/var/tmp")]
    shared = os.path.commonpath(hidden or [programs.work])
    try:
        output = output_of(["env", "-C", shared, "RDMA_VM_DEVICES=4",
                            f"RDMA_VM_TIMEOUT={patience_s * (len(scripts) + 1)}",
                            ROOT / "tests/lab/rdma-vm", *shell("\n".join(lines), programs)])
    except RunFailed as error:
        output = str(error)
    *ended, rest = re.split(rf"{END_OF_RUN} (\d+)\n", output)
    for text, status in zip(ended[::2], ended[1::2]):
        yield text if status == "0" else RunFailed(f"status {status}\n{text}")
    while True:
        yield RunFailed(f"the virtual machine failed: {rest}")


def measure_scripted(case: ScriptedCase, rounds: int, programs: Programs) -> Part:
    part = Part(None, case.name, machine(), [], min(rounds, case.most_rounds))
    try:
        part.versions = output_of(shell(case.versions, programs)).splitlines()
    except RunFailed as error:
        print(f"compare: {case.name} will not name its libraries: {error}", file=sys.stderr)
    scripts, turns = prepare_scripts(case, programs), list(case.runs) * part.rounds
    outputs = (outputs_in_vm if case.is_in_vm else outputs_in_labs)(
        [scripts[name] for name in turns], case.patience_s, programs)

    def next_figures(name: str) -> dict[str, float]:
        if isinstance(output := next(outputs), RunFailed):
            raise output
        return read(case.runs[name].patterns, output)
    return take_turns(part, case.name, turns, next_figures)


def fill_table(rows: list[str], part: Part) -> str:
    def fill(cell: re.Match[str]) -> str:
        name, figure, scale, other_name, other_figure = cell.groups()
        if (value := part.median(name, figure)) is None:
            return ""
        if other_name:
            return ratio(value, part.median(other_name, other_figure))
        if scale:
            return digits(value / float(scale))
        return digits(value) if value % 1 else f"{value:,.0f}"

    heads, *body = ([CELL.sub(fill, cell.strip()) for cell in row.split("|")] for row in rows)
    return table(heads, body)


def fill_block(rows: list[str], part: Part) -> str:
    libraries = f" With {', '.join(part.versions)}." if part.versions else ""
    return f"{fill_table(rows, part)}\n\n{textwrap.fill(footnote([part]).strip() + libraries, 100)}"
