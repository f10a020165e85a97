"""Publishes invented samples under the working directory, and prints the chart's first bars."""
import re
from pathlib import Path
from xml.etree import ElementTree

from compare.cases import CASES, SCOPES
from compare.publish import publish
from compare.results import Part, Results
from compare.scripted import CELL
from compare.scripted_cases import SCRIPTED_CASES

Samples = dict[str, dict[str, list[float]]]
YARDSTICK: Samples = {
    "weft": {"latency_8B_us": [90, 1, 2, 70, 80],
             "rate_8B_messages_per_s": [1e6, 30e6, 2e6, 99e6, 3e6]},
    "ompi4": {"latency_8B_us": [4] * 3, "rate_8B_messages_per_s": [1e6] * 3},
    "mpich": {"latency_8B_us": [8] * 2, "rate_8B_messages_per_s": [2e6] * 2},
    "bare-socket-gcm": {"latency_8B_us": [1] * 3, "rate_8B_messages_per_s": [60e6] * 3},
}
STEPS = {16384: [1.0] * 3, 32768: [1, 7, 1.1], 32769: [1.8, 1.9, 2], 65536: [1.2] * 3}
SWEEP = {"weft": {f"{size} {curve}_step": samples for size, samples in STEPS.items()
                  for curve in ("latency", "bandwidth")}}
RPC: Samples = {name: {"64 requests_per_s": [rate]} for name, rate in
                (("weft", 6e4), ("weft-off", 8e4), ("zeromq", 4e4), ("zeromq-curve", 2e4))}
SAMPLES = {"yardstick": YARDSTICK, "sweep": SWEEP, "rpc-64": RPC}

results: Results = {
    (scope, case): Part(scope, case, "a <machine>", [], 5, SAMPLES.get(case, {}), ["mpich"])
    for scope in SCOPES for case in CASES}
for case in SCRIPTED_CASES.values():
    samples: Samples = {
        name: {figure: [9000, 1, 2048] for figure in re.findall(r"<(\w+)>", "".join(run.patterns))}
        for name, run in case.runs.items()}
    results[None, case.name] = Part(None, case.name, "a <machine>", ["UCX 1.0"], 3, samples)
    for block, rows in case.tables.items():
        assert f"<!-- compare: {block} -->" in Path("docs/benchmarks.md").read_text(), block
        assert "<" not in CELL.sub("", "".join(rows)), block
        for name, figure, _, other_name, other_figure in CELL.findall("".join(rows)):
            assert figure in samples[name] and (not other_name or samples[other_name][other_figure])
results[None, "gateway"].samples["relay"]["socat"] = [512]
assert publish(results, Path()) == []
# With only some cases, the other tables stay.
assert "tcp" in publish({key: part for key, part in results.items() if "rpc" in key[1]}, Path())
bars = ElementTree.parse("docs/speed.svg").findall("{*}rect")[1:5]
print(*(f"{bar.get('class')} {bar.get('width')}" for bar in bars))
