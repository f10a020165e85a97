"""Measured figures: their JSON, their units, and how they are read."""
import json
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .cases import Scope
from .contenders import TITLES, is_rival

FORMAT = 1


@dataclass(frozen=True)
class Unit:
    name: str
    scale: float
    less_is_better: bool


# By the ending of a figure's name, as in the fields of `weft bench --json`.
UNITS = {
    "_us": Unit("µs", 1, True),
    "_ms": Unit("ms", 1, True),
    "messages_per_s": Unit("M/s", 1e-6, False),
    "requests_per_s": Unit("k/s", 1e-3, False),
    "bytes_per_s": Unit("GB/s", 1e-9, False),
}


def unit_of(figure: str) -> Unit:
    return next(unit for ending, unit in UNITS.items() if figure.endswith(ending))


def digits(value: float) -> str:
    """Three significant ones, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(rounded or 1)))}f}"


def size_name(size: int) -> str:
    for shift, unit in (20, "MiB"), (10, "KiB"):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size:,} B"


@dataclass
class Part:
    """One case in one scope. A figure is named "FIELD", or "ROW FIELD" as in "1024 exchange_us"."""
    scope: Scope | None  # a scripted case has none
    case: str
    machine: str
    versions: list[str]
    rounds: int
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # contender, figure
    failures: list[str] = field(default_factory=list)  # a contender for each run that failed

    def add(self, name: str, figures: dict[str, float]) -> None:
        for figure, value in figures.items():
            self.samples.setdefault(name, {}).setdefault(figure, []).append(value)

    def contenders(self) -> list[str]:
        return [name for name in TITLES if name in self.samples]

    def figures(self) -> list[str]:
        return list(dict.fromkeys(figure for each in self.samples.values() for figure in each))

    def median(self, name: str, figure: str) -> float | None:
        samples = self.samples.get(name, {}).get(figure)
        return statistics.median(samples) if samples else None

    def value(self, name: str, figure: str) -> float | None:
        """The median, in the figure's unit."""
        median = self.median(name, figure)
        return None if median is None else median * unit_of(figure).scale

    def best_rival(self, figure: str) -> float | None:
        values = [value for name in filter(is_rival, self.samples)
                  if (value := self.value(name, figure))]
        return (min if unit_of(figure).less_is_better else max)(values, default=None)

    def worst_step(self, name: str, step: str) -> str:
        """Of a sweep; `step` is "latency_step" or "bandwidth_step". Each is a ratio within one
        run, so its median will do."""
        rows = [(int(figure.split()[0]), statistics.median(samples))
                for figure, samples in self.samples[name].items() if figure.endswith(step)]
        worst = max(range(1, len(rows)), key=lambda row: rows[row][1])
        return (f"{rows[worst][1]:.2f} from {size_name(rows[worst - 1][0])} "
                f"to {size_name(rows[worst][0])}")


def method(parts: Iterable[Part]) -> str:
    rounds = min(part.rounds for part in parts)
    return f"The median of {rounds} rounds" if rounds > 1 else "One round"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (heads, *rows)]
    return "\n".join([lines[0], "|---" + "|--:" * (len(heads) - 1) + "|", *lines[1:]])


def ratio(value: float | None, other: float | None) -> str:
    if not value or not other:
        return ""
    if value < 0.015 * other:
        return f"{value / other:.1g}"
    return f"{value / other:.2f}" if value < 10 * other else digits(value / other)


def footnote(parts: Sequence[Part]) -> str:
    note = f"{method(parts)}."
    failures = [TITLES.get(name, name) for part in parts for name in part.failures]
    for title in sorted(set(failures)):
        note += f" Failed runs of {title}, which are left out: {failures.count(title)}."
    return f"\n\n{note}"


Results = dict[tuple[Scope | None, str], Part]  # by scope and case


def to_json(parts: Iterable[Part]) -> str:
    return json.dumps({"format": FORMAT, "parts": [asdict(part) for part in parts]})


def load(path: Path) -> Results:
    try:
        document = json.loads(path.read_text())
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']}, not {FORMAT}")
        return {(part["scope"], part["case"]): Part(**part) for part in document["parts"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"compare: cannot read results from {path}: {error}") from None


def to_text(part: Part) -> str:
    names = part.contenders()
    lines = [f"{f'{part.scope} {part.case}':36}" + "".join(f"{name:>16}" for name in names)
             + f"{'weft/rival':>16}"]
    for figure in part.figures():
        if figure.endswith("_step"):
            continue
        values = [part.value(name, figure) for name in names]
        weft = part.value("weft", figure) or part.value("weft-ompi4", figure)
        rival = part.best_rival(figure)
        values.append(weft / rival if weft and rival else None)
        title = figure.removesuffix("_us").removesuffix("_ms").removesuffix("_per_s")
        lines.append(f"{title:31}{unit_of(figure).name:5}"
                     + "".join(f"{digits(value) if value else '-':>16}" for value in values))
    if part.case == "sweep":
        lines += [f"worst {step} of {name}: {part.worst_step(name, step)}"
                  for step in ("latency_step", "bandwidth_step") for name in names]
    return "\n".join(lines) + "\n"
