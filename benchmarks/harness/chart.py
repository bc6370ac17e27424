"""The rows that have peers as an SVG bar chart, legible on light and dark pages."""

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.harness.report import amount
from benchmarks.harness.rows import RATE, Result
from benchmarks.harness.systems import SHUNTER

PANEL_WIDTH, PANEL_HEIGHT, COLUMNS = 420, 160, 2
LABEL_WIDTH, LONGEST_BAR, LINE_HEIGHT = 150, 185, 20
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600 }
rect { fill: #9aa4af } .shunter { fill: #0969da } .page { fill: #fff }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .shunter { fill: #4493f8 } .page { fill: #0d1117 } }
"""


def as_svg(results: Sequence[Result]) -> str:
    shown = [result for result in results if result.row.peers and result.ratio()]
    width, height = COLUMNS * PANEL_WIDTH, -(-len(shown) // COLUMNS) * PANEL_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<title>Shunter beside other job queues on one Postgres</title>",
        f"<style>{STYLE}</style>",
        '<rect class="page" width="100%" height="100%"/>',
    ]
    for index, result in enumerate(shown):
        down, across = divmod(index, COLUMNS)
        parts += [f'<g transform="translate({across * PANEL_WIDTH} {down * PANEL_HEIGHT})">', *panel(result), "</g>"]
    return "\n".join([*parts, "</svg>", ""])


def panel(result: Result) -> Iterator[str]:
    row, shunter = result.row, result.shunter[SHUNTER]
    figures = [shunter, *result.rivals_of(SHUNTER)]
    largest = max(figure.median for figure in figures)
    hint = "" if row.unit.endswith(RATE) else " (less is better)"
    yield f'<text class="title" x="10" y="{LINE_HEIGHT}">{escape(row.title + hint)}</text>'
    for line, figure in enumerate(figures, start=2):
        y, length = line * LINE_HEIGHT, max(1, round(LONGEST_BAR * figure.median / largest))
        kind = "shunter" if figure is shunter else "peer"
        yield f'<text x="{LABEL_WIDTH - 6}" y="{y}" text-anchor="end">{escape(figure.label)}</text>'
        yield f'<rect class="{kind}" x="{LABEL_WIDTH}" y="{y - 11}" width="{length}" height="14" rx="2"/>'
        yield f'<text x="{LABEL_WIDTH + length + 6}" y="{y}">{amount(figure.median, row.unit)}</text>'
