"""Draws the yardstick's results as SVG: a row of bar charts for each scope."""
from collections.abc import Iterator
from html import escape

from .contenders import TITLES
from .results import Part, digits, method, unit_of

COLUMNS = {
    "latency_8B_us": "Latency, 8 B",
    "rate_8B_messages_per_s": "Message rate, 8 B",
    "bandwidth_1MiB_bytes_per_s": "Bandwidth, 1 MiB",
}
HEADINGS = {"tcp": "Two hosts, TCP", "shm": "One host, shared memory"}
MARGIN, NAMES, COLUMN, BAR, ROW, HEADING = 20, 255, 215, 155, 21, 30
WIDTH = 2 * MARGIN + NAMES + len(COLUMNS) * COLUMN

# It has its own background, since a page's theme need not be the browser's.
STYLE = """<style>
text { font: 13px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.page { fill: #fff; stroke: #d1d9e0 } line { stroke: #d1d9e0 }
.weft { fill: #0969da } .on-weft { fill: #79b8ff } .rival { fill: #9aa3ad }
.limit { fill: none; stroke: #818b98 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d } line { stroke: #3d444d }
  .weft { fill: #58a6ff } .on-weft { fill: #2563b0 } .rival { fill: #656c76 }
}
</style>"""


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def bar_style(name: str) -> str:
    if name.startswith("weft"):
        is_native = name in ("weft", "weft-aegis", "weft-off", "weft-two-copies")
        return "weft" if is_native else "on-weft"
    return "limit" if name.startswith("bare-socket") else "rival"


def draw_scope(part: Part, top: int) -> Iterator[str]:
    yield f'<line x1="{MARGIN}" x2="{WIDTH - MARGIN}" y1="{top}" y2="{top}"/>'
    assert part.scope
    yield text(MARGIN, top + 20, HEADINGS[part.scope], "strong")
    rows = {name: top + HEADING + row * ROW for row, name in enumerate(part.contenders())}
    for name, y in rows.items():
        yield text(MARGIN + 10, y + 12, TITLES[name], "strong" if name == "weft" else "")
    for column, figure in enumerate(COLUMNS):
        x = MARGIN + NAMES + column * COLUMN
        values = {name: value for name in rows if (value := part.value(name, figure))}
        for name, value in values.items():
            length, y = max(1, BAR * value / max(values.values())), rows[name]
            yield (f'<rect x="{x}" y="{y}" width="{length:.1f}" height="15" '
                   f'class="{bar_style(name)}"/>')
            yield text(x + length + 5, y + 12, digits(value), "strong" if name == "weft" else "")


def draw(parts: list[Part]) -> str:
    shapes, top = [], 56
    for column, (figure, title) in enumerate(COLUMNS.items()):
        x, unit = MARGIN + NAMES + column * COLUMN, unit_of(figure)
        better = "shorter" if unit.less_is_better else "longer"
        shapes += [text(x, 28, title, "strong"),
                   text(x, 45, f"{unit.name}, {better} is better", "note")]
    for part in parts:
        shapes += draw_scope(part, top)
        top += HEADING + len(part.samples) * ROW + 8
    note = (f"{method(parts)} on {parts[0].machine}. "
            "The hosts are network namespaces. Each panel has its own scale.")
    height = top + 28
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img">',
        "<title>Latency, message rate and bandwidth of weft and its peers</title>", STYLE,
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6" class="page"/>',
        *shapes, text(MARGIN, top + 12, note, "note"), "</svg>\n"])
